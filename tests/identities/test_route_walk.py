"""Every route in the table, with every role, every scope, and credentials that are no good."""

import re
import time
import tomllib
from contextlib import closing
from http.client import HTTPSConnection

import pytest

from pilotage_central.api.app import ROUTES
from pilotage_central.api.edge import ANYONE
from pilotage_common.api import PREFIX, Issued, Role, User
from pilotage_common.identities import Scope
from pilotage_common.profiles import read_profile
from support.grid import until

# Opening a route to strangers, or an operator's route to others, must be done here too.
PUBLIC = {("GET", "/login"), ("POST", "/login")}
FOR_ADMINS_ONLY = ("/users", "/groups", "/sites", "/audit", "/backup", "/policy", "/drain")

each_route = pytest.mark.parametrize("route", ROUTES, ids=lambda r: f"{r.method} {r.path}")


def issue(grid, name, role, query=""):
    grid.client.admin.import_users([User(name, role)])
    issued = grid.client._connection.call("POST", f"/users/{name}/credentials{query}", Issued)
    return tomllib.loads(issued.profile)["token"]


@pytest.fixture(scope="module")
def status_of(trusting):
    tls = read_profile(trusting.admin).tls_context()
    connection = HTTPSConnection("127.0.0.1", trusting.port, context=tls)

    def request(route, token):
        path = PREFIX + re.sub(r"\{.*?\}", "9", route.path)
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        connection.request(route.method, path, headers=headers)
        with connection.getresponse() as response:
            response.read()
        return response.status

    with closing(connection):
        yield request


@pytest.fixture(scope="module")
def good(trusting):
    return {role: issue(trusting, f"good-{role}", role) for role in Role}


@pytest.fixture(scope="module")
def bad(trusting, issuer):
    tokens = {"none": "", "unknown": "0123456789ab.guess"}
    for role in Role:
        tokens[f"revoked {role}"] = issue(trusting, f"revoked-{role}", role)
        trusting.client.admin.revoke(f"revoked-{role}")
        tokens[f"expired {role}"] = issue(trusting, f"expired-{role}", role, "?seconds=0.01")
    later = time.time() + 0.01
    until(lambda: time.time() > later)
    trusting.client.admin.revoke("gone@iam")
    return tokens | {
        "expired bearer token": issuer.token(sub="the-boss", exp=int(time.time()) - 1),
        "revoked bearer token": issuer.token(sub="gone"),
        "invitation": trusting.client.admin.invite("good-admin").url.rpartition(":")[2],
    }


@each_route
def test_a_credential_that_is_no_good_opens_nothing(route, bad, status_of):
    is_public = (route.method, route.path) in PUBLIC
    assert is_public == (route.roles == ANYONE)
    refused = {name for name, token in bad.items() if status_of(route, token) == 401}
    assert refused == (set() if is_public else set(bad))


@each_route
def test_only_its_roles_reach_a_route(route, good, status_of):
    statuses = {role: status_of(route, token) for role, token in good.items()}
    admitted = {role for role, status in statuses.items() if status not in (401, 403)}
    assert admitted == (route.roles or set(Role)), statuses
    assert max(statuses.values()) < 500, statuses
    if route.path.startswith(FOR_ADMINS_ONLY):
        assert admitted == {Role.ADMIN}
    if route.path.startswith(("/pilot/", "/factory/")):
        assert admitted.isdisjoint({Role.USER, Role.ADMIN})


@each_route
def test_only_its_scope_reaches_a_route(route, issuer, status_of):
    tokens = {scope: issuer.token(sub="the-boss", scope=scope) for scope in Scope}
    admitted = {scope for scope, token in tokens.items() if status_of(route, token) != 403}
    if route.roles == ANYONE:
        assert admitted == set(Scope)
    elif Role.ADMIN in route.roles and len(route.scopes) == 1:
        assert admitted == route.scopes
    else:
        assert not admitted
