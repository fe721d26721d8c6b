"""Central as an operator meets it: names, retention, monitoring."""

import socket
import ssl
import stat
from http.client import HTTPSConnection

import pytest

from pilotage_common.profiles import read_profile
from support.grid import cli, until


def handshake(grid, profile, name):
    """Connects on loopback, expecting the certificate of `name`."""
    with socket.create_connection(("127.0.0.1", grid.port)) as plain:
        profile.tls_context().wrap_socket(plain, server_hostname=name).close()


def test_a_new_name_keeps_the_authority_and_the_credentials(new_grid):
    grid = new_grid()
    user = grid.add_user("early")
    old = read_profile(user)
    with pytest.raises(ssl.SSLCertVerificationError):
        handshake(grid, old, "grid.test")
    grid.central.stop()
    grid.start_central("--advertise=localhost", "--advertise=grid.test")
    handshake(grid, old, "grid.test")
    new = read_profile(grid.admin)
    assert new.urls == (f"https://localhost:{grid.port}", f"https://grid.test:{grid.port}")
    assert new.authority == old.authority
    assert grid.json("ps", profile=user) == grid.json("ps") == []


def test_a_stranger_or_an_absent_central_gives_status_3(grid, new_grid, tmp_path):
    other = new_grid()
    misdirected = tmp_path / "profile.toml"
    misdirected.write_text(other.admin.read_text().replace(f":{other.port}", f":{grid.port}"))
    assert "not the central of this profile" in grid.cli("ps", profile=misdirected, status=3).stderr
    other.central.stop()
    assert f"127.0.0.1:{other.port}" in other.json("wait", 1, status=3)["error"]


def test_retention_deletes_ended_jobs_and_their_files_only(new_grid):
    grid = new_grid(retention="1s")
    ended = grid.submit("true", 'InputSandbox = {"a", "b"};', a="shared", b="its own")
    waiting = grid.submit("true", 'InputSandbox = {"a"};', a="shared")
    status = grid.client.kill(ended)
    assert status.kept_until == status.ended_at + 1

    def stored():
        return list(grid.home.glob("private/files/*/*/*"))

    until(lambda: len(stored()) == 1 and len(grid.client.submissions()) == 1, "the deletion")
    assert stored()[0].read_text() == "shared"
    assert "retention" in grid.cli("status", ended, status=1).stderr
    assert grid.json("status", waiting)["counts"]["waiting"] == 1


def test_health_and_metrics_need_no_credential_and_profiles_are_private(grid):
    tls = read_profile(grid.admin).tls_context()
    connection = HTTPSConnection("127.0.0.1", grid.port, context=tls)
    answers = {}
    for path in ("/health", "/metrics", "/api/v1/submissions"):
        connection.request("GET", path)
        response = connection.getresponse()
        answers[path] = response.status, response.read()
    connection.close()
    assert [status for status, _ in answers.values()] == [200, 200, 401]
    assert b"pilotage_" in answers["/metrics"][1]
    assert stat.S_IMODE(grid.admin.stat().st_mode) == 0o600


def test_a_wrong_start_names_its_cause(grid, tmp_path):
    taken = f"--listen=127.0.0.1:{grid.port}"
    assert "cannot listen" in cli("central", "--home", tmp_path, taken, status=1).stderr
    (tmp_path / "config.toml").write_text('retention = "soon"')
    assert "retention" in cli("central", "--home", tmp_path, taken, status=2).stderr
