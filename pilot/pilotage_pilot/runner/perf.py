"""Has the kernel record the forks, execs, exits and context switches of our descendants.

This needs `kernel.perf_event_paranoid` at 2 or less. Layouts and numbers are those of
<linux/perf_event.h>, on little-endian 64-bit machines. A runner can import nothing once it has
started, so this module imports only light parts of the standard library, at the top.
"""

import ctypes
import errno
import mmap
import os
import struct
import time
from collections.abc import Sequence

# Record types, and flags in the `misc` field of a record's header.
LOST, COMM, EXIT, FORK, SWITCH = 2, 3, 4, 7, 14
COMM_EXEC = SWITCH_OUT = 1 << 13

_SYSCALL = {"x86_64": 298, "aarch64": 241, "riscv64": 241, "ppc64le": 319}
_SOFTWARE, _DUMMY = 1, 9  # an event that counts nothing, and only carries records
_TASK_CLOCK = 1
_SAMPLE_TID, _SAMPLE_TIME = 1 << 1, 1 << 2
_FORMAT_LOST = 1 << 4
_FD_CLOEXEC = 1 << 3

_DISABLED, _INHERIT, _EXCLUDE_KERNEL, _EXCLUDE_HV = 1 << 0, 1 << 1, 1 << 5, 1 << 6
_COMM, _ENABLE_ON_EXEC, _TASK, _WATERMARK = 1 << 9, 1 << 12, 1 << 13, 1 << 14
_SAMPLE_ID_ALL, _USE_CLOCKID, _CONTEXT_SWITCH = 1 << 18, 1 << 25, 1 << 26
_DORMANT = _DISABLED | _EXCLUDE_KERNEL | _EXCLUDE_HV
_RECORDS = _COMM | _TASK | _CONTEXT_SWITCH | _SAMPLE_ID_ALL | _USE_CLOCKID | _WATERMARK
_RECORDING = _DORMANT | _INHERIT | _ENABLE_ON_EXEC | _RECORDS

# type, size, config, sample_type, read_format, flags, wakeup_watermark, clockid
_ATTRIBUTES = struct.Struct("=IIQ8xQQQI40xi")
_HEAD_OFFSET, _TAIL_OFFSET = 1024, 1032
_RING_SIZE = 256 * 1024
_LONGEST_WRITE = 88  # a LOST record, and the record that it comes with

_libc = ctypes.CDLL(None, use_errno=True)
_libc.syscall.restype = ctypes.c_long
_libc.syscall.argtypes = [ctypes.c_long, ctypes.c_char_p, *[ctypes.c_long] * 4]
# Not the mmap module, which would hold a second descriptor for each CPU.
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long]
_libc.munmap.argtypes = [ctypes.c_void_p, ctypes.c_size_t]


