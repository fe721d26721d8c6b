"""Puts a job's inputs in its folder. A file that many jobs share is fetched once."""

import asyncio
import os
import shutil
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable
from pathlib import Path
from weakref import WeakValueDictionary

from pilotage_common.spec import InputFile, JobSpec
from pilotage_pilot.launching import commands

Download = Callable[[str, Path], Awaitable[None]]  # a digest, and where to put its content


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
        self, spec: JobSpec, owner: str, target: Path, user: tuple[int, int] | None, get: Download
    ) -> None:
        # Knowing a digest must not be a way to read another owner's file.
        wanted = {f"{owner}-{file.digest}": file.digest for file in spec.inputs if file.digest}
        self._users.update(wanted.keys())
        try:
            await side_by_side(self._fetch(key, digest, get) for key, digest in wanted.items())
            copying = asyncio.ensure_future(
                asyncio.to_thread(self._copy, spec, owner, target, user)
            )
            try:
                await asyncio.shield(copying)
            finally:  # a thread cannot be cancelled, and its folder is about to be removed
                await asyncio.wait([copying])
        finally:
            self._users -= Counter(wanted.keys())
            self._shrink()

    async def _fetch(self, key: str, digest: str, get: Download) -> None:
        async with self._locks.setdefault(key, asyncio.Lock()):
            if key not in self._sizes:
                path = self._folder / key
                try:
                    await get(digest, path)
                except BaseException:
                    path.unlink(missing_ok=True)
                    raise
                self._sizes[key] = path.stat().st_size
                self._total += self._sizes[key]
            self._sizes[key] = self._sizes.pop(key)

    def _shrink(self) -> None:
        for key in list(self._sizes) if self._total > self._capacity else ():
            if self._total > self._capacity and not self._users[key]:
                self._total -= self._sizes.pop(key)
                (self._folder / key).unlink()

    def _copy(self, spec: JobSpec, owner: str, target: Path, user: tuple[int, int] | None) -> None:
        programs = {os.path.normpath(command.executable) for _, command in commands(spec)}
        target.mkdir(0o700)
        for file in spec.inputs:
            self._place(file, owner, target / file.name, file.executable or file.name in programs)
        if user:
            for parent, _, names in os.walk(target):
                for name in (".", *names):
                    os.chown(f"{parent}/{name}", *user)

    def _place(self, file: InputFile, owner: str, path: Path, executable: bool) -> None:
        is_folder = file.name.endswith("/")
        (path if is_folder else path.parent).mkdir(parents=True, exist_ok=True)
        if is_folder:
            return
        if file.digest:
            shutil.copyfile(self._folder / f"{owner}-{file.digest}", path)
        else:
            path.write_bytes(file.text.encode())
        path.chmod(0o755 if executable else 0o644)
