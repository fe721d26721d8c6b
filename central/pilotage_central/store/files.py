"""Sandboxes and outputs on disk, by owner and content hash."""

import asyncio
import hashlib
import os
import tempfile
from collections.abc import AsyncIterable, Iterable, Iterator
from pathlib import Path
from typing import IO

from pilotage_common.api import MAX_SANDBOX_FILE
from pilotage_common.errors import InvalidError
from pilotage_common.units import format_size


class Files:
    """Owners share nothing, so nobody can learn what another has stored."""

    def __init__(self, root: Path) -> None:
        self._root = root

    def path(self, owner: str, digest: str) -> Path:
        return self._root / owner / digest[:2] / digest

    def missing(self, owner: str, digests: Iterable[str]) -> list[str]:
        """Also renews those that are here, so that no sweep takes them before they are used."""
        absent = []
        for digest in digests:
            try:
                os.utime(self.path(owner, digest))
            except FileNotFoundError:
                absent.append(digest)
        return absent

    async def put(self, owner: str, digest: str, chunks: AsyncIterable[bytes]) -> None:
        path = self.path(owner, digest)
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        actual = hashlib.sha256()
        with tempfile.NamedTemporaryFile(dir=path.parent) as partial:
            async for chunk in chunks:
                actual.update(chunk)
                if partial.tell() + len(chunk) > MAX_SANDBOX_FILE:
                    raise InvalidError(f"a file may hold at most {format_size(MAX_SANDBOX_FILE)}")
                partial.write(chunk)
            if actual.hexdigest() != digest:
                raise InvalidError("the file does not match its hash: it changed while being sent")
            await asyncio.to_thread(self._keep, partial, path)

    def put_many(self, owner: str, contents: Iterable[bytes]) -> None:
        """Blocks. For small files, whose syncs cost far less when they follow all the writes."""
        paths = {self.path(owner, hashlib.sha256(each).hexdigest()): each for each in contents}
        folders = {path.parent for path in paths}
        for folder in folders:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        partials: dict[Path, str] = {}
        try:
            for path, content in paths.items():
                descriptor, partials[path] = tempfile.mkstemp(dir=path.parent)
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

    def older_than(self, time: float) -> Iterator[tuple[str, Path]]:
        """Yields owner and path, also of uploads that a crash cut short."""
        for path in self._root.glob("*/*/*"):
            if self.is_older(path, time):
                yield path.parent.parent.name, path

    @staticmethod
    def is_older(path: Path, time: float) -> bool:
        try:
            return path.stat().st_mtime < time
        except FileNotFoundError:
            return False

    def _keep(self, partial: IO[bytes], path: Path) -> None:
        partial.flush()
        os.fsync(partial.fileno())
        try:
            os.link(partial.name, path)
        except FileExistsError:
            os.utime(path)
        for folder in (path.parent, path.parent.parent, self._root):
            _sync(folder)


def _sync(path: Path | str) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
