"""A real redis-server on loopback, for one test."""

import socket
import subprocess
import time

from support import needs

SAFE_SETTINGS = {"appendonly": "yes", "appendfsync": "always", "save": ""}


class RedisServer:
    """Use it in `with`. Settings are those of redis.conf, with "_" for "-"."""

    def __init__(self, folder, **settings):
        self._program = needs.program("redis-server")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        self.url = f"redis://127.0.0.1:{self.port}"
        self.process = None
        folder.mkdir(parents=True, exist_ok=True)
        self._log = folder / "redis.log"
        place = {"bind": "127.0.0.1", "port": self.port, "dir": folder, "logfile": self._log}
        self._settings = SAFE_SETTINGS | settings | place

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        """After `kill`, starts it again on the same port and files."""
        command = [self._program]
        for name, value in self._settings.items():
            command += [f"--{name.replace('_', '-')}", str(value)]
        self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL)
        deadline = time.monotonic() + 30
        while not self._answers():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.kill()
                log = self._log.read_text() if self._log.exists() else "it wrote no log"
                raise RuntimeError(f"redis-server did not start: {log}")
            time.sleep(0.01)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def _answers(self):
        try:
            with socket.create_connection(("127.0.0.1", self.port), timeout=5) as connection:
                connection.sendall(b"PING\r\n")
                return connection.recv(100).startswith((b"+PONG", b"-NOAUTH"))
        except OSError:
            return False
