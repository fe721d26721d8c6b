"""The embedded store. A lock on a file is its lease, and ends with the process."""

import asyncio
import fcntl
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from pilotage_central.store.engine import Batch, LeadLostError, Row, StoreUnavailableError
from pilotage_common.errors import InvalidError


class SqliteEngine:
    def __init__(self, path: Path) -> None:
        self._leading = False
        self._syncer = ThreadPoolExecutor(1, "store")
        try:
            self._lock = Path(f"{path.resolve()}.lock").open("w")  # noqa: SIM115
            self._writer = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._writer.executescript(
                "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;"
                "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, value BLOB) WITHOUT ROWID"
            )
            self._reader = sqlite3.connect(path, isolation_level=None)
        except (OSError, sqlite3.Error) as error:
            raise InvalidError(f"cannot open the store {path}: {error}") from None

    async def lead(self) -> bool:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        self._leading = True
        return True

    async def commit(self, batch: Batch) -> None:
        if not self._leading:
            raise LeadLostError
        writer = self._writer
        try:
            # Only the sync goes to a thread. There, each row would queue for the GIL.
            writer.execute("BEGIN IMMEDIATE")
            writer.executemany(
                "DELETE FROM rows WHERE key = ?",
                [(key,) for key, value in batch.items() if value is None],
            )
            writer.executemany(
                "REPLACE INTO rows VALUES (?, ?)",
                [row for row in batch.items() if row[1] is not None],
            )
            await asyncio.get_running_loop().run_in_executor(self._syncer, writer.commit)
        except sqlite3.OperationalError as error:
            writer.rollback()
            raise StoreUnavailableError(str(error)) from error

    async def get(self, key: bytes) -> bytes | None:
        rows = self._read("SELECT value FROM rows WHERE key = ?", key)
        return rows[0][0] if rows else None

    async def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        query = "SELECT key, value FROM rows WHERE key >= ? AND key < ? ORDER BY key LIMIT ?"
        return self._read(query, start, stop, limit)

    async def resign(self) -> None:
        self._leading = False
        fcntl.flock(self._lock, fcntl.LOCK_UN)

    async def close(self) -> None:
        self._leading = False
        self._syncer.shutdown()
        self._reader.close()
        self._writer.close()
        self._lock.close()

    def _read(self, query: str, *arguments: bytes | int) -> list[Row]:
        try:
            return self._reader.execute(query, arguments).fetchall()
        except sqlite3.OperationalError as error:
            raise StoreUnavailableError(str(error)) from error
