"""What admins did. Entries are numbered without gaps, and kept for ever."""

from msgspec.msgpack import decode, encode

from pilotage_central.store.engine import Engine, after
from pilotage_central.store.journal import Journal
from pilotage_common.identities import AuditEntry

_PREFIX = b"audit/"
_LAST_NUMBER = 10**12


def _key(number: int) -> bytes:
    """The latest sorts first."""
    return _PREFIX + b"%012d" % (_LAST_NUMBER - number)


class AuditLog:
    def __init__(self, engine: Engine, journal: Journal) -> None:
        self._engine, self._journal = engine, journal
        self._last = 0

    async def load(self) -> None:
        self._last = max((entry.number for entry in await self.latest(1)), default=0)

    def next_number(self) -> int:
        self._last += 1
        return self._last

    def write(self, entry: AuditEntry) -> None:
        self._journal.write({_key(entry.number): encode(entry)})

    async def latest(self, limit: int, before: int = _LAST_NUMBER) -> list[AuditEntry]:
        rows = await self._engine.scan(_key(before) + b"\0", after(_PREFIX), limit)
        return [decode(row, type=AuditEntry) for _, row in rows]
