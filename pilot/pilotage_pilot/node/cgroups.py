"""The pilot's own cgroups, below the one that it was given.

SLOT/pilot                    the pilot, its runners, and whatever else was in the slot
SLOT/jobs-ID                  holds all jobs below the slot's own memory limit
SLOT/jobs-ID/JOB              one job's limits
SLOT/jobs-ID/JOB/processes    a level lower, so that no cgroup namespace can show the limits
"""

import errno
import os
from contextlib import suppress
from pathlib import Path

from pilotage_pilot.node.delegation import controllers
from pilotage_pilot.node.small_files import read_number, read_text, split_fields
from pilotage_pilot.options import SiteSettings
from pilotage_pilot.planner.tenants import Tenant
from pilotage_pilot.runner.clearing import remove_cgroup

_PERIOD = 100_000
_MAX_WEIGHT = 10_000
_MOVE_TRIES = 20
# Past this share of the ceiling the kernel stalls jobs, which gives the planner time to choose.
_STALL_AT = 0.95
_UNRECLAIMABLE = ("anon", "shmem", "kernel_stack", "pagetables", "slab_unreclaimable", "sock")


def _write(path: Path, value: object) -> None:
    descriptor = os.open(path, os.O_WRONLY)
    try:
        os.write(descriptor, str(value).encode())
    finally:
        os.close(descriptor)


def _write_if_present(path: Path, value: object) -> None:
    """Which files exist depends on the controllers and on the kernel, whatever its version says."""
    with suppress(FileNotFoundError):
        _write(path, value)


def _figures(path: Path) -> dict[str, str]:
    return split_fields(read_text(path), " ")


def _unreclaimable(group: Path) -> int:
    stat = _figures(group / "memory.stat")
    swapped = read_number(group / "memory.swap.current") or 0
    return swapped + sum(int(stat.get(name, 0)) for name in _UNRECLAIMABLE)


class JobGroup:
    def __init__(self, path: Path, tenant: Tenant, settings: SiteSettings) -> None:
        self.path = path
        self.leaf = f"{path.name}/processes"
        self._cores = cores = tenant.resources.cores
        self._idle: bool | None = None
        (path / "processes").mkdir(parents=True)
        _write_if_present(path / "memory.oom.group", 1)
        _write_if_present(path / "pids.max", min(2**22, settings.processes_per_core * cores))
        if tenant.needs.memory_limit:
            _write_if_present(path / "memory.max", tenant.needs.memory_limit)
        if settings.cpu_caps:
            _write_if_present(path / "cpu.max", f"{cores * _PERIOD} {_PERIOD}")
        self.adjust(tenant)

    def adjust(self, tenant: Tenant) -> None:
        self._set_idle(tenant.idle_priority)
        _write_if_present(self.path / "cpuset.cpus", ",".join(map(str, tenant.cpus)) or "\n")
        _write(self.path / "cgroup.freeze", int(tenant.paused))

    def wake(self) -> None:
        """A job that is told to end needs the CPU to do so."""
        self._set_idle(False)
        _write(self.path / "cgroup.freeze", 0)

    def kill(self) -> None:
        _write_if_present(self.path / "cgroup.kill", 1)

    def cpu_seconds(self) -> float:
        return int(_figures(self.path / "cpu.stat").get("usage_usec", 0)) / 1e6

    def memory(self) -> int:
        return _unreclaimable(self.path)

    def memory_events(self) -> tuple[bool, bool]:
        """Returns whether the kernel killed for memory, and whether at the job's own limit."""
        events = _figures(self.path / "memory.events")
        return events.get("oom_kill", "0") != "0", events.get("oom", "0") != "0"

    def remove(self) -> None:
        remove_cgroup(str(self.path))

    def _set_idle(self, idle: bool) -> None:
        if idle == self._idle:
            return
        self._idle, weight = idle, 1 if idle else min(_MAX_WEIGHT, 100 * self._cores)
        _write_if_present(self.path / "cpu.idle", int(idle))
        # An idle group takes no weight, and comes back with the default one.
        if not (idle and (self.path / "cpu.idle").exists()):
            _write_if_present(self.path / "cpu.weight", weight)
        _write_if_present(self.path / "io.weight", weight)


class Cgroups:
    def __init__(self, slot: Path, pilot: str) -> None:
        self.slot, self.jobs = slot, slot / f"jobs-{pilot}"
        self.controllers = controllers(slot)
        self._ceiling = 0
        enable = " ".join(f"+{name}" for name in self.controllers)
        leaf = slot / "pilot"
        leaf.mkdir(exist_ok=True)
        _write(leaf / "cgroup.procs", 0)
        # Controllers can be handed down only from a group with no process of its own. One that
        # is enabled too early makes the group threaded, and its children useless.
        for _ in range(_MOVE_TRIES):
            if not (others := read_text(slot / "cgroup.procs").split()):
                break
            for pid in others:
                with suppress(ProcessLookupError):
                    _write(leaf / "cgroup.procs", pid)
        else:
            raise OSError(errno.EBUSY, f"processes stay in {slot}")
        self.jobs.mkdir()
        for group in (slot, self.jobs) if enable else ():
            _write(group / "cgroup.subtree_control", enable)

    def set_ceiling(self, ceiling: int) -> None:
        if ceiling != self._ceiling:
            self._ceiling = ceiling
            _write_if_present(self.jobs / "memory.high", int(ceiling * _STALL_AT))
            _write_if_present(self.jobs / "memory.max", ceiling)

    def memory_beside_jobs(self) -> int:
        return _unreclaimable(self.slot / "pilot")
