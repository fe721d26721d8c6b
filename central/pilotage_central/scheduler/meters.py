"""All that is counted and has a limit: quotas on running jobs, named resources, throttles."""

from dataclasses import dataclass, field
from enum import Enum, auto
from math import inf

from pilotage_central.scheduler.policy import Policy, at_site
from pilotage_central.scheduler.queue import JobClass, Queue
from pilotage_common.units import MINUTE


class Kind(Enum):
    USER = auto()
    GROUP = auto()
    RESOURCE = auto()
    LOW_EFFICIENCY = auto()
    SHORT_JOBS = auto()  # counts starts, and empties with time instead of as jobs end


@dataclass(eq=False, slots=True)
class Meter:
    kind: Kind
    name: str
    site: str | None
    limit: float = inf
    used: float = 0
    blocked: set[JobClass] = field(default_factory=set)


Holdings = tuple[tuple[Meter, float], ...]


class Meters:
    def __init__(self, policy: Policy, queue: Queue) -> None:
        self._queue = queue
        self._leaked_at = 0.0
        self.reset(policy)

    def reset(self, policy: Policy) -> None:
        """The caller takes again whatever running jobs hold."""
        self._policy = policy
        self._meters: dict[tuple[Kind, str, str | None], Meter] = {}
        quotas = [user.max_running for user in policy.users.values()]
        quotas += [group.max_running for group in policy.groups.values()]
        self.in_use = bool(policy.resources or policy.short_jobs or policy.low_efficiency) or any(
            quota is not None for quota in (policy.max_running, *quotas)
        )

    def holdings(self, job_class: JobClass, site: str) -> Holdings:
        """What one job of the class takes while it is with a pilot at `site`."""
        if not self.in_use:
            return ()
        policy, owner, workload = self._policy, job_class.owner, job_class.workload
        held: list[tuple[Meter, float]] = []
        if (quota := policy.quota(owner, "max_running")) is not None:
            held.append((self._meter(Kind.USER, owner, quota), 1))
        for group in policy.lineage(job_class.group):
            if (quota := policy.groups[group].max_running) is not None:
                held.append((self._meter(Kind.GROUP, group, quota), 1))
        if (short := policy.short_jobs) and workload.median_seconds < short.under:
            held.append((self._meter(Kind.SHORT_JOBS, owner, short.starts_per_minute), 1))
        if idle := policy.low_efficiency:
            known = workload.level is not None and workload.efficiency is not None
            limit = idle.max_running if known and (workload.efficiency or 0) < idle.under else inf
            held.append((self._meter(Kind.LOW_EFFICIENCY, workload.id, limit), 1))
        for name, amount in job_class.needs.uses:
            supply = policy.resources.get(name, inf)
            if isinstance(supply, dict):
                held.append((self._meter(Kind.RESOURCE, name, at_site(supply, site), site), amount))
            else:
                held.append((self._meter(Kind.RESOURCE, name, supply), amount))
        return tuple(held)

    def blocker(self, job_class: JobClass, site: str) -> Meter | None:
        """Returns a meter that is too full, and tries the class again once it is less so."""
        for meter, amount in self.holdings(job_class, site):
            if meter.used + amount > meter.limit + 1e-9:
                meter.blocked.add(job_class)
                return meter
        return None

    def take(self, holdings: Holdings) -> None:
        for meter, amount in holdings:
            meter.used += amount

    def release(self, holdings: Holdings) -> None:
        for meter, amount in holdings:
            if meter.kind is not Kind.SHORT_JOBS:
                self._lower(meter, amount)

    def leak(self, now: float) -> None:
        minutes, self._leaked_at = (now - self._leaked_at) / MINUTE, now
        for meter in self._meters.values() if self._policy.short_jobs else ():
            if meter.kind is Kind.SHORT_JOBS and meter.used:
                self._lower(meter, min(meter.used, meter.limit * minutes))

    def forget_idle(self) -> None:
        self._meters = {
            key: meter
            for key, meter in self._meters.items()
            if meter.used or meter.kind is not Kind.LOW_EFFICIENCY
        }

    def _lower(self, meter: Meter, amount: float) -> None:
        meter.used -= amount
        self._queue.fresh.update(each for each in meter.blocked if each.place is not None)
        meter.blocked.clear()

    def _meter(self, kind: Kind, name: str, limit: float, site: str | None = None) -> Meter:
        if (meter := self._meters.get((kind, name, site))) is None:
            meter = self._meters[kind, name, site] = Meter(kind, name, site)
        meter.limit = limit
        return meter