class Ring:
    """The records made on one CPU, in order. Each ends with its maker's pid, tid and the time."""

    def __init__(self, cpu: int, size: int) -> None:
        self._size = size
        self._was_full = False
        try:
            self.descriptor = _open_event(cpu, _RECORDING, _FORMAT_LOST, watermark=size // 4)
        except OSError as error:
            if error.errno != errno.EINVAL:
                raise
            self.descriptor = _open_event(cpu, _RECORDING, watermark=size // 4)  # before Linux 6.0
        access = mmap.PROT_READ | mmap.PROT_WRITE
        self._address = _libc.mmap(
            None, mmap.PAGESIZE + size, access, mmap.MAP_SHARED, self.descriptor, 0
        )
        if self._address == -1:
            os.close(self.descriptor)
            raise _last_error("mmap of a perf ring")
        self._head = ctypes.c_uint64.from_address(self._address + _HEAD_OFFSET)
        self._tail = ctypes.c_uint64.from_address(self._address + _TAIL_OFFSET)

    def read(self) -> bytes:
        """Returns the whole records that have come since the last call, and frees their room."""
        head, tail = self._head.value, self._tail.value
        if head == tail:
            return b""
        length, start = head - tail, tail % self._size
        before_wrap = min(length, self._size - start)
        data = self._address + mmap.PAGESIZE
        copy = bytearray(length)
        target = ctypes.addressof(ctypes.c_char.from_buffer(copy))
        # Python has no memory barrier. The lock operations around each foreign call stand in for
        # the two that the kernel asks for: after reading the head, and before writing the tail.
        ctypes.memmove(target, data + start, before_wrap)
        ctypes.memmove(target + before_wrap, data, length - before_wrap)
        self._tail.value = head
        self._was_full = self._size - length <= _LONGEST_WRITE
        return bytes(copy)

    def total_lost(self, reported: int) -> int:
        """Adds to the sum of the LOST records the last loss, which no later record has reported.

        Older kernels do not give its size, so there it counts as one.
        """
        counters = memoryview(os.read(self.descriptor, 16)).cast("Q")
        return max(reported, counters[1]) if len(counters) > 1 else reported + self._was_full

    def close(self) -> None:
        _libc.munmap(self._address, mmap.PAGESIZE + self._size)
        os.close(self.descriptor)


class Recorder:
    """One ring a CPU, fed by each later child from its exec on, and by all its descendants."""

    def __init__(self, cpus: Sequence[int]) -> None:
        self.rings: list[Ring] = []
        # Where a child inherits every event, the kernel may swap the child's copies with ours at a
        # context switch. Its exec then uses up our enable-on-exec, and later children go unseen.
        # One event that is not inherited prevents the swap.
        self._anchor = _open_event(-1, _DORMANT)
        try:
            self._open_rings(sorted(set(cpus)))
        except OSError:
            self.close()
            raise

    def close(self) -> None:
        self._close_rings()
        os.close(self._anchor)

    def _open_rings(self, cpus: list[int]) -> None:
        """Rings count as locked memory, so they shrink until the user's allowance holds them."""
        size = max(_RING_SIZE, mmap.PAGESIZE)
        while len(self.rings) < len(cpus):
            try:
                self.rings.append(Ring(cpus[len(self.rings)], size))
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOMEM) or size == mmap.PAGESIZE:
                    raise
                self._close_rings()
                size //= 2

    def _close_rings(self) -> None:
        while self.rings:
            self.rings.pop().close()


class TreeClock:
    """The CPU time of every later descendant, also of those that nobody waits for."""

    def __init__(self) -> None:
        flags = _INHERIT | _EXCLUDE_KERNEL | _EXCLUDE_HV  # a clock runs in the kernel all the same
        self._descriptor = _open_event(-1, flags, event=_TASK_CLOCK)
        self._reading = 0.0
        self.lap()

    def lap(self) -> float:
        """Returns the seconds since the last call, less the caller's own."""
        counted = int.from_bytes(os.read(self._descriptor, 8), "little") / 1e9
        before, self._reading = self._reading, counted - time.process_time()
        return self._reading - before


def _open_event(
    cpu: int, flags: int, read_format: int = 0, watermark: int = 0, event: int = _DUMMY
) -> int:
    machine = os.uname().machine
    if machine not in _SYSCALL or ctypes.sizeof(ctypes.c_long) != 8:
        raise OSError(errno.ENOSYS, f"perf_event_open is not supported on {machine}")
    attributes = _ATTRIBUTES.pack(
        _SOFTWARE,
        _ATTRIBUTES.size,
        event,
        _SAMPLE_TID | _SAMPLE_TIME,
        read_format,
        flags,
        watermark,
        time.CLOCK_MONOTONIC,  # the default clock may differ between CPUs
    )
    this_process, no_group = 0, -1
    descriptor: int = _libc.syscall(
        _SYSCALL[machine], attributes, this_process, cpu, no_group, _FD_CLOEXEC
    )
    if descriptor < 0:
        raise _last_error("perf_event_open")
    return descriptor


def _last_error(call: str) -> OSError:
    code = ctypes.get_errno()
    return OSError(code, f"{call}: {os.strerror(code)}")
