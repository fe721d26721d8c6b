"""The system calls that Python does not wrap. Numbers are those of the kernel's headers."""

import ctypes
import os
import signal
from contextlib import suppress

CLONE_NEWNS, CLONE_NEWUSER, CLONE_NEWPID = 0x20000, 0x10000000, 0x20000000
MS_RDONLY, MS_NOSUID, MS_NODEV, MS_NOEXEC, MS_REMOUNT = 1, 2, 4, 8, 32
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000

_PR_SET_DUMPABLE, _PR_SET_NAME, _PR_SET_CHILD_SUBREAPER = 4, 15, 36
_PROCESS_MRELEASE = 448  # the same on every architecture
_PUNCH_HOLE_KEEP_SIZE = 3

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mount.argtypes = [*[ctypes.c_char_p] * 3, ctypes.c_ulong, ctypes.c_char_p]
_libc.fallocate.argtypes = [ctypes.c_int, ctypes.c_int, ctypes.c_int64, ctypes.c_int64]


def _checked(result: int, call: str) -> int:
    if result < 0:
        code = ctypes.get_errno()
        raise OSError(code, f"{call}: {os.strerror(code)}")
    return result


def unshare(flags: int) -> None:
    _checked(_libc.unshare(flags), "unshare")


def mount(source: str, target: str, kind: str = "", flags: int = 0, options: str = "") -> None:
    paths = map(os.fsencode, (source, target, kind))
    _checked(_libc.mount(*paths, flags, options.encode()), f"mount on {target}")


def _prctl(option: int, value: int | bytes) -> None:
    argument = value if isinstance(value, bytes) else ctypes.c_ulong(value)
    _checked(_libc.prctl(option, argument, *[ctypes.c_ulong(0)] * 3), "prctl")


def adopt_orphans() -> None:
    _prctl(_PR_SET_CHILD_SUBREAPER, 1)


def forbid_tracing() -> None:
    _prctl(_PR_SET_DUMPABLE, 0)


def set_name(name: bytes) -> None:
    _prctl(_PR_SET_NAME, name)


def child_signals() -> int:
    """Returns a descriptor that is readable once a child has ended. Read it to reset it."""
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGCHLD])
    mask = ctypes.create_string_buffer(128)
    _libc.sigaddset(mask, signal.SIGCHLD)
    return _checked(_libc.signalfd(-1, mask, os.O_CLOEXEC | os.O_NONBLOCK), "signalfd")


def release_memory(pid: int) -> None:
    """Frees a killed process's memory now. At idle priority it might wait long to do so itself."""
    with suppress(OSError):
        descriptor = os.pidfd_open(pid)
        _libc.syscall(_PROCESS_MRELEASE, descriptor, 0)
        os.close(descriptor)


def punch_hole(descriptor: int, start: int, length: int) -> None:
    _checked(_libc.fallocate(descriptor, _PUNCH_HOLE_KEEP_SIZE, start, length), "fallocate")
