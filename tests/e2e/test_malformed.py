import socket

from pilotage_common.profiles import read_profile


def test_a_malformed_request_is_refused_and_not_logged(grid):
    tls = read_profile(grid.admin).tls_context()
    plain = socket.create_connection(("127.0.0.1", grid.port))
    with tls.wrap_socket(plain, server_hostname="127.0.0.1") as connection:
        connection.sendall(b"GET /health HTTP/1.1\r\nbad header\x00: x\r\n\r\n")
        assert b" 400 " in connection.recv(100)
    assert "Traceback" not in grid.central.log
