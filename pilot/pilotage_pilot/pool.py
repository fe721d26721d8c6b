"""The pilot's side of its runners: starts them, and lends them out one job at a time."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from itertools import count
from pathlib import Path
from typing import cast

from msgspec import structs
from msgspec.msgpack import Decoder, encode

from pilotage_pilot.runner.clearing import remove_tree
from pilotage_pilot.runner.family import signal_each
from pilotage_pilot.runner.protocol import (
    Born,
    Exit,
    Launch,
    Order,
    Ready,
    Report,
    Setup,
    Unframer,
    frame,
)

# -S and a path of our choosing keep it small, and keep the site's Python settings out of it.
_START_TEMPLATE = (
    "import sys; sys.path[:] = sys.argv[4:];"
    "from pilotage_pilot.runner.template import main; main(int(sys.argv[1]), *sys.argv[2:4])"
)
_RECHECK_SECONDS = 0.005
_reports: Decoder[Report] = Decoder(Report)


class RunnerError(Exception):
    """A runner could not be started, or has gone."""


class RunnerHandle(asyncio.Protocol):
    def __init__(self, folder: Path, owner: str) -> None:
        self.folder, self.owner = folder, owner
        self.pid = 0
        self.alive = True
        self.reaped_seconds = 0.0  # by all its earlier jobs
        self._loop = asyncio.get_running_loop()
        self.ready: asyncio.Future[Ready] = self._loop.create_future()
        self._exit: asyncio.Future[Exit | None] | None = None
        self._unframer = Unframer(_reports)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        for report in self._unframer.feed(data):
            if isinstance(report, Exit):
                self.reaped_seconds += report.reaped_seconds
                self._end_job(report)
            elif isinstance(report, Born):
                self.pid = report.pid
            elif not self.ready.done():
                self.ready.set_result(report)

    def connection_lost(self, exc: Exception | None) -> None:
        self.alive = False
        if not self.ready.done():
            self.ready.set_result(Ready("it ended at once"))
        self._end_job(None)

    def run(self, launch: Launch) -> asyncio.Future[Exit | None]:
        """None: the runner itself has gone."""
        self._exit = exit = self._loop.create_future()
        self.send(launch)
        if not self.alive:
            self._end_job(None)
        return exit

    def send(self, order: Order) -> None:
        if self.alive:
            self._transport.write(frame(order))

    def close(self) -> None:
        """The runner kills its job, if it has one, and exits."""
        self.alive = False
        self._transport.abort()

    def abandon(self) -> None:
        if self.alive and self.pid:
            signal_each([self.pid], signal.SIGKILL)
        self.close()

    def _end_job(self, exit: Exit | None) -> None:
        if self._exit and not self._exit.done():
            self._exit.set_result(exit)


class Pool:
    """A runner serves one owner for its life, so nothing that a job does to it reaches another."""

    def __init__(self, folder: Path, setup: Setup, spares: int) -> None:
        self.setup = setup
        self._folder, self._spares = folder, spares
        self._idle: list[RunnerHandle] = []
        self._all: set[RunnerHandle] = set()
        self._current: set[RunnerHandle] = set()  # those that hide the files now at hidden paths
        self._hidden_inodes: list[int] = []
        self._checked_at = 0.0
        self._numbers = count()
        self._control, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            arguments = [str(theirs.fileno()), str(folder), setup.cgroup, *sys.path]
            self._template = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START_TEMPLATE, *arguments],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                cwd="/",
                env={name: os.environ[name] for name in {"LD_LIBRARY_PATH"} & os.environ.keys()},
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )

    async def take(self, owner: str) -> RunnerHandle:
        self._drop_runners_that_could_see()
        for position in reversed(range(len(self._idle))):
            runner = self._idle[position]
            if runner.alive and runner.owner in (owner, ""):
                runner.owner = owner
                return self._idle.pop(position)
        return await self._start(owner)

    def give_back(self, runner: RunnerHandle) -> None:
        self._idle.append(runner)
        if runner not in self._current:
            self.retire(self._idle.pop())
        elif len(self._idle) > self._spares:
            self.retire(self._idle.pop(0))

    def retire(self, runner: RunnerHandle) -> None:
        runner.close()
        self._all.discard(runner)
        self._current.discard(runner)
        asyncio.get_running_loop().run_in_executor(None, remove_tree, str(runner.folder))

    async def close(self, patience: float) -> None:
        """The template removes the pilot's folder once the last runner has gone."""
        for runner in self._all:
            runner.close()
        self._control.close()
        try:
            await asyncio.to_thread(self._template.wait, patience)
        except subprocess.TimeoutExpired:
            return

    def _drop_runners_that_could_see(self) -> None:
        """A mount hides one file, and goes when another is renamed into its place."""
        if (now := time.monotonic()) - self._checked_at < _RECHECK_SECONDS:
            return
        self._checked_at = now
        inodes = [os.stat(path).st_ino for path in self.setup.hidden if os.path.exists(path)]
        if inodes != self._hidden_inodes:
            self._hidden_inodes = inodes
            self._current.clear()
            while self._idle:
                self.retire(self._idle.pop())

    async def _start(self, owner: str) -> RunnerHandle:
        runner = RunnerHandle(self._folder / f"runner-{next(self._numbers)}", owner)
        try:
            runner.folder.mkdir(0o700)
            if self.setup.user:
                os.chown(runner.folder, *self.setup.user)
            ours, theirs = socket.socketpair()
            await asyncio.get_running_loop().create_unix_connection(lambda: runner, sock=ours)
            with theirs:
                setup = structs.replace(self.setup, folder=str(runner.folder))
                socket.send_fds(self._control, [encode(setup)], [theirs.fileno()])
        except OSError as error:
            raise RunnerError(str(error)) from error
        self._all.add(runner)
        self._current.add(runner)
        if problem := (await runner.ready).error:
            self.retire(runner)
            raise RunnerError(problem)
        return runner
