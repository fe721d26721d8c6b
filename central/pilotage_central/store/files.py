"""Sandboxes and outputs on disk, by owner and content hash."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterable, AsyncIterator, Iterable, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, Annotated

from msgspec import Meta, Struct

from pilotage_common.api import MAX_SANDBOX_FILE
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.networks import is_protected
from pilotage_common.units import format_size

_QUICK = 100  # files that may be touched without a thread

_Text = Annotated[str, Meta(min_length=1)]


class Bucket(Struct, frozen=True, forbid_unknown_fields=True):
    """`[files]` in config.toml."""

    url: Annotated[str, Meta(pattern=r"^https?://[^/]+/[^/]")]  # https://HOST/BUCKET[/PREFIX]
    access_key: _Text
    secret_key: _Text
    region: str = "us-east-1"
    authority: str | None = None  # a PEM file, for a server whose CA is not a public one

    def __post_init__(self) -> None:
        if not is_protected(self.url):
            raise ValueError("a bucket's `url` must be https")


class Files:
    """Owners share nothing, so nobody can learn what another has stored."""

    def __init__(self, root: Path) -> None:
        self._root = root

    async def fetch(self, owner: str, digest: str) -> Path:
        """Where the file can be read for the next minutes, if there is such a file."""
        return self._path(owner, digest)

    async def missing(self, owner: str, digests: Iterable[str]) -> list[str]:
        """Also renews those that are here, so that no sweep takes them before they are used."""
        if len(digests := list(digests)) <= _QUICK:
            return self._missing(owner, digests)
        return await asyncio.to_thread(self._missing, owner, digests)

    def _missing(self, owner: str, digests: Iterable[str]) -> list[str]:
        absent = []
        for digest in digests:
            try:
                os.utime(self._path(owner, digest))
            except FileNotFoundError:
                absent.append(digest)
        return absent

    async def put(self, owner: str, digest: str, chunks: AsyncIterable[bytes]) -> None:
        path = self._path(owner, digest)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        actual = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f"{digest[:2]}-") as partial:
            async for chunk in chunks:
                actual.update(chunk)
                if partial.tell() + len(chunk) > MAX_SANDBOX_FILE:
                    raise InvalidError(f"a file may hold at most {format_size(MAX_SANDBOX_FILE)}")
                partial.write(chunk)
            if actual.hexdigest() != digest:
                raise InvalidError("the file does not match its hash: it changed while being sent")
            await asyncio.to_thread(self._keep, partial, path)

    async def put_many(self, owner: str, contents: Sequence[bytes]) -> None:
        """For small files, whose syncs cost far less when they follow all the writes."""
        await asyncio.to_thread(self._put_many, owner, contents)

    def _put_many(self, owner: str, contents: Iterable[bytes]) -> None:
        paths = {self._path(owner, hashlib.sha256(each).hexdigest()): each for each in contents}
        folders = {path.parent for path in paths}
        for folder in folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partials: dict[Path, str] = {}
        try:
            for path, content in paths.items():
                descriptor, partials[path] = tempfile.mkstemp(
                    dir=path.parent, prefix=f"{path.name[:2]}-"
                )
                with open(descriptor, "wb") as partial:
                    partial.write(content)
            for name in partials.values():
                _sync(name)
            for path in paths:
                os.replace(partials.pop(path), path)
        finally:
            for name in partials.values():
                os.unlink(name)
        for folder in (*folders, self._root / owner, self._root) if folders else ():
            _sync(folder)

    async def older_than(self, time: float) -> AsyncIterator[tuple[str, str]]:
        """Yields owner and name, also of uploads that a crash cut short."""
        old = (path for path in self._root.glob("*/*/*") if _is_older(path, time))
        while found := await asyncio.to_thread(lambda: list(islice(old, 500))):
            for path in found:
                yield path.parent.parent.name, path.name

    async def delete_if_older(self, owner: str, name: str, time: float) -> None:
        if _is_older(path := self._path(owner, name), time):
            path.unlink(missing_ok=True)

    def _path(self, owner: str, digest: str) -> Path:
        """The name of a partial file begins as its folder's does, so this finds those too."""
        return self._root / owner / digest[:2] / digest

    def _keep(self, partial: IO[bytes], path: Path) -> None:
        partial.flush()
        os.fsync(partial.fileno())
        try:
            os.link(partial.name, path)
        except FileExistsError:
            os.utime(path)
        for folder in (path.parent, path.parent.parent, self._root):
            _sync(folder)


async def open_files(folder: Path, cache: Path, bucket: Bucket | None) -> Files:
    if bucket is None:
        return Files(folder)
    if any(folder.glob("*/*/*")):
        raise InvalidError(f"{folder} has files that the bucket lacks: move by backup and restore")
    from pilotage_central.store.bucket import BucketFiles  # slow to import

    files = BucketFiles(cache, bucket)
    try:
        await files.check()
    except OSError as error:
        raise RefusedError(f"cannot write to the bucket {bucket.url}: {error}") from None
    return files


def _is_older(path: Path, time: float) -> bool:
    with suppress(FileNotFoundError):
        return path.stat().st_mtime < time
    return False


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
