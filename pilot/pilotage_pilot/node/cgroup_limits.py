"""Reads the limits of the pilot's cgroups and their ancestors, in v2 and v1. It writes nothing.

Cpusets are left out, since the affinity mask already shows them.
"""

import re
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from pilotage_pilot.node.limits import Grant, Limits
from pilotage_pilot.node.small_files import read_number, read_text, split_fields, whole_number

_UNIFIED = ""  # /proc/self/cgroup names no controller for v2
_V1_UNLIMITED = 2**62  # v1 writes "no limit" as the last whole page below 2**63


def cgroup_grants(root: Path = Path("/")) -> Iterator[Grant]:
    """Yields each limit that is set, named by its file."""
    mounts = read_text(root / "proc/self/mountinfo").splitlines()
    for line in read_text(root / "proc/self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        for controller in sorted(_READERS.keys() & controllers.split(",")):
            for folder in _group_and_ancestors(PurePosixPath(group), controller, mounts):
                for file, limits in _READERS[controller](root / folder.relative_to("/")):
                    if limits != Limits():
                        yield str(folder / file), limits


def unified_groups() -> list[Path]:
    """Returns the folders of this process's cgroup v2 and of its ancestors."""
    group = PurePosixPath(split_fields(read_text("/proc/self/cgroup"), "::").get("0", ""))
    mounts = read_text("/proc/self/mountinfo").splitlines()
    return list(map(Path, _group_and_ancestors(group, _UNIFIED, mounts)))


def _group_and_ancestors(
    group: PurePosixPath, controller: str, mounts: list[str]
) -> list[PurePosixPath]:
    """Returns their folders. A container's mount may start below the top of the hierarchy."""
    longest: list[PurePosixPath] = []
    for line in mounts:
        place, _, filesystem = line.partition(" - ")
        kind, *_, options = filesystem.split(" ")
        is_v1 = kind == "cgroup" and controller in options.split(",")
        if not (kind == "cgroup2" if controller == _UNIFIED else is_v1):
            continue
        top, mount_point = (PurePosixPath(_unescape(path)) for path in place.split(" ")[3:5])
        if group.is_relative_to(top) and ".." not in (below := group.relative_to(top)).parts:
            folders = [mount_point / path for path in (below, *below.parents)]
            longest = max(longest, folders, key=len)
    return longest


def _unescape(path: str) -> str:
    return re.sub(r"\\([0-7]{3})", lambda octal: chr(int(octal[1], 8)), path)


def _cores(quota: str, period: str) -> Limits:
    """Rounds down: jobs on a core that the quota only partly covers would be throttled."""
    allowed, every = whole_number(quota), whole_number(period)
    return Limits(cores=max(1, allowed // every) if allowed and every else None)


def _unified(folder: Path) -> Iterator[Grant]:
    quota, _, period = read_text(folder / "cpu.max").partition(" ")
    yield "cpu.max", _cores(quota, period)
    # Without swap, memory.high stalls a job for good, so it is as much a limit as memory.max.
    for file in ("memory.max", "memory.high"):
        yield file, Limits(memory=read_number(folder / file))


def _v1_cpu(folder: Path) -> Iterator[Grant]:
    quota = "cpu.cfs_quota_us"
    yield quota, _cores(read_text(folder / quota), read_text(folder / "cpu.cfs_period_us"))


def _v1_memory(folder: Path) -> Iterator[Grant]:
    own = read_number(folder / "memory.limit_in_bytes") or _V1_UNLIMITED
    if own < _V1_UNLIMITED:
        yield "memory.limit_in_bytes", Limits(memory=own)
    # This one also covers ancestors that a container hides.
    stat = split_fields(read_text(folder / "memory.stat"), " ")
    inherited = whole_number(stat.get("hierarchical_memory_limit"))
    if inherited and inherited < min(own, _V1_UNLIMITED):
        yield "memory.stat", Limits(memory=inherited)


_READERS = {_UNIFIED: _unified, "cpu": _v1_cpu, "memory": _v1_memory}
