"""The catalogue in the store: a row for each file, by absolute name. Folders are implied."""

import asyncio
import time
from collections.abc import Awaitable, Iterator, Sequence
from itertools import islice
from typing import TypeVar

from msgspec import structs
from msgspec.msgpack import Decoder, encode

from pilotage_central.catalogue.names import check_writable, matches, may_read
from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, after
from pilotage_central.store.files import Files
from pilotage_central.store.journal import Journal, Writes
from pilotage_common.addresses import catalogue_path, check_address, check_reachable, is_name
from pilotage_common.api import Role, User
from pilotage_common.catalogue import (
    CENTRAL,
    MAX_BATCH,
    Element,
    Entry,
    Listing,
    Registration,
    Replica,
)
from pilotage_common.data import MAX_COPIES, Query
from pilotage_common.errors import ForbiddenError, InvalidError, RefusedError

_T = TypeVar("_T")

_FIRST_SCAN = 8
_READS_AT_ONCE = 32

_decode = Decoder(Entry).decode


class Entries:
    def __init__(
        self, engine: Engine, journal: Journal, files: Files, elements: Sequence[Element]
    ) -> None:
        self._engine, self._journal, self._files = engine, journal, files
        self._elements = elements
        self._changing = asyncio.Lock()  # from reading a row until its change is durable

    async def lookup(self, user: User, names: Sequence[str]) -> list[Entry | None]:
        paths = [catalogue_path(name, user.name) for name in names]
        found = await self._get(paths)
        return [entry if entry and may_read(user, entry.name) else None for entry in found]

    async def search(self, user: User, query: Query, start: str) -> Listing:
        """One page of the files at any depth. It may be empty, and still have a `next`."""
        prefix = _key(catalogue_path(query.scope, user.name).rstrip("/") + "/")
        rows = await self._engine.scan(max(prefix, _key(start)), after(prefix), MAX_BATCH)
        entries = [_decode(row) for _, row in rows]
        following = entries[-1].name + "\0" if len(rows) == MAX_BATCH else None
        if following and not may_read(user, following):  # the rest of a home is not even named
            following = "/".join(following.split("/")[:3]).rstrip("\0") + "0"
        wanted = [
            entry
            for entry in entries
            if may_read(user, entry.name) and all(matches(entry, c) for c in query.conditions)
        ]
        return Listing(wanted, [], following)

    async def children(self, user: User, folder: str, start: str) -> Listing:
        """One page of what is directly in a folder. It steps over the insides of the others."""
        path = catalogue_path(folder, user.name).rstrip("/") + "/"
        prefix, entries, folders = _key(path), list[Entry](), list[str]()
        position, size = max(prefix, _key(start)), _FIRST_SCAN
        while may_read(user, path + user.name) and len(entries) + len(folders) < MAX_BATCH:
            if not (rows := await self._engine.scan(position, after(prefix), size)):
                break
            size = min(2 * size, MAX_BATCH)
            for key, row in rows:
                name, inside, _ = key.removeprefix(prefix).decode().partition("/")
                position = _key(path + name + ("0" if inside else "\0"))  # "0" follows "/"
                if inside:
                    folders += [f"{path}{name}/"] if may_read(user, path + name) else []
                    size = _FIRST_SCAN
                    break
                entries += [_decode(row)] if may_read(user, path + name) else []
        full = len(entries) + len(folders) >= MAX_BATCH
        return Listing(
            entries, folders, position.removeprefix(layout.CATALOGUE).decode() if full else None
        )

    async def register(self, user: User, request: Registration, job: str = "") -> list[Entry]:
        """All or none. A job may replace what its own earlier attempts stored."""
        given = [self._completed(user, entry, job) for entry in request.entries]
        async with self._changing:
            paths = [entry.name for entry in given]
            before = dict(zip(paths, await self._get(paths), strict=True))
            await self._check_shape([path for path, entry in before.items() if not entry])
            now = dict(before)
            for entry in given:
                now[entry.name] = _combined(user, now[entry.name], entry, request.replace)
            if not request.dry_run:
                await self._check_uploaded(user, given)
                await self._write(list(before.values()), list(now.values()))
        return [entry for entry in now.values() if entry]

    async def remove(self, user: User, names: Sequence[str]) -> None:
        async with self._changing:
            entries = await self.lookup(user, names)
            for entry in filter(None, entries):
                _check_owner(user, entry)
            await self._write(entries, [])

    async def _get(self, paths: Sequence[str]) -> list[Entry | None]:
        rows = await _in_groups(self._engine.get(_key(path)) for path in paths)
        return [_decode(row) if row else None for row in rows]

    async def _write(self, old: Sequence[Entry | None], new: Sequence[Entry | None]) -> None:
        writes: Writes = {}
        for entry in filter(None, old):
            writes |= dict.fromkeys(_rows(entry))
        for entry in filter(None, new):
            writes |= _rows(entry)
        self._journal.write(writes)
        await self._journal.settled()

    def _completed(self, user: User, entry: Entry, job: str) -> Entry:
        path = catalogue_path(entry.name, user.name)
        check_writable(user, path)
        if entry.name.endswith("/") or path in ("/", "/home", f"/home/{user.name}"):
            raise InvalidError(f"{entry.name!r} names a folder, not a file")
        return structs.replace(
            entry,
            name=path,
            replicas=tuple(map(self._placed, entry.replicas)),
            metadata={key.lower(): value for key, value in entry.metadata.items()},
            owner=user.name,
            created_at=time.time(),
            job=job,
        )

    def _placed(self, replica: Replica) -> Replica:
        if not replica.url:
            return Replica("", CENTRAL, managed=True)
        check_address(replica.url)
        check_reachable(replica.url)
        if is_name(replica.url):
            raise InvalidError(f"a replica is at a URL, not at {replica.url!r}")
        holders = [each for each in self._elements if each.holds(replica.url)]
        element = max(holders, key=lambda each: len(each.url)).name if holders else ""
        return Replica(replica.url, element, replica.managed and bool(element))

    async def _check_uploaded(self, user: User, entries: Sequence[Entry]) -> None:
        for entry in filter(_is_at_central, entries):
            held = entry.checksum.startswith("sha256:")
            held = held and not await self._files.missing(user.name, [entry.digest])
            path = await self._files.fetch(user.name, entry.digest) if held else None
            if not path or path.stat().st_size != entry.size:
                raise RefusedError(f"the content of {entry.name} must be uploaded first")

    async def _check_shape(self, new: Sequence[str]) -> None:
        """No name is both a file and a folder."""
        folders = {path[:n] for path in new for n, sign in enumerate(path) if n and sign == "/"}
        files = [each.name for each in await self._get(list(folders)) if each]
        if clash := files or folders.intersection(new):
            raise RefusedError(f"{min(clash)} is a file, so nothing can lie under it")
        insides = (self._engine.scan(_key(f"{p}/"), _key(f"{p}0"), 1) for p in new)
        for path, rows in zip(new, await _in_groups(insides), strict=True):
            if rows:
                raise RefusedError(f"{path} is a folder: end it with '/' to put a file in it")


