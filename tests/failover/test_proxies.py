"""Pilots and clients behind an HTTPS proxy, which is a stand-in on loopback."""

import select
import socket
import socketserver
import threading
from contextlib import suppress

import pytest

from pilotage_common.networks import proxy_for
from pilotage_common.profiles import read_profile


class Tunnel(socketserver.StreamRequestHandler):
    """Whatever host is asked for, it connects to that port on loopback."""

    def handle(self):
        target = self.rfile.readline().split()[1].decode()
        while self.rfile.readline().strip():
            pass
        self.server.targets.append(target)
        port, near = int(target.rpartition(":")[2]), self.connection
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
            while data := (source := select.select([near, far], [], [])[0][0]).recv(65536):
                (far if source is near else near).sendall(data)


@pytest.fixture
def proxy():
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as server:
        server.daemon_threads, server.targets = True, []
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.serve_forever, args=[0.05]).start()
        yield server
        server.shutdown()


def test_a_pilot_and_a_client_work_through_a_proxy(proxy, new_grid):
    grid = new_grid()
    grid.central.stop()
    grid.start_central("--advertise=grid.test")  # a name that only the proxy knows
    behind = {"https_proxy": proxy.url, "no_proxy": "", "NO_PROXY": ""}
    assert read_profile(grid.pilot_profile).urls == (f"https://grid.test:{grid.port}",)
    grid.start_pilot(**behind)
    id = grid.submit("cat in; seq 50000", 'InputSandbox = {"in"};', **{"in": "through\n"})
    grid.cli("wait", id, **behind)
    assert grid.output(id).startswith(b"through\n1\n")
    assert set(proxy.targets) == {f"grid.test:{grid.port}"}


def test_loopback_and_no_proxy_are_reached_directly(monkeypatch):
    monkeypatch.setenv("https_proxy", "proxy.test:3128")
    monkeypatch.setenv("no_proxy", ".site.test")
    assert proxy_for("https://grid.test:8470") == "http://proxy.test:3128"
    for host in ("localhost", "127.0.0.2", "[::1]", "central.site.test"):
        assert proxy_for(f"https://{host}:8470") is None
