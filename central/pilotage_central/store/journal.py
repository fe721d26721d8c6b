"""Group commit: whatever changes while one batch is being synced goes into the next."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from pilotage_central.store.engine import Engine, StoreUnavailableError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5

Writes = dict[bytes, bytes | None]


class Journal:
    def __init__(self, engine: Engine) -> None:
        self.healthy = True
        self._engine = engine
        self._writes: Writes = {}
        self._waiters: list[asyncio.Future[None]] = []
        self._wanted = asyncio.Event()
        self._recordings: dict[object, Writes] = {}

    def write(self, writes: Writes) -> None:
        self._writes.update(writes)
        self._wanted.set()

    def wake(self) -> None:
        self._wanted.set()

    @contextmanager
    def recording(self) -> Iterator[Writes]:
        """Gathers every batch whose commit begins meanwhile."""
        self._recordings[key := object()] = {}
        try:
            yield self._recordings[key]
        finally:
            del self._recordings[key]

    async def settled(self) -> None:
        """Returns once everything that has happened so far is durable."""
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        self._wanted.set()
        await waiter

    async def run(
        self, collect: Callable[[Writes], Callable[[], None]], observe: Callable[[float], None]
    ) -> None:
        """`collect` adds its rows to a batch, and returns what to do once they are durable."""
        while True:
            await self._wanted.wait()
            self._wanted.clear()
            batch, self._writes = self._writes, {}
            waiters, self._waiters = self._waiters, []
            announce = collect(batch)
            for recording in self._recordings.values():
                recording.update(batch)
            if batch:
                started = time.perf_counter()
                await self._commit(batch)
                observe(time.perf_counter() - started)
            announce()
            for waiter in waiters:
                if not waiter.done():
                    waiter.set_result(None)

    async def _commit(self, batch: Writes) -> None:
        # Memory is ahead of the store, but nobody has been told, so waiting loses nothing.
        while True:
            try:
                await self._engine.commit(batch)
            except StoreUnavailableError as error:
                if self.healthy:
                    log.error("cannot write to the store, and will keep trying: %s", error)
                self.healthy = False
                await asyncio.sleep(_RETRY_SECONDS)
            else:
                self.healthy = True
                return
