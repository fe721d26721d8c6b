"""The pilot's side of a mover, which is started only once a job's file lies outside central."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from io import IOBase
from math import inf
from typing import Literal, Self
from urllib.parse import urlsplit

from msgspec import structs
from msgspec.msgpack import decode, encode

from pilotage_common.addresses import scheme
from pilotage_common.messages import Noted
from pilotage_common.storage.access import StorageError
from pilotage_common.storage.transfers import TooLargeError
from pilotage_common.units import MINUTE
from pilotage_pilot.jobs import Job
from pilotage_pilot.premises import Premises
from pilotage_pilot.runner.clearing import remove_tree
from pilotage_pilot.staging.credentials import expired
from pilotage_pilot.staging.mover import MAX_MESSAGE, Order, Outcome, Start

_START = (
    "import sys; sys.path[:] = sys.argv[1:]; from pilotage_pilot.staging.mover import main; main()"
)
_PASSED_ON = (
    *("LD_LIBRARY_PATH", "http_proxy", "https_proxy", "no_proxy"),
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "X509_CERT_DIR"),
)
_RENEWAL_PATIENCE, _RENEWAL_POLL = 10 * MINUTE, 0.2


class ExpiredError(Exception):
    """A credential ran out, and no new one came in time."""


class Remote:
    """Use it in `async with`. It carries out one transfer at a time."""

    def __init__(
        self, premises: Premises, job: Job, urls: Iterable[str], tell: Callable[[Noted], None]
    ) -> None:
        self._premises, self._job, self._tell = premises, job, tell
        self._urls = list({_origin(url): url for url in urls if url}.values())
        self._folder = premises.folder / f"mover-{job.tenant.token}"
        self._process: subprocess.Popen[bytes] | None = None
        self._turn = asyncio.Lock()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *error: object) -> None:
        if self._process:
            self._link.close()
            with suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
            await asyncio.to_thread(self._process.wait)
            await asyncio.to_thread(remove_tree, str(self._folder))

    async def move(
        self,
        verb: Literal["download", "upload", "remove"],
        url: str,
        file: IOBase,
        checksum: str = "",
        limit: float = inf,
    ) -> None:
        """Raises `StorageError`. A failure with an expired credential waits for a new one."""
        async with self._turn:
            while True:
                order = Order(verb, url, self._job.credentials, checksum, limit)
                outcome = await self._exchange(order, file)
                if not outcome.error:
                    return
                if outcome.too_large:
                    raise TooLargeError(url, limit)
                if scheme(url) == "file" or not expired(order.deposits):
                    raise StorageError(outcome.error, outcome.lasting)
                await self._await_renewal()

    async def _await_renewal(self) -> None:
        job, until = self._job, time.monotonic() + _RENEWAL_PATIENCE
        if cause := expired(job.credentials):
            self._tell(Noted(job.tenant.token, "held", f"{cause}: deposit a new one"))
        job.awaits_renewal = True
        try:
            while cause := expired(job.credentials):
                if time.monotonic() > until:
                    raise ExpiredError(cause)
                await asyncio.sleep(_RENEWAL_POLL)
        finally:
            job.awaits_renewal = False

    async def _exchange(self, order: Order, file: IOBase) -> Outcome:
        if not self._process:
            self._start()
        with suppress(ConnectionError):
            socket.send_fds(self._link, [encode(order)], [file.fileno()])
            if answer := await asyncio.get_running_loop().sock_recv(self._link, MAX_MESSAGE):
                return decode(answer, type=Outcome)
        return Outcome("the process that moves the job's data has died: see the pilot's log")

    def _start(self) -> None:
        folder, setup = str(self._folder), self._premises.pool.setup
        self._folder.mkdir(0o700)
        if setup.user:
            os.chown(folder, *setup.user)
        environment = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        environment |= self._premises.settings.environment
        environment |= {"HOME": folder, "TMPDIR": folder, "AWS_EC2_METADATA_DISABLED": "true"}
        self._link, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-I", "-S", "-X", "utf8", "-c", _START, *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                cwd="/",
                env=environment,
                start_new_session=True,
            )
        start = Start(structs.replace(setup, folder=folder), self._urls, self._job.credentials)
        self._link.send(encode(start))
        self._link.setblocking(False)


def _origin(url: str) -> tuple[str, ...]:
    return () if scheme(url) == "file" else urlsplit(url)[:2]
