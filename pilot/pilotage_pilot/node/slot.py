"""Works out what the pilot was given: of each resource, the least that any source allows."""

import os
import shutil
import time
from pathlib import Path

from msgspec import Struct

from pilotage_common.resources import Resources
from pilotage_pilot.node.batch import batch_grants
from pilotage_pilot.node.cgroup_limits import cgroup_grants
from pilotage_pilot.node.gpus import installed_gpus, visible_gpus
from pilotage_pilot.node.limits import Grant, Limits
from pilotage_pilot.node.tools import ToolError
from pilotage_pilot.node.topology import read_topology
from pilotage_pilot.planner.topology import Cpu

__all__ = ["Figure", "Limits", "Slot", "find_slot"]


class Figure(Struct, frozen=True):
    """One of the slot's figures, and where it came from."""

    value: float | None  # None: no source sets a limit
    winner: str | None
    sources: dict[str, float]


class Slot(Struct, frozen=True):
    resources: Resources
    lifetime: float | None  # seconds left when `find_slot` returned
    cpus: tuple[Cpu, ...]  # the whole affinity mask
    owns_cpus: bool  # false: other slots may run on the same CPUs
    gpus: tuple[str, ...]  # entries for CUDA_VISIBLE_DEVICES
    figures: dict[str, Figure]  # by the field names of `Limits`
    gpu_model: str = ""  # of the GPU with the least memory, since a job may get any
    gpu_memory: int = 0  # bytes
    warnings: tuple[str, ...] = ()  # tools that failed, so that a limit may have been missed


def find_slot(flags: Limits, workdir: Path) -> Slot:
    """Blocks while a site's tool hangs, for at most `tools.TIME_LIMIT` each."""
    began = time.monotonic()
    mask = os.sched_getaffinity(0)
    from_batch, warnings = batch_grants(time.time())
    try:
        gpus = installed_gpus()
    except ToolError as error:
        gpus = []
        warnings.append(str(error))
    grants = [*_machine_grants(len(mask), workdir), ("nvidia-smi", Limits(gpus=len(gpus)))]
    if (visible := visible_gpus(gpus)) is not None:
        gpus = visible
        grants.append(("CUDA_VISIBLE_DEVICES", Limits(gpus=len(gpus))))
    grants += [*cgroup_grants(), *from_batch, ("flags", flags)]

    figures = {name: _figure(name, grants) for name in Limits.__struct_fields__}
    resources = Resources(*(int(figures[name].value or 0) for name in Resources.__struct_fields__))
    gpus = gpus[: resources.gpus]
    smallest = min(gpus, key=lambda gpu: gpu.memory, default=None)
    cpus = read_topology(mask)
    lifetime = figures["lifetime"].value
    return Slot(
        resources=resources,
        lifetime=None if lifetime is None else max(0.0, lifetime - (time.monotonic() - began)),
        cpus=cpus,
        owns_cpus=resources.cores == len(mask),
        gpus=tuple(gpu.id for gpu in gpus),
        figures=figures,
        gpu_model=smallest.model if smallest else "",
        gpu_memory=smallest.memory if smallest else 0,
        warnings=tuple(warnings),
    )


def _machine_grants(allowed_cpus: int, workdir: Path) -> list[Grant]:
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    workdir = workdir.resolve()
    existing = next(folder for folder in (workdir, *workdir.parents) if os.path.exists(folder))
    return [
        ("machine", Limits(cores=max(allowed_cpus, os.cpu_count() or 0), memory=memory)),
        ("affinity mask", Limits(cores=allowed_cpus)),
        (f"free space in {existing}", Limits(disk=shutil.disk_usage(existing).free)),
    ]


def _figure(name: str, grants: list[Grant]) -> Figure:
    sources = {
        source: value for source, limits in grants if (value := getattr(limits, name)) is not None
    }
    if not sources:
        return Figure(None, None, {})
    winner = min(sources, key=sources.__getitem__)
    return Figure(sources[winner], winner, sources)
