"""Reads a job's folder without being led out of it. The job may have planted links anywhere."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from io import BufferedIOBase
from pathlib import Path


class OutsideError(OSError):
    def __init__(self, name: str) -> None:
        super().__init__(0, "it leads out of the job's folder, or is not a plain file", name)


def is_inside(folder: Path, path: str) -> bool:
    return path.startswith(f"{folder}/")


@contextmanager
def open_inside(folder: Path, name: str, writable: bool = False) -> Iterator[BufferedIOBase]:
    # The path is only resolved, never opened, until the kernel has said where it led.
    handle = os.open(folder / name, os.O_PATH)
    try:
        resolved, found = f"/proc/self/fd/{handle}", os.fstat(handle)
        # A hard link to someone else's file is a way out too.
        its_own = stat.S_ISREG(found.st_mode) and found.st_uid == folder.lstat().st_uid
        if not (its_own and is_inside(folder, os.readlink(resolved))):
            raise OutsideError(name)
        with open(resolved, "r+b") if writable else open(resolved, "rb") as file:
            yield file
    finally:
        os.close(handle)


def disk_use(folder: Path) -> int:
    total, todo = 0, [str(folder)]
    while todo:
        with suppress(OSError), os.scandir(todo.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    linked = 1 if stat.S_ISDIR(found.st_mode) else max(1, found.st_nlink)
                    total += found.st_blocks * 512 // linked
                    if stat.S_ISDIR(found.st_mode):
                        todo.append(entry.path)
    return total
