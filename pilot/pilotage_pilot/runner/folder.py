"""A runner's job folders and their output streams.

Making and deleting a folder costs a third as much as starting a process. So a folder that its
job left as it was found is renamed for the next job of the same submission.
"""

import os
import stat
from contextlib import suppress

from pilotage_pilot.runner.protocol import Launch

_INLINE_STREAM = 8192
_RESTORED_END = 16 * 2**20
_FOLDER_MODE, _STREAM_MODE = 0o700, 0o600
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | os.O_NOFOLLOW


class Folders:
    def __init__(self, root: str) -> None:
        self._root = os.open(root, os.O_RDONLY | os.O_DIRECTORY)
        self._spare: Launch | None = None  # the job that left it

    def enter(self, launch: Launch) -> tuple[int, int]:
        """Changes into the job's folder, and opens its stdout and stderr."""
        os.fchdir(self._root)
        spare, self._spare = self._spare, None
        if spare and not launch.staged and _kind(spare) == _kind(launch):
            os.rename(spare.folder, launch.folder)
        else:
            if spare:
                _delete(spare)
            if not launch.staged:
                os.mkdir(launch.folder, _FOLDER_MODE)
        os.chdir(launch.folder)
        stdout = _open_stream(launch.stdout)
        return stdout, _open_stream(launch.stderr)

    def leave(self, launch: Launch) -> tuple[list[bytes] | None, bool]:
        """Returns the streams, if they are small and all there is, and whether all else is tidy."""
        try:
            tidy = os.listdir(self._root) == [launch.folder]
            if launch.collected or not tidy or set(os.listdir()) != {launch.stdout, launch.stderr}:
                return None, tidy
            found = {name: os.lstat(name) for name in (launch.stdout, launch.stderr)}
            if stat.S_IMODE(os.stat(".").st_mode) != _FOLDER_MODE or not all(
                each.st_mode == stat.S_IFREG | _STREAM_MODE and each.st_size <= _INLINE_STREAM
                for each in found.values()
            ):
                return None, tidy
            streams = [_take(name) if each.st_size else b"" for name, each in found.items()]
        except OSError:
            return None, False
        self._spare = launch
        return streams, tidy


def restore_stream(name: str, descriptor: int) -> None:
    """Puts back a stream that the job has removed. Of a huge one only the ends will be kept."""
    with suppress(OSError):
        if os.path.lexists(name):
            return
        with open(f"/proc/self/fd/{descriptor}", "rb") as source, open(name, "xb") as target:
            target.write(source.read(_RESTORED_END))
            tail = max(source.tell(), source.seek(0, os.SEEK_END) - _RESTORED_END)
            target.seek(source.seek(tail))
            target.write(source.read(_RESTORED_END))


def _kind(launch: Launch) -> tuple[int, str, str]:
    return launch.workload, launch.stdout, launch.stderr


def _open_stream(name: str) -> int:
    if "/" in name:
        os.makedirs(os.path.dirname(name), exist_ok=True)
    return os.open(name, _APPEND, _STREAM_MODE)


def _take(name: str) -> bytes:
    descriptor = os.open(name, os.O_RDONLY)
    content = os.read(descriptor, _INLINE_STREAM)
    os.close(descriptor)
    os.unlink(name)  # emptying it instead would make ext4 write it to disk on the next close
    return content


def _delete(spare: Launch) -> None:
    for name in (spare.stdout, spare.stderr):
        with suppress(FileNotFoundError):
            os.unlink(f"{spare.folder}/{name}")
    os.rmdir(spare.folder)
