"""Whether a job can go to a pilot, and if not, why not. Matching and explaining both ask here."""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from pilotage_central.scheduler.pilots import Pilot
from pilotage_common.resources import DEFAULT_MEMORY_PER_CORE, Needs, Resources
from pilotage_jdl.expressions import compile_expression


class Rule(StrEnum):
    OWNER = "owner"
    SITE = "Site"
    BANNED_SITE = "BannedSites"
    PLATFORM = "Platform"
    TAGS = "Tags"
    PACKAGES = "Packages"
    REQUIREMENTS = "Requirements"
    TIME = "time"
    CORES = "cores"
    MEMORY = "memory"
    DISK = "disk"
    GPUS = "GPUs"


class Misfit(NamedTuple):
    rule: Rule
    wanted: float | tuple[str, ...]
    offered: float | tuple[str, ...]


def fit(needs: Needs, owner: str, pilot: Pilot, room: Resources, now: float) -> Resources | Misfit:
    """Returns what the job would be given out of `room`, or the first rule that forbids it."""
    return _wrong_place(needs, owner, pilot, now) or share(needs, pilot.record.info.capacity, room)


def share(needs: Needs, capacity: Resources, room: Resources) -> Resources | Misfit:
    """The part of `fit` that counts resources."""
    cores = max(needs.cores, capacity.cores) if needs.whole_node else needs.cores
    if cores > room.cores:
        return Misfit(Rule.CORES, cores, room.cores)
    memory_per_core = min(DEFAULT_MEMORY_PER_CORE, capacity.memory // max(1, capacity.cores))
    if needs.max_cores:
        widest = min(needs.max_cores, room.cores)
        if needs.memory is None and memory_per_core:
            widest = min(widest, room.memory // memory_per_core)
        cores = max(cores, widest)
    memory = needs.memory
    if memory is None:
        memory = min(cores * memory_per_core, needs.memory_limit or capacity.memory)
    if memory > room.memory:
        return Misfit(Rule.MEMORY, memory, room.memory)
    if needs.disk > room.disk:
        return Misfit(Rule.DISK, needs.disk, room.disk)
    if needs.gpus > room.gpus:
        return Misfit(Rule.GPUS, needs.gpus, room.gpus)
    return Resources(cores, memory, needs.disk, needs.gpus)


def _wrong_place(needs: Needs, owner: str, pilot: Pilot, now: float) -> Misfit | None:
    info = pilot.record.info
    if pilot.record.owner not in (None, owner):
        return Misfit(Rule.OWNER, (), ())
    if needs.sites and info.site.lower() not in _folded(needs.sites):
        return Misfit(Rule.SITE, needs.sites, (info.site,))
    if needs.banned_sites and info.site.lower() in _folded(needs.banned_sites):
        return Misfit(Rule.BANNED_SITE, needs.banned_sites, (info.site,))
    if needs.platforms and not _folded(needs.platforms) & _folded(pilot.names("platforms")):
        return Misfit(Rule.PLATFORM, needs.platforms, pilot.names("platforms"))
    if needs.tags and not _folded(needs.tags) <= _folded(pilot.names("tags")):
        return Misfit(Rule.TAGS, needs.tags, pilot.names("tags"))
    if needs.packages and not _folded(needs.packages) <= _folded(pilot.names("packages")):
        return Misfit(Rule.PACKAGES, needs.packages, pilot.names("packages"))
    if needs.requirements and (misfit := _unmet_clause(needs.requirements, pilot, now)):
        return misfit
    if (left := pilot.time_left(now)) is not None:
        expected = (needs.cpu_time or 0) / info.speed / needs.cores
        wanted = needs.ttl or max(needs.min_time, expected)
        if wanted > left:
            return Misfit(Rule.TIME, wanted, left)
    return None


def _unmet_clause(requirements: str, pilot: Pilot, now: float) -> Misfit | None:
    attributes = pilot.attributes_at(now)
    for clause in compile_expression(requirements).clauses:
        if not clause.accepts(attributes):
            read = (f"{name} = {attributes.get(name, 'undefined')}" for name in clause.names)
            return Misfit(Rule.REQUIREMENTS, (clause.text,), tuple(sorted(read)))
    return None


def _folded(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}
