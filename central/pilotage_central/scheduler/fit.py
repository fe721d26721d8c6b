"""Whether a job can go to a pilot, and if not, why not. Matching and explaining both ask here."""

from collections.abc import Iterable
from enum import StrEnum
from math import inf
from typing import NamedTuple

from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import JobClass
from pilotage_common.resources import DEFAULT_MEMORY_PER_CORE, Resources
from pilotage_jdl.expressions import compile_expression


class Rule(StrEnum):
    OWNER = "owner"
    SITE = "Site"
    BANNED_SITE = "BannedSites"
    NEAR = "first choice of site, close to its data,"
    PLATFORM = "Platform"
    TAGS = "Tags"
    PACKAGES = "Packages"
    REQUIREMENTS = "Requirements"
    PARTITION = "Partition"
    DRAINED = "drained"
    QUARANTINE = "quarantine"
    TIME = "time"
    ESTIMATE = "estimate"
    CORES = "cores"
    MEMORY = "memory"
    DISK = "disk"
    GPUS = "GPUs"


class Misfit(NamedTuple):
    rule: Rule
    wanted: float | tuple[str, ...]
    offered: float | tuple[str, ...]


def fit(job_class: JobClass, pilot: Pilot, room: Resources, now: float) -> Resources | Misfit:
    """Returns what the job would be given out of `room`, or the first rule that forbids it."""
    return _wrong_place(job_class, pilot, now) or share(job_class, pilot.record.info.capacity, room)


def longest_time(job_class: JobClass, pilot: Pilot) -> float:
    """Seconds within which the job very likely ends there. Infinite if nothing is known."""
    needs = job_class.needs
    return min(needs.ttl or inf, max(needs.min_time, job_class.workload.bound(pilot.cpu)))


def needs_more_time(job_class: JobClass, seconds: float) -> bool:
    """True only if `fit` would refuse every pilot that has so much time left, whatever its CPU."""
    return (job_class.needs.ttl or 0) > max(0.0, seconds) and job_class.workload.high == inf


def share(job_class: JobClass, capacity: Resources, room: Resources) -> Resources | Misfit:
    """The part of `fit` that counts resources."""
    needs = job_class.needs
    cores = max(needs.cores, capacity.cores) if needs.whole_node else needs.cores
    if cores > room.cores:
        return Misfit(Rule.CORES, cores, room.cores)
    memory_per_core = min(DEFAULT_MEMORY_PER_CORE, capacity.memory // (capacity.cores or 1))
    if needs.max_cores:
        widest = min(needs.max_cores, room.cores)
        if needs.memory is None and memory_per_core:
            widest = min(widest, room.memory // memory_per_core)
        cores = max(cores, widest)
    memory = needs.memory
    if memory is None:
        learned = None if needs.whole_node or needs.max_cores else job_class.workload.memory
        # Suspended jobs keep their memory, so an urgent job makes do with what is left.
        most = max(0, room.memory) if job_class.urgent else capacity.memory
        memory = min(learned or cores * memory_per_core, needs.memory_limit or most, most)
    if memory > room.memory:
        return Misfit(Rule.MEMORY, memory, room.memory)
    if needs.disk > room.disk:
        return Misfit(Rule.DISK, needs.disk, room.disk)
    if needs.gpus > room.gpus:
        return Misfit(Rule.GPUS, needs.gpus, room.gpus)
    return Resources(cores, memory, needs.disk, needs.gpus)


def _wrong_place(job_class: JobClass, pilot: Pilot, now: float) -> Misfit | None:
    needs, info = job_class.needs, pilot.record.info
    if pilot.record.owner not in (None, job_class.owner):
        return Misfit(Rule.OWNER, (), ())
    if needs.partition != pilot.partition:
        return Misfit(Rule.PARTITION, (needs.partition,), (pilot.partition,))
    if needs.sites and pilot.site not in _folded(needs.sites):
        return Misfit(Rule.SITE, needs.sites, (info.site,))
    if needs.banned_sites and pilot.site in _folded(needs.banned_sites):
        return Misfit(Rule.BANNED_SITE, needs.banned_sites, (info.site,))
    if needs.near and pilot.site not in needs.near:
        return Misfit(Rule.NEAR, needs.near, (info.site,))
    if needs.platforms and not _folded(needs.platforms) & _folded(pilot.names("platforms")):
        return Misfit(Rule.PLATFORM, needs.platforms, pilot.names("platforms"))
    if needs.tags and not _folded(needs.tags) <= _folded(pilot.names("tags")):
        return Misfit(Rule.TAGS, needs.tags, pilot.names("tags"))
    if needs.packages and not _folded(needs.packages) <= _folded(pilot.names("packages")):
        return Misfit(Rule.PACKAGES, needs.packages, pilot.names("packages"))
    if needs.requirements and (misfit := _unmet_clause(needs.requirements, pilot, now)):
        return misfit
    if fence := pilot.fence:
        return Misfit(Rule.DRAINED if fence.until is None else Rule.QUARANTINE, (), (fence.reason,))
    return None if pilot.ends_at is None else _too_little_time(job_class, pilot, now)


def _too_little_time(job_class: JobClass, pilot: Pilot, now: float) -> Misfit | None:
    needs, left = job_class.needs, pilot.time_left(now) or 0
    if needs.ttl and needs.ttl <= left:
        return None
    stated = needs.ttl or max(
        needs.min_time, (needs.cpu_time or 0) / pilot.record.info.speed / needs.cores
    )
    wanted = longest_time(job_class, pilot)
    if not needs.ttl:
        # Such a job promised nothing, so no estimate may keep it from every pilot.
        wanted = stated if wanted == inf else max(needs.min_time, min(wanted, pilot.lifetime / 2))
    if wanted <= left:
        return None
    return Misfit(Rule.TIME if wanted == stated else Rule.ESTIMATE, wanted, left)


def _unmet_clause(requirements: str, pilot: Pilot, now: float) -> Misfit | None:
    attributes = pilot.attributes_at(now)
    for clause in compile_expression(requirements).clauses:
        if not clause.accepts(attributes):
            read = (f"{name} = {attributes.get(name, 'undefined')}" for name in clause.names)
            return Misfit(Rule.REQUIREMENTS, (clause.text,), tuple(sorted(read)))
    return None


def _folded(names: Iterable[str]) -> set[str]:
    return {name.lower() for name in names}
