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
        # Where the pilot can read more than the job, a hard link is a way out too.
        its_own = stat.S_ISREG(found.st_mode) and folder.lstat().st_uid in (
            found.st_uid,
            os.geteuid(),
        )
        if not (its_own and is_inside(folder, os.readlink(resolved))):
            raise OutsideError(name)
        with open(resolved, "r+b") if writable else open(resolved, "rb") as file:
            yield file
    finally:
        os.close(handle)


def _entries(folder: Path) -> Iterator[tuple[str, os.stat_result]]:
    """Yields a folder before it is read. Follows no link, and needs no recursion."""
    todo = [str(folder)]
    while todo:
        with suppress(OSError), os.scandir(todo.pop()) as entries:
            for entry in entries:
                with suppress(OSError):
                    found = entry.stat(follow_symlinks=False)
                    yield entry.path, found
                    if stat.S_ISDIR(found.st_mode):
                        todo.append(entry.path)


def disk_use(folder: Path) -> int:
    return sum(
        found.st_blocks * 512 // (1 if stat.S_ISDIR(found.st_mode) else max(1, found.st_nlink))
        for _, found in _entries(folder)
    )


def make_readable(folder: Path, former: Path) -> None:
    """Undoes what hides an ended job's own files: their modes, and links to its `former` path."""
    for path, found in _entries(folder):
        needed = stat.S_IRWXU if stat.S_ISDIR(found.st_mode) else stat.S_IRUSR
        with suppress(OSError):
            if not stat.S_ISLNK(found.st_mode):
                if os.geteuid() and found.st_mode & needed != needed:
                    os.chmod(path, found.st_mode | needed)
            elif (target := Path(os.readlink(path))).is_relative_to(former):
                os.unlink(path)
                os.symlink(folder / target.relative_to(former), path)
