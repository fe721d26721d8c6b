"""Counts every program that a job runs, however briefly, with its CPU time and lifetime.

CPU time is the sum of the spans between context switches, since the kernel's own per-task totals
do not arrive reliably. It leaves out the last part of each exit. Names are the kernel's: the
first 15 bytes of the file's name. Nothing is seen on CPUs other than those given, nor after the
exec of a set-user-ID or unreadable program.

A runner can import nothing once it has started, so every import is light and at the top.
"""

import os
import struct
from collections import defaultdict
from collections.abc import Sequence

from pilotage_pilot.runner.perf import (
    COMM,
    COMM_EXEC,
    EXIT,
    FORK,
    LOST,
    SWITCH,
    SWITCH_OUT,
    Recorder,
    Ring,
)
from pilotage_pilot.runner.tally import Tally

_MIN_SWEEP = 4096
_LOW_HALF = 0xFFFF_FFFF
_SWITCH_IN_HEADER = 24 << 48 | SWITCH
_TASK_IDS = struct.Struct("=8xIII")  # pid, the parent's pid, tid

# A fork, exec or exit: its time in nanoseconds, its type, and the whole record.
_Change = tuple[int, int, bytes]


class Census:
    """Make one before spawning the payload. Raises OSError where the kernel refuses."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self._recorder = Recorder(cpus)
        self._tally = Tally()
        self._readers = [_Reader(ring, self._tally.cpu_time) for ring in self._recorder.rings]
        self._early: list[_Change] = []
        self._sweep_at = _MIN_SWEEP
        # Each becomes readable when its ring is a quarter full: call `drain` then.
        self.descriptors = tuple(ring.descriptor for ring in self._recorder.rings)

    def drain(self) -> None:
        # An exit can go unseen, so the dead are looked for whenever the table has doubled.
        sweep = len(self._tally) >= self._sweep_at
        dead = [pid for pid in self._tally.pids() if not _exists(pid)] if sweep else []
        # Rings are read one after another, so one pass can find an effect and miss its cause.
        # A second finds every cause of what the first found. Anything newer has to wait.
        changes = self._early + self._read()
        horizon = max(changes)[0] if changes else 0
        changes += self._read()
        self._early = [change for change in changes if change[0] > horizon]
        for time, kind, record in sorted(changes):
            if time <= horizon:
                self._apply(time, kind, record)
        if sweep:
            for pid in dead:
                self._tally.retire(pid)
            self._sweep_at = max(_MIN_SWEEP, 2 * len(self._tally))

    def finish(self) -> dict[str, object]:
        """Call it once, after every process is reaped. It closes the descriptors."""
        try:
            self.drain()
            lost = sum(reader.total_lost() for reader in self._readers)
        finally:
            self._readers.clear()
            self._recorder.close()
        return {"programs": self._tally.programs(), "lost_records": lost}

    def _read(self) -> list[_Change]:
        return [change for reader in self._readers for change in reader.read()]

    def _apply(self, time: int, kind: int, record: bytes) -> None:
        pid, parent, thread = _TASK_IDS.unpack_from(record)
        if kind == FORK:
            self._tally.forked(time, pid, thread, parent)
        elif kind == EXIT:
            self._tally.exited(time, pid, thread)
        else:
            name = record[16:-16].partition(b"\0")[0]
            self._tally.executed(time, pid, name.decode(errors="replace"))


class _Reader:
    """Follows one CPU. It adds up the context switches at once, so that none is ever stored."""

    def __init__(self, ring: Ring, cpu_time: defaultdict[int, int]) -> None:
        self._ring = ring
        self._cpu_time = cpu_time
        self._running_since = 0  # 0: none of the job's threads is known to be on this CPU
        self._lost = 0

    def read(self) -> list[_Change]:
        data = self._ring.read()
        words = memoryview(data).cast("Q")
        cpu_time, since = self._cpu_time, self._running_since
        changes = []
        end, length = 0, len(words)
        while end < length:
            start, header = end, words[end]
            if header == _SWITCH_IN_HEADER:
                since = words[start + 2]
                end += 3
                continue
            end += header >> 51
            kind, time = header & _LOW_HALF, words[end - 1]
            if kind == LOST:
                self._lost += words[start + 2]
                since = 0
                continue
            # Any other record is made by the thread that has been running.
            if since:
                cpu_time[words[end - 2] & _LOW_HALF] += time - since
            if kind == SWITCH:
                since = 0 if header >> 32 & SWITCH_OUT else time
                continue
            since = 0 if kind == EXIT else time
            if kind in (FORK, EXIT) or (kind == COMM and header >> 32 & COMM_EXEC):
                changes.append((time, kind, data[8 * start : 8 * end]))
        self._running_since = since
        return changes

    def total_lost(self) -> int:
        return self._ring.total_lost(self._lost)


def _exists(pid: int) -> bool:
    try:
        os.getpgid(pid)
    except (ProcessLookupError, OverflowError):
        return False
    except PermissionError:
        pass
    return True
