"""Puts a job's inputs in its folder. A file that many jobs share is fetched once."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, TypeVar
from weakref import WeakValueDictionary
from zipfile import ZipFile

_T = TypeVar("_T")

Download = Callable[[Path], Awaitable[None]]


class Input(NamedTuple):
    name: str
    executable: bool
    content: bytes  # if there is nothing to get
    # It starts with the owner: knowing a digest must not be a way to read another owner's file.
    key: str = ""
    get: Download | None = None
    member: str = ""  # what `get` brings is a zip archive, and this is the file in it


async def in_thread(work: Callable[[], _T]) -> _T:
    """A thread cannot be cancelled, so this waits for it before its folder can be removed."""
    working = asyncio.ensure_future(asyncio.to_thread(work))
    try:
        return await asyncio.shield(working)
    finally:
        await asyncio.wait([working])


async def side_by_side(transfers: Iterable[Awaitable[object]], width: int = 8) -> None:
    """The first failure ends the others, and is raised as it is."""
    remaining = iter(transfers)

    async def work() -> None:
        for transfer in remaining:
            await transfer

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(width):
                group.create_task(work())
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None


class InputCache:
    def __init__(self, folder: Path, capacity: int) -> None:
        self._folder, self._capacity = folder, capacity
        self._sizes: dict[str, int] = {}  # least recently used first
        self._total = 0
        self._users: Counter[str] = Counter()
        self._locks: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        folder.mkdir(0o700)

    async def stage(
        self, inputs: Sequence[Input], target: Path, user: tuple[int, int] | None
    ) -> None:
        wanted = {each.key: each.get for each in inputs if each.get}
        self._users.update(wanted.keys())
        try:
            await side_by_side(self._fetch(key, get) for key, get in wanted.items())
            await in_thread(partial(self._copy, inputs, self._take_oversized(inputs), target, user))
        finally:
            self._users -= Counter(wanted.keys())
            self._shrink()

    async def _fetch(self, key: str, get: Download) -> None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._sizes:
                path = self._folder / key
                try:
                    await get(path)
                except BaseException:
                    path.unlink(missing_ok=True)
                    raise
                self._sizes[key] = path.stat().st_size
                self._total += self._sizes[key]
            self._sizes[key] = self._sizes.pop(key)

    def _take_oversized(self, inputs: Sequence[Input]) -> dict[str, Path]:
        """A file that the cache could not keep, and that nothing else wants, is moved whole."""
        uses, taken = Counter(each.key for each in inputs), {}
        for key in (each.key for each in inputs if each.get and not each.member):
            if self._sizes[key] > self._capacity and uses[key] == self._users[key] == 1:
                self._total -= self._sizes.pop(key)
                taken[key] = (self._folder / key).rename(self._folder / os.urandom(8).hex())
        return taken

    def _shrink(self) -> None:
        for key in list(self._sizes) if self._total > self._capacity else ():
            if self._total > self._capacity and not self._users[key]:
                self._total -= self._sizes.pop(key)
                (self._folder / key).unlink()

    def _copy(
        self,
        inputs: Sequence[Input],
        taken: dict[str, Path],
        target: Path,
        user: tuple[int, int] | None,
    ) -> None:
        try:
            target.mkdir(0o700)
            for file in inputs:
                self._place(file, taken.get(file.key), target / file.name)
        finally:
            for path in taken.values():
                path.unlink(missing_ok=True)
        if user:
            for parent, _, names in os.walk(target):
                for name in (".", *names):
                    os.chown(f"{parent}/{name}", *user)

    def _place(self, file: Input, taken: Path | None, path: Path) -> None:
        is_folder = file.name.endswith("/")
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if is_folder:
            return
        if taken:
            taken.rename(path)
        elif file.member:
            with ZipFile(self._folder / file.key) as archive, path.open("wb") as copy:
                shutil.copyfileobj(archive.open(file.member), copy)
        elif file.get:
            shutil.copyfile(self._folder / file.key, path)
        else:
            path.write_bytes(file.content)
        path.chmod(0o755 if file.executable else 0o644)
