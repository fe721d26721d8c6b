"""Plain HTTPS calls to a grid's central."""

import json
from http.client import HTTPSConnection
from typing import NamedTuple

from prometheus_client.parser import text_string_to_metric_families

from pilotage_common.profiles import read_profile


class Answer(NamedTuple):
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


def request(grid, method, path, body=None, headers=()):
    """Sends no credential of its own."""
    tls = read_profile(grid.admin).tls_context()
    connection = HTTPSConnection("127.0.0.1", grid.port, context=tls, timeout=90)
    try:
        connection.request(method, path, body, dict(headers))
        response = connection.getresponse()
        return Answer(response.status, dict(response.headers), response.read())
    finally:
        connection.close()


def api(grid, path, value=None, profile=None, status=200):
    """A GET, or a POST of `value`."""
    headers = {"Authorization": f"Bearer {read_profile(profile or grid.admin).token}"}
    method, body = ("GET", None) if value is None else ("POST", json.dumps(value))
    answer = request(grid, method, "/api/v1" + path, body, headers)
    assert answer.status == status, answer.body
    return answer.json


def metric(text, name, **labels):
    """The sum of the samples that have these labels."""
    return sum(
        sample.value
        for family in text_string_to_metric_families(text.decode())
        for sample in family.samples
        if sample.name == name and sample.labels.items() >= labels.items()
    )
