"""Measures and steers a job's processes through procfs, from outside its namespace."""

import os
import threading
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from pilotage_pilot.node.small_files import read_text
from pilotage_pilot.runner.family import children, descendants, read_proc, threads

_TICK = os.sysconf("SC_CLK_TCK")
# Positions in /proc/PID/stat, counted from the state.
_STATE, _SESSION, _FLAGS, _THREADS, _SIZE, _STACK, _POLICY = 0, 3, 6, 17, 20, 25, 38
_OWN_TIME, _REAPED_TIME = slice(11, 13), slice(13, 15)
_FORKED_NOT_EXECED = 0x40


class Tree(NamedTuple):
    pids: list[int]  # one for each address space
    threads: list[int]
    resident: int  # leaves out page cache, but counts a shared page in full for each process
    mapped_files: int  # of the process that maps the most
    cpu_seconds: float  # with all that the runner has ever reaped
    runnable: int
    other_session: bool
    normal_priority: bool


def _stat(path: str) -> list[bytes]:
    return read_proc(path).rpartition(b") ")[2].split()


def read_tree(runner: int) -> Tree:
    own = _stat(f"/proc/{runner}/stat")
    ticks, runnable, other_session, normal = sum(map(int, own[_REAPED_TIME])), 0, False, False
    pids, all_threads = [], []
    todo = [(pid, own) for pid in children(runner, [runner])] if own else []
    for pid, parent in todo:
        if not (stat := _stat(f"/proc/{pid}/stat")):
            continue
        ticks += sum(map(int, stat[_OWN_TIME] + stat[_REAPED_TIME]))
        other_session |= stat[_SESSION] != own[_SESSION]
        # A child that has yet to exec may also have yet to lower its priority.
        execed = not int(stat[_FLAGS]) & _FORKED_NOT_EXECED
        normal |= execed and int(stat[_POLICY]) != os.SCHED_IDLE
        tids, states = [pid], [stat[:1]]
        if stat[_THREADS] != b"1":
            tids = threads(pid)
            states = [_stat(f"/proc/{pid}/task/{tid}/stat")[:1] for tid in tids]
        all_threads += tids
        runnable += states.count([b"R"])
        if execed or not _borrows_memory(stat, parent):
            pids.append(pid)
        todo += [(child, stat) for child in children(pid, tids)]
    statuses = [read_proc(f"/proc/{pid}/status") for pid in pids]
    resident = sum(map(_resident, statuses))
    mapped = max((kilobyte_fields(each, b"RssFile") or 0 for each in statuses), default=0)
    return Tree(pids, all_threads, resident, mapped, ticks / _TICK, runnable, other_session, normal)


def _borrows_memory(child: list[bytes], parent: list[bytes]) -> bool:
    """Between vfork and exec, the parent sleeps and the child shows the parent's memory."""
    return parent[_STATE] == b"D" and all(child[n] == parent[n] for n in (_SIZE, _STACK))


def kilobyte_fields(text: bytes, *names: bytes) -> int | None:
    """Sums lines like "Name:  12 kB", in bytes. None: the first name is absent."""
    starts = [text.find(b"\n" + name + b":") for name in names]
    if starts[0] < 0:
        return None
    return 1024 * sum(int(text[at : at + 48].split()[1]) for at in starts if at >= 0)


def _resident(status: bytes) -> int:
    return kilobyte_fields(status, b"RssAnon", b"RssShmem", b"VmSwap") or 0


def proportional_memory(pid: int) -> int:
    """Counts a shared page once over all who share it, at the cost of a walk over every page."""
    rollup = read_proc(f"/proc/{pid}/smaps_rollup")
    share = kilobyte_fields(rollup, b"Pss_Anon", b"Pss_Shmem", b"SwapPss")
    return _resident(read_proc(f"/proc/{pid}/status")) if share is None else share


def machine_memory() -> tuple[int, int]:
    """Returns what is in use and cannot be reclaimed, and what is available."""
    text = read_proc("/proc/meminfo")
    used = kilobyte_fields(text, b"AnonPages", b"Shmem") or 0
    return used, kilobyte_fields(text, b"MemAvailable", b"SwapFree") or 0


def deleted_files_size(runner: int, device: int) -> int:
    """Temporary files often have no name, and so no walk finds them."""
    sizes = {}
    for pid in descendants(runner):
        with suppress(OSError), os.scandir(f"/proc/{pid}/fd") as descriptors:
            for descriptor in descriptors:
                with suppress(OSError):
                    found = descriptor.stat()
                    if found.st_nlink == 0 and found.st_dev == device:
                        sizes[found.st_ino] = found.st_blocks * 512
    return sum(sizes.values())


def has_left(tids: list[int], cpus: tuple[int, ...]) -> bool:
    with suppress(OSError):
        return any(not os.sched_getaffinity(tid).issubset(cpus) for tid in tids)
    return False


def _all_threads(runner: int) -> Iterator[int]:
    # Twice, for those that were forked during the first pass.
    return (tid for _ in range(2) for pid in descendants(runner) for tid in threads(pid))


def pin(runner: int, cpus: tuple[int, ...]) -> None:
    for tid in _all_threads(runner):
        with suppress(OSError):
            os.sched_setaffinity(tid, cpus)


def restore_priority(runner: int) -> None:
    for tid in _all_threads(runner):
        with suppress(OSError):
            os.sched_setscheduler(tid, os.SCHED_OTHER, os.sched_param(0))


def can_restore_priority() -> bool:
    """Tries it on a thread that nobody will miss."""
    restored = threading.Event()

    def attempt() -> None:
        with suppress(OSError):
            for policy in (os.SCHED_IDLE, os.SCHED_OTHER):
                os.sched_setscheduler(0, policy, os.sched_param(0))
            restored.set()

    thread = threading.Thread(target=attempt)
    thread.start()
    thread.join()
    return restored.is_set()


def sessions_share_cpu() -> bool:
    """With autogroups, each session gets an equal share, whatever the priorities within it."""
    groups = (line.split(":", 2) for line in read_text("/proc/self/cgroup").splitlines())
    in_cpu_group = any("cpu" in names.split(",") and path != "/" for _, names, path in groups)
    return read_text("/proc/sys/kernel/sched_autogroup_enabled") == "1" and not in_cpu_group