async def _in_groups(reads: Iterator[Awaitable[_T]]) -> list[_T]:
    results: list[_T] = []
    while group := list(islice(reads, _READS_AT_ONCE)):
        results += await asyncio.gather(*group)
    return results


def _key(path: str) -> bytes:
    return layout.CATALOGUE + path.encode()


def _is_at_central(entry: Entry) -> bool:
    return any(not replica.url for replica in entry.replicas)


def _rows(entry: Entry) -> Writes:
    """The entry, and the row that keeps retention away from its content."""
    rows: Writes = {_key(entry.name): encode(entry)}
    if _is_at_central(entry):
        users = layout.siblings(layout.user_of_file(entry.owner, entry.digest, 0))
        rows[users + _key(entry.name)] = b""
    return rows


def _check_owner(user: User, entry: Entry) -> None:
    if entry.owner != user.name and user.role is not Role.ADMIN:
        raise ForbiddenError(f"{entry.name} belongs to {entry.owner}")


def _combined(user: User, old: Entry | None, new: Entry, replace: bool) -> Entry:
    if old is None:
        return new
    _check_owner(user, old)
    if (old.checksum, old.size, old.owner) == (new.checksum, new.size, new.owner):
        replicas = {each.url: each for each in (*new.replicas, *old.replicas)}
        if len(replicas) > MAX_COPIES:
            raise RefusedError(f"{old.name} would have more than {MAX_COPIES} replicas")
        metadata = old.metadata | new.metadata
        return structs.replace(old, replicas=tuple(replicas.values()), metadata=metadata)
    if replace or (new.job and new.job == old.job):
        return new
    raise RefusedError(f"{old.name} exists with other content: remove it, or choose another name")
