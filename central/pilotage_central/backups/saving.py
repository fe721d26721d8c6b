"""A backup of a running central, which goes on matching meanwhile.

The members, in order: `pilotage-backup` with the format, `home/...`, `rows/N`, `files/OWNER/HASH`
and `end`. The rows are read over a while, so the last batches hold all that was written during
that while. Applied in order, they give the store as it was at one moment.
"""

import asyncio
import os
import tarfile
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import suppress
from itertools import islice
from math import inf
from pathlib import Path

import msgpack

from pilotage_central.home import Home
from pilotage_central.service import Central
from pilotage_central.store.engine import Batch, after, pages
from pilotage_common.units import MB

FORMAT = 1
FIRST, LAST = "pilotage-backup", "end"

_BATCH = 2000


async def backup(central: Central, home: Home) -> AsyncGenerator[bytes, None]:
    yield _member(FIRST, b"%d" % FORMAT)
    for path in await asyncio.to_thread(_home_files, home):
        with suppress(FileNotFoundError):
            async for chunk in _file_member(f"home/{path.relative_to(home.root)}", path):
                yield chunk
    number = 0
    async for batch in _batches(central):
        number += 1
        yield _member(f"rows/{number:08}", msgpack.packb(batch))
    # A file that goes from now on belongs to a submission that has passed its retention.
    async for owner, digest in central.files.older_than(inf):
        if "-" in digest:  # an upload that is not whole
            continue
        with suppress(FileNotFoundError):
            path = await central.files.fetch(owner, digest)
            async for chunk in _file_member(f"files/{owner}/{digest}", path):
                yield chunk
    yield _member(LAST, b"") + bytes(2 * tarfile.BLOCKSIZE)


async def _batches(central: Central) -> AsyncIterator[Batch]:
    journal = central.journal
    with journal.recording() as written:
        await journal.settled()  # the commit that was under way is not in the recording
        async for rows in pages(central.engine, b"", after(b"")):
            yield dict(rows)
    await journal.settled()
    changes = iter(written.items())
    while batch := dict(islice(changes, _BATCH)):
        yield batch


def _home_files(home: Home) -> list[Path]:
    return [*sorted(home.root.glob("*.toml")), *_private_files(home, home.private)]


def _private_files(home: Home, folder: Path) -> Iterator[Path]:
    for path in sorted(folder.iterdir()):
        if path in (home.files, home.cache, home.centrals) or path.name.startswith(
            home.database.name
        ):
            continue
        yield from _private_files(home, path) if path.is_dir() else [path]


def _header(name: str, size: int) -> bytes:
    info = tarfile.TarInfo(name)
    info.size, info.mode, info.mtime = size, 0o600, int(time.time())
    return info.tobuf()


def _member(name: str, content: bytes) -> bytes:
    return _header(name, len(content)) + content + bytes(-len(content) % tarfile.BLOCKSIZE)


async def _file_member(name: str, path: Path) -> AsyncIterator[bytes]:
    with path.open("rb") as file:
        size = os.fstat(file.fileno()).st_size
        if size <= MB:
            yield _member(name, await asyncio.to_thread(file.read))
            return
        yield _header(name, size)
        while chunk := await asyncio.to_thread(file.read, min(MB, size - file.tell())):
            yield chunk
        yield bytes(-size % tarfile.BLOCKSIZE)
