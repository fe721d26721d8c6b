"""A runner's namespaces, its view of the files, and its user."""

import os
from contextlib import suppress

from pilotage_pilot.runner import linux
from pilotage_pilot.runner.protocol import Setup

_SEALED = linux.MS_NOSUID | linux.MS_NODEV | linux.MS_NOEXEC


def enter_namespaces() -> None:
    """The caller's next child is PID 1. Root needs no user namespace, and is better without."""
    uid, gid = os.geteuid(), os.getegid()
    linux.unshare(linux.CLONE_NEWNS | linux.CLONE_NEWPID | (linux.CLONE_NEWUSER if uid else 0))
    maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
    for name, text in maps.items() if uid else ():
        with open(f"/proc/self/{name}", "wb") as file:
            file.write(text.encode())


def arrange_mounts(setup: Setup) -> None:
    # As a slave it still receives the host's later mounts, such as those under /cvmfs.
    linux.mount("", "/", flags=linux.MS_REC | linux.MS_SLAVE)
    linux.mount("proc", "/proc", "proc", _SEALED)
    folder = os.open(setup.folder, os.O_PATH)
    for path in setup.read_only:
        linux.mount(path, path, flags=linux.MS_BIND | linux.MS_REC)
        _make_read_only(path)
    for path in setup.hidden:
        if os.path.isdir(path):
            linux.mount("tmpfs", path, "tmpfs", _SEALED, "mode=755,size=64k")
        else:
            with suppress(FileNotFoundError):
                linux.mount("/dev/null", path, flags=linux.MS_BIND)
    mask = os.umask(0o022)
    os.makedirs(setup.cover, exist_ok=True)  # a hidden folder may have taken it
    linux.mount("tmpfs", setup.cover, "tmpfs", _SEALED, "mode=755,size=64k")
    os.makedirs(setup.folder)
    os.umask(mask)
    linux.mount(f"/proc/self/fd/{folder}", setup.folder, flags=linux.MS_BIND)
    os.close(folder)
    _make_read_only(setup.cover)


def _make_read_only(path: str) -> None:
    # A user namespace may not clear the flags that the mount came with.
    kept = os.statvfs(path).f_flag & _SEALED
    linux.mount("", path, flags=linux.MS_REMOUNT | linux.MS_BIND | linux.MS_RDONLY | kept)


def become(uid: int, gid: int) -> None:
    """Keeps root as the saved user, which exec drops, so a job has no power over its runner."""
    os.setgroups([])
    os.setresgid(gid, gid, gid)
    os.setresuid(uid, uid, 0)
