"""A central and a pilot for one `run`, which leave nothing behind however the run ends."""

import ctypes
import os
import signal
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen, TimeoutExpired
from typing import Any, Self

from pilotage import Client
from pilotage_common.errors import RefusedError

_PR_SET_PDEATHSIG = 1
_START_SECONDS = 120
_STOP_SECONDS = 20
_SHOWN_LOG_LINES = 8
# Its stdin ends once this process and both children have gone, even by SIGKILL.
_JANITOR = 'cat >/dev/null; rm -rf -- "$0" || { chmod -R u+rwx -- "$0"; rm -rf -- "$0"; }'


class PrivateGrid:
    def __init__(self, pilot_flags: Sequence[str]) -> None:
        self._pilot_flags = pilot_flags
        self._children: dict[str, Popen[bytes]] = {}

    def __enter__(self) -> Self:
        """Starts both and returns at once."""
        with ExitStack() as stack:
            self._stack = stack
            self._folder = folder = Path(tempfile.mkdtemp(prefix="pilotage-run-"))
            in_use = self._start_janitor()
            home = folder / "central"
            serving = ["central", f"--home={home}", "--listen=127.0.0.1:0", "--json"]
            self._start("central", "pilotage_cli", serving, stdout=PIPE, pass_fds=[in_use])
            pulling = ["pilot", f"--profile={home / 'pilot.toml'}", f"--workdir={folder / 'work'}"]
            pulling += ["--own-jobs", "--site=local", "--idle-timeout=3650d", *self._pilot_flags]
            self._start("pilot", "pilotage_cli.standby_pilot", pulling, stdin=PIPE, stdout=in_use)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error: object) -> None:
        self._stack.close()

    def connect(self) -> Client:
        """Returns once the pilot has reached central."""
        central, pilot = self._children["central"], self._children["pilot"]
        assert central.stdout and pilot.stdin
        if b'"urls"' not in central.stdout.readline():
            central.wait()
            self.check()
        pilot.stdin.close()
        client = Client(self._folder / "central" / "admin.toml", notify=lambda _: self.check())
        self._stack.enter_context(client)
        deadline = time.monotonic() + _START_SECONDS
        while not client.pilots():
            self.check()
            if time.monotonic() > deadline:
                raise RefusedError(f"the private pilot did not connect:\n{self._log_tail('pilot')}")
            time.sleep(0.01)
        return client

    def check(self) -> None:
        for name, child in self._children.items():
            if child.poll() is not None:
                ended = f"the private {name} ended with status {child.returncode}"
                raise RefusedError(f"{ended}:\n{self._log_tail(name)}")

    def _log_tail(self, name: str) -> str:
        lines = (self._folder / f"{name}.log").read_text(errors="replace").splitlines()
        return "\n".join(f"    | {line}" for line in lines[-_SHOWN_LOG_LINES:])

    def _start_janitor(self) -> int:
        """Returns a descriptor that keeps the folder for as long as any process holds it."""
        watched, in_use = os.pipe()
        janitor = Popen(
            ["/bin/sh", "-c", _JANITOR, self._folder],
            stdin=watched,
            stdout=DEVNULL,
            stderr=DEVNULL,
            env={"PATH": os.environ.get("PATH", "") + os.pathsep + os.defpath},
            start_new_session=True,
        )
        os.close(watched)
        self._stack.callback(_wait_briefly, janitor)
        self._stack.callback(os.close, in_use)
        return in_use

    def _start(self, name: str, module: str, arguments: Sequence[str], **streams: Any) -> None:
        prctl = ctypes.CDLL(None).prctl
        streams.setdefault("stdin", DEVNULL)
        with (self._folder / f"{name}.log").open("wb") as log:
            child = self._children[name] = Popen(
                [sys.executable, "-P", "-m", module, *arguments],
                **streams,
                stderr=log,
                start_new_session=True,  # Ctrl-C reaches only `run`, which stops them in order
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
        self._stack.callback(_stop, child)


def _stop(child: Popen[bytes]) -> None:
    with child:
        try:
            child.terminate()
            _wait_briefly(child)
        finally:
            child.kill()


def _wait_briefly(child: Popen[bytes]) -> None:
    with suppress(TimeoutExpired):
        child.wait(_STOP_SECONDS)
