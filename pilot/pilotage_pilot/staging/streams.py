"""A job's stdout and stderr: plain files, of which only the head and the tail are kept."""

import os
from contextlib import suppress
from pathlib import Path

from pilotage_common.api import LOG_CHUNK
from pilotage_common.units import format_size
from pilotage_pilot.runner.linux import punch_hole
from pilotage_pilot.staging.folders import open_inside


def _notice(left_out: int) -> bytes:
    return f"\n[pilotage: {format_size(left_out)} of output left out here]\n".encode()


def trim(folder: Path, name: str, cap: int) -> None:
    """Frees the disk under the middle of a growing stream. The writer notices nothing."""
    with suppress(OSError):
        if os.lstat(folder / name).st_size > cap:
            with open_inside(folder, name, writable=True) as file:
                punch_hole(file.fileno(), cap // 2, file.seek(0, os.SEEK_END) - cap)


def peek(folder: Path, name: str, cap: int, offset: int) -> tuple[bytes, int]:
    """Returns what follows `offset`, and the offset after that."""
    with suppress(OSError), open_inside(folder, name) as file:
        head, tail = cap // 2, file.seek(0, os.SEEK_END) - cap // 2
        if head <= offset < tail:
            return _notice(tail - offset), tail
        file.seek(offset)
        data = file.read(min(LOG_CHUNK, head - offset) if offset < head else LOG_CHUNK)
        return data, offset + len(data)
    return b"", offset


def cap_stream(folder: Path, name: str, cap: int) -> tuple[int, int]:
    """Cuts a finished stream down. Returns its head's length, and how much shorter it now is."""
    size, half = os.stat(folder / name).st_size, cap // 2
    if size <= cap:
        return 0, 0
    with open_inside(folder, name, writable=True) as file:
        file.seek(size - half)
        tail = file.read(half)
        file.seek(half)
        file.write(_notice(size - 2 * half) + tail)
        return half, size - file.truncate()
