"""Fills an empty store, from a backup or from SQLite. A half-filled store is never served."""

import asyncio
import tarfile
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path, PurePosixPath
from typing import IO

import msgpack
import msgspec
from msgspec import Struct

from pilotage_central.backups.saving import FIRST, FORMAT, LAST
from pilotage_central.home import Home
from pilotage_central.leadership import keep_leading
from pilotage_central.settings import read_settings
from pilotage_central.store import layout
from pilotage_central.store.engine import (
    Batch,
    Engine,
    LeadLostError,
    StoreUnavailableError,
    after,
    pages,
)
from pilotage_central.store.files import open_files
from pilotage_central.store.opening import HALF_FILLED, connect
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.secret_files import write_secret
from pilotage_common.units import MB

_AUTHORITY = "private/authority.pem"


class Restored(Struct):
    home: str
    rows: int = 0
    files: int = 0


def restore_backup(file: Path, root: Path, store: str | None) -> Restored:
    try:
        with tarfile.open(file, "r|*") as archive:
            return asyncio.run(_restore(archive, Home(root), store))
    except (tarfile.TarError, EOFError, ValueError, FileNotFoundError) as error:
        raise InvalidError(f"cannot restore {file}: {error}") from None


def move_to_redis(root: Path, url: str) -> Restored:
    if not (root.is_dir() and (home := Home(root)).database.exists()):
        raise InvalidError(f"{root} is not the home of a central that uses SQLite")
    if read_settings(home.config).store not in (None, f"sqlite://{home.database}"):
        raise InvalidError(f"{home.config} names another store than the home's SQLite")
    if url.startswith("sqlite:"):
        raise InvalidError("the new store must be Redis")
    return asyncio.run(_move(home, url))


async def _move(home: Home, url: str) -> Restored:
    done = Restored(str(home.root))
    async with _held(f"sqlite://{home.database}") as source:
        async with _filling(url) as write:
            async for rows in pages(source, b"", after(b"")):
                await write(dict(rows))
                done.rows += len(rows)
        _name_store(home, url)
    # Kept as a last resort, but where no central would start on it by mistake.
    home.database.rename(f"{home.database}.moved")
    return done


async def _restore(archive: tarfile.TarFile, home: Home, store: str | None) -> Restored:
    done, members = Restored(str(home.root)), _members(archive)
    name, content = next(members, ("", None))
    if name != FIRST or content is None:
        raise ValueError("it is not a backup of Pilotage")
    if int(content.read(20)) > FORMAT:
        raise ValueError("a newer Pilotage made it: upgrade this one")
    # Where the old central kept its rows and files is not where this one should.
    settings = read_settings(home.config)
    store = store or settings.store
    files = await open_files(home.files, home.cache, settings.files)
    async with _filling(store or f"sqlite://{home.database}") as write:
        for name, content in members:
            kind, _, rest = name.partition("/")
            if kind == "home":
                _restore_home_file(home, rest, content)
            elif kind == "rows":
                await write(batch := msgpack.unpackb(content.read()))
                done.rows += len(batch)
            elif kind == "files":
                owner, digest = rest.split("/")
                await files.put(owner, digest, _chunks(content))
                done.files += 1
        if name != LAST:
            raise ValueError("it was cut short")
        _name_store(home, store)
    return done


def _members(archive: tarfile.TarFile) -> Iterator[tuple[str, IO[bytes]]]:
    for member in archive:
        path = PurePosixPath(member.name)
        if not member.isfile() or ".." in path.parts or path.is_absolute():
            raise ValueError(f"{member.name!r} does not belong in a backup")
        if content := archive.extractfile(member):
            yield str(path), content


async def _chunks(content: IO[bytes]) -> AsyncIterator[bytes]:
    while chunk := await asyncio.to_thread(content.read, MB):
        yield chunk


def _restore_home_file(home: Home, name: str, content: IO[bytes]) -> None:
    path = home.root / name
    if path == home.config:
        if not path.exists():
            _write_config(home, content.read(), store=None, files=None)
    elif name == _AUTHORITY and path.exists():
        if path.read_bytes() != content.read():
            raise RefusedError(f"{home.root} is the home of another grid: choose a new folder")
    else:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_secret(path, iter(partial(content.read, MB), b""))


def _name_store(home: Home, url: str | None) -> None:
    _write_config(home, home.config.read_bytes() if home.config.exists() else b"", store=url)


def _write_config(home: Home, text: bytes, **changes: str | None) -> None:
    """If the settings change, the old text and its comments go to private/config.toml.old."""
    old = msgspec.toml.decode(text)
    new = {name: value for name, value in (old | changes).items() if value is not None}
    if new != old and text:
        write_secret(home.private / "config.toml.old", text)
    write_secret(home.config, text if new == old else msgspec.toml.encode(new))


@asynccontextmanager
async def _held(url: str) -> AsyncIterator[Engine]:
    engine = await connect(url)
    keeper = asyncio.create_task(keep_leading(engine))
    try:
        if not await engine.lead():
            raise RefusedError("a central is using the store: stop it first")
        yield engine
    except (StoreUnavailableError, LeadLostError) as error:
        raise RefusedError(f"lost the store, so try again: {error}") from None
    finally:
        keeper.cancel()
        await engine.close()


@asynccontextmanager
async def _filling(url: str) -> AsyncIterator[Callable[[Batch], Awaitable[None]]]:
    mark = {layout.FORMAT_KEY: HALF_FILLED}
    true_format: Batch = {}

    async def write(batch: Batch) -> None:
        nonlocal true_format
        if layout.FORMAT_KEY in batch:
            true_format = {layout.FORMAT_KEY: batch[layout.FORMAT_KEY]}
        await engine.commit({**batch, **mark})

    async with _held(url) as engine:
        if await engine.get(layout.FORMAT_KEY) not in (None, HALF_FILLED):
            raise RefusedError("the store is not empty, and nothing in it will be overwritten")
        async for rows in pages(engine, b"", after(b"")):  # what an earlier try left
            await engine.commit({key: None for key, _ in rows} | mark)
        await engine.commit(mark)
        yield write
        await engine.commit(true_format)
