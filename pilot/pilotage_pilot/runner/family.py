"""A process's descendants, from procfs."""

import os
from contextlib import suppress


def read_proc(path: str) -> bytes:
    """Returns nothing for a process that has gone. Much cheaper than `open`."""
    try:
        descriptor = os.open(path, os.O_RDONLY)
    except OSError:
        return b""
    try:
        data = chunk = os.read(descriptor, 8192)
        while len(chunk) > 4000:  # procfs hands out about a page at a time
            data += (chunk := os.read(descriptor, 8192))
        return data
    except OSError:
        return b""
    finally:
        os.close(descriptor)


def threads(pid: int) -> list[int]:
    try:
        return list(map(int, os.listdir(f"/proc/{pid}/task")))
    except OSError:
        return []


def children(pid: int, of_threads: list[int] | None = None) -> list[int]:
    lists = (read_proc(f"/proc/{pid}/task/{tid}/children") for tid in of_threads or threads(pid))
    return [int(child) for each in lists for child in each.split()]


def descendants(pid: int) -> list[int]:
    found = children(pid)
    for parent in found:
        found += children(parent)
    return found


def signal_each(pids: list[int], number: int) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)
