"""Transfers that stream, verify and retry, with the rights of the process that calls them."""

import errno
import os
import time
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from math import inf
from typing import BinaryIO, TypeVar
from urllib.parse import quote, urlsplit

from pilotage_common.addresses import PROTOCOLS, check_reachable, host, scheme, shown
from pilotage_common.catalogue import Element
from pilotage_common.credentials import Deposits, Kind
from pilotage_common.storage.access import Access, Keys, Progress, StorageError
from pilotage_common.storage.checksums import Tally
from pilotage_common.units import format_size

_T = TypeVar("_T")

_PAUSES = (0.2, 1.0)
_LASTING = (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError)


class TooLargeError(StorageError):
    def __init__(self, url: str, limit: float) -> None:
        super().__init__(f"{shown(url)}: it is larger than {format_size(limit)}", lasting=True)


def joined(folder: str, name: str) -> str:
    """The address of `name` in a folder. Only HTTP escapes its paths."""
    escaped = quote(name) if PROTOCOLS.get(scheme(folder)) == "web" else name
    return folder + "/" * (folder[-1] not in "/:") + escaped


def new_replica_url(element: Element, path: str) -> str:
    """Each copy has a name of its own, so a stale attempt can never overwrite a good one."""
    folder, _, name = path.rpartition("/")
    plain = f"{folder}/{os.urandom(6).hex()}-{name}".replace("?", "_").replace("#", "_")
    return joined(element.url, plain.lstrip("/"))


def protocol_of(url: str) -> Callable[[str, Keys], Access]:
    check_reachable(url)
    name = PROTOCOLS[scheme(url)]
    try:
        module = import_module(f"pilotage_common.storage.{name}")
    except ImportError as error:
        hint = ": install pilotage[xrootd]" * (name == "xrootd")
        raise StorageError(f"{shown(url)} needs {error.name}{hint}", lasting=False) from None
    access: Callable[[str, Keys], Access] = module.Access
    return access


class Storage:
    def __init__(self, deposits: Deposits = ()) -> None:
        self.deposits = deposits
        self._hosts: dict[tuple[str, str, Keys], Access] = {}

    def access(self, url: str) -> Access:
        allowed = [d for d in self.deposits if d.kind is not Kind.TOKEN or host(url) in d.hosts]
        keys = Keys(**{each.kind.value: each.value for each in allowed})
        key = scheme(url), "" if scheme(url) == "file" else urlsplit(url).netloc, keys
        if key not in self._hosts:
            self._hosts[key] = protocol_of(url)(url, keys)
        return self._hosts[key]

    def download(
        self,
        url: str,
        file: BinaryIO | None,
        checksum: str = "",
        limit: float = inf,
        progress: Progress = int,
    ) -> Tally:
        """Without `file` it only sums. No more than `limit` bytes are accepted."""

        def once() -> Tally:
            tally = Tally(checksum)

            def sink(chunk: bytes) -> None:
                tally.add(chunk)
                if tally.size > limit:
                    raise TooLargeError(url, limit)
                if file:
                    file.write(chunk)
                progress(tally.size)

            if file:
                file.truncate(file.seek(0))
            self.access(url).read(url, sink)
            if checksum and tally.checksum != checksum:
                raise OSError(f"its checksum is {tally.checksum}, not {checksum}")
            return tally

        return _persist(url, once)

    def upload(self, url: str, file: BinaryIO, checksum: str, progress: Progress = int) -> None:
        """Reads the copy back to verify it, unless the place may only be written."""

        def once() -> None:
            size, tally = file.seek(0, os.SEEK_END), Tally(checksum)
            file.seek(0)
            self.access(url).write(url, file, size, progress)
            with suppress(PermissionError):
                self.access(url).read(url, tally.add)
                if tally.checksum != checksum:
                    raise OSError(f"the copy's checksum is {tally.checksum}, not {checksum}")

        _persist(url, once)

    def remove(self, url: str) -> None:
        def once() -> None:
            with suppress(FileNotFoundError):
                self.access(url).remove(url)

        _persist(url, once)


def _persist(url: str, once: Callable[[], _T]) -> _T:
    pauses = iter(_PAUSES)
    while True:
        try:
            return once()
        except (OSError, ValueError) as error:
            number = getattr(error, "errno", None)
            lasting = isinstance(error, (*_LASTING, ValueError)) or number == errno.ENAMETOOLONG
            if lasting or (pause := next(pauses, None)) is None:
                cause = getattr(error, "strerror", None) or error
                raise StorageError(f"{shown(url)}: {cause}", lasting) from None
            time.sleep(pause)
