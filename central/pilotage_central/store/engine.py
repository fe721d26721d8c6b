"""What central asks of a store: an ordered map of bytes, written atomically by one leader."""

from collections.abc import AsyncIterator, Mapping
from typing import Protocol

Batch = Mapping[bytes, bytes | None]  # None deletes the key
Row = tuple[bytes, bytes]

_PAGE = 2000


class StoreUnavailableError(Exception):
    """It may or may not have been done. Trying the same again is safe."""


class LeadLostError(Exception):
    """Another central has taken over, so this one can write nothing more."""


class Engine(Protocol):
    async def lead(self) -> bool:
        """Takes the leader's lease or renews it. False: another central holds it."""

    async def commit(self, batch: Batch) -> None:
        """Returns once the whole batch would survive a power cut. One call at a time."""

    async def get(self, key: bytes) -> bytes | None: ...

    async def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        """Returns the first rows with start <= key < stop, in order."""

    async def resign(self) -> None:
        """Gives up the lease. The engine may lead again later."""

    async def close(self) -> None:
        """Also gives up the lease."""


def after(prefix: bytes) -> bytes:
    """Returns a key above every key that starts with `prefix`. Keys are text."""
    return prefix + b"\xff"


async def pages(
    engine: Engine, start: bytes, stop: bytes | None = None
) -> AsyncIterator[list[Row]]:
    """Yields every row in a range or, without `stop`, under the prefix `start`."""
    stop = stop or after(start)
    while rows := await engine.scan(start, stop, _PAGE):
        yield rows
        if len(rows) < _PAGE:
            return
        start = rows[-1][0] + b"\0"
