"""The file catalogue, and the transfers between this machine and storage."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import BinaryIO, TypeVar
from urllib.parse import urlencode

import msgspec

from pilotage.connection import CHUNK, Body, Connection
from pilotage.locations import AnyPath
from pilotage_common.addresses import catalogue_path, check_address, check_reachable, is_name
from pilotage_common.api import Digests
from pilotage_common.catalogue import (
    MAX_BATCH,
    Element,
    Entry,
    Layout,
    Listing,
    Names,
    Registration,
    Replica,
)
from pilotage_common.credentials import Deposits
from pilotage_common.data import Query
from pilotage_common.errors import InvalidError, NotFoundError, RefusedError
from pilotage_common.storage.access import Progress, StorageError
from pilotage_common.storage.checksums import Tally, tally_of
from pilotage_common.storage.transfers import Storage, new_replica_url

_T = TypeVar("_T")


class Data:
    """Names are like "/a/b", or "a/b" under the caller's home folder. "lfn:" may precede them."""

    def __init__(self, connection: Connection, notify: Callable[[str], None]) -> None:
        self._connection, self._notify = connection, notify
        self._transfers = Storage()

    @cached_property
    def layout(self) -> Layout:
        return self._connection.call("GET", "/data/layout", Layout)

    def path(self, name: str) -> str:
        return catalogue_path(name, self.layout.user)

    def lookup(self, names: Iterable[str]) -> list[Entry | None]:
        ask = partial(self._connection.call, "POST", "/data/lookup", list[Entry | None])
        return [entry for batch in _batches(names) for entry in ask(Names(batch))]

    def stat(self, name: str) -> Entry:
        if entry := self.lookup([name])[0]:
            return entry
        raise NotFoundError(f"there is no file {self.path(name)} in the catalogue")

    def ls(self, folder: str = "") -> Iterator[Entry | str]:
        """What is directly in a folder. Folders are their names, which end in "/"."""
        for page in self._pages("GET", "/data/children", {"name": folder}):
            yield from page.folders
            yield from page.entries

    def find(self, query: Query | str) -> Iterator[Entry]:
        """The files at any depth under a folder, in order of name."""
        query = Query(query) if isinstance(query, str) else query
        pages = self._pages("POST", "/data/search", {}, query)
        return islice((entry for page in pages for entry in page.entries), query.limit)

    def put(
        self,
        file: AnyPath,
        name: str,
        *,
        storage: Sequence[str] = (),
        metadata: Mapping[str, str] | None = None,
        replace: bool = False,
        progress: Progress = int,
    ) -> Entry:
        """Stores a copy on each of the `storage` elements, by default on the grid's first."""
        elements = [self._element(each) for each in storage] or self.layout.elements[:1]
        if not os.path.isfile(file):
            raise InvalidError(f"{file} is not a file")
        with open(file, "rb") as opened:
            tally = tally_of(opened)
            entry = Entry(name, tally.size, tally.checksum, (Replica(""),), dict(metadata or {}))
            [planned] = self._register([entry], replace, dry_run=True)
            [old] = self.lookup([name])
            same = old.replicas if old and old.checksum == entry.checksum else ()
            held = {each.element: each for each in same}
            replicas = [
                held.get(each.name) or self._upload(opened, planned, each, progress)
                for each in elements
            ]
        [entry] = self._register(
            [msgspec.structs.replace(entry, replicas=tuple(replicas))], replace
        )
        if old and not same:
            self._delete_copies(old)
        return entry

    def register(self, entries: Iterable[Entry], *, replace: bool = False) -> list[Entry]:
        """Names files that are already on storage. Removing such a name leaves the file."""
        return [each for batch in _batches(entries) for each in self._register(batch, replace)]

    def measure(self, url: str, progress: Progress = int) -> Tally:
        """Reads the file at a URL for its size and checksum."""
        return self._storage(url).download(url, None, progress=progress)

    def get(self, source: Entry | str, file: AnyPath, *, progress: Progress = int) -> None:
        """Tries each replica in turn. `file` appears only once it is whole and verified."""
        entry = self.stat(source) if isinstance(source, str) else source
        path = Path(file)
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_name(f".pilotage-{os.urandom(8).hex()}")
        try:
            with unfinished.open("xb") as copy:
                self.read_into(entry, copy, progress)
            unfinished.replace(path)
        finally:
            unfinished.unlink(missing_ok=True)

    def read_into(self, entry: Entry, file: BinaryIO, progress: Progress = int) -> None:
        failures = []
        for replica in sorted(entry.replicas, key=lambda each: bool(each.url)):
            try:
                if not (url := replica.url):
                    return self._download(entry, file, progress)
                self._storage(url).download(url, file, entry.checksum, entry.size, progress)
                return None
            except RefusedError as error:
                failures.append(str(error))
        raise RefusedError(f"cannot get {entry.name}: {'; '.join(failures)}")

    def rm(self, entries: Iterable[Entry | str]) -> list[str]:
        """Removes the names, and the copies that Pilotage made. Returns the names."""
        found = [self.stat(each) if isinstance(each, str) else each for each in entries]
        for batch in _batches(found):
            names = Names([each.name for each in batch])
            self._connection.call("POST", "/data/remove", type(None), names)
            for entry in batch:
                self._delete_copies(entry)
        return [each.name for each in found]

    def _delete_copies(self, entry: Entry) -> None:
        """Only the caller's own: an entry's URLs are its owner's word, and could name any file."""
        for url in (each.url for each in entry.replicas if each.managed and each.url):
            try:
                if entry.owner != self.layout.user:
                    raise StorageError(f"{url} is for {entry.owner} to delete", lasting=True)
                self._storage(url).remove(url)
            except StorageError as error:
                self._notify(f"warning: a copy of {entry.name} is left: {error}")

    def _storage(self, url: str) -> Storage:
        check_address(url)
        check_reachable(url)
        if is_name(url):
            raise InvalidError(f"{url} is a catalogue name, not a URL")
        self._transfers.deposits = self._connection.call("GET", "/deposits/values", Deposits)
        return self._transfers

    def _element(self, name: str) -> Element:
        known = {each.name.lower(): each for each in self.layout.elements}
        with suppress(KeyError):
            return known[name.lower()]
        raise InvalidError(f"there is no storage element {name!r}, only {', '.join(known)}")

    def _register(self, entries: list[Entry], replace: bool, dry_run: bool = False) -> list[Entry]:
        request = Registration(entries, replace, dry_run)
        return self._connection.call("POST", "/data/register", list[Entry], request)

    def _upload(self, file: BinaryIO, entry: Entry, to: Element, progress: Progress) -> Replica:
        def chunks() -> Iterator[bytes]:
            file.seek(0)
            while file.tell() < entry.size:
                if not (chunk := file.read(min(CHUNK, entry.size - file.tell()))):
                    raise InvalidError(f"{file.name} has shrunk since it was read")
                yield chunk
                progress(file.tell())

        if url := to.url and new_replica_url(to, entry.name):
            self._storage(url).upload(url, file, entry.checksum, progress)
        elif self._connection.call(
            "POST", "/files/missing", Digests, Digests([entry.digest])
        ).digests:
            body = Body(entry.size, chunks)
            self._connection.exchange("PUT", f"/files/{entry.digest}", b"".join, body)
        return Replica(url, managed=True)

    def _download(self, entry: Entry, file: BinaryIO, progress: Progress) -> None:
        def consume(chunks: Iterator[bytes]) -> None:
            tally = Tally(entry.checksum)
            file.truncate(file.seek(0))
            for chunk in chunks:
                tally.add(chunk)
                file.write(chunk)
                progress(tally.size)
            if tally.checksum != entry.checksum:
                raise RefusedError(f"central's copy has {tally.checksum}, not {entry.checksum}")

        self._connection.exchange(
            "GET", f"/data/content?{urlencode({'name': entry.name})}", consume
        )

    def _pages(
        self, method: str, path: str, query: dict[str, str], body: object = None
    ) -> Iterator[Listing]:
        start: str | None = ""
        while start is not None:
            whole = f"{path}?{urlencode({**query, 'start': start})}"
            page = self._connection.call(method, whole, Listing, body)
            yield page
            start = page.next


def _batches(items: Iterable[_T]) -> Iterator[list[_T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, MAX_BATCH)):
        yield batch
