"""Oversubscription: how much of the node is really idle, and where guests may run.

A job that is still starting shows nothing of what it will use, so it counts as what the others
of its workload use or, failing that, as its whole request.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from math import ceil

from pilotage_common.units import MB
from pilotage_pilot.planner.tenants import Phase, Tenant

_MIN_WARM_UP, _MAX_WARM_UP = 0.3, 120.0
_WARM_UP_SHARE = 0.05  # of the longest that a job of the workload has run
_MIN_IDLE_CORES = 0.15
_MAX_LOAD = 1.75  # wanted cores for each real one
_LEAST_USE = 0.25  # of a core, expected of any job
_GROWTH_MARGIN = 1.25
_BUSY = 0.85  # of a job's cores
_REMEMBERED_WORKLOADS = 1000


@dataclass(slots=True)
class Habit:
    """What a workload's jobs have used on this node."""

    longest: float = 0
    use: float = 0  # of each core, over a job's life
    memory: int = 0
    disk: int = 0


@dataclass(slots=True)
class Slack:
    cores: float  # that nobody is using
    load: float  # that may still be wanted before jobs only queue for CPUs
    places: int  # cores' worth of guests that the policy still allows
    memory: float
    disk: float
    typical_use: float = 1

    @property
    def wanted_cores(self) -> int:
        if self.cores < _MIN_IDLE_CORES or self.load <= 0 or min(self.memory, self.disk) <= 0:
            return 0
        return max(0, min(self.places, ceil(self.cores / self.typical_use)))


class Habits:
    def __init__(self) -> None:
        self._habits: dict[int, Habit] = {}

    def learn(self, tenant: Tenant, now: float) -> None:
        seconds = tenant.ran_for(now)
        if not self._is_warm(tenant) or seconds <= 0:
            return
        habit = self._habits.setdefault(tenant.workload, Habit())
        # The oldest job has seen the most of the workload's life.
        if seconds >= 0.8 * habit.longest:
            habit.use = tenant.cpu_seconds / seconds / tenant.resources.cores
        habit.longest = max(habit.longest, seconds)
        habit.memory = max(habit.memory, tenant.peak_memory)
        habit.disk = max(habit.disk, tenant.peak_disk)
        if len(self._habits) > _REMEMBERED_WORKLOADS:
            del self._habits[next(iter(self._habits))]

    def slack(self, tenants: Collection[Tenant], empty: Slack) -> Slack:
        """Takes from `empty`, the slack of a node with no job, what each job is expected to use."""
        cores, regular_demand, allocated = empty.cores, 0.0, 0
        for tenant in tenants:
            use, memory, disk = self._footprint(tenant)
            demand = max(use, tenant.load)
            self._take(empty, tenant, use, demand, memory, disk)
            regular_demand += 0 if tenant.guest or tenant.suspended else demand
            allocated += tenant.resources.cores
        empty.typical_use = max(_LEAST_USE, (cores - empty.cores) / allocated) if allocated else 1
        # A job that waits for its CPU behind some other program has left nothing idle.
        empty.cores = min(empty.cores, cores - regular_demand)
        return empty

    def admit(self, guest: Tenant, slack: Slack) -> bool:
        use, memory, disk = self._expected(guest)
        if slack.wanted_cores < guest.resources.cores or memory > slack.memory or disk > slack.disk:
            return False
        self._take(slack, guest, use, use, memory, disk)
        return True

    @staticmethod
    def _take(
        slack: Slack, tenant: Tenant, use: float, demand: float, memory: float, disk: float
    ) -> None:
        slack.cores -= use
        slack.load -= demand
        slack.memory -= memory
        slack.disk -= disk
        slack.places -= tenant.resources.cores if tenant.guest else 0

    def _footprint(self, tenant: Tenant) -> tuple[float, float, float]:
        memory, disk = tenant.memory * _GROWTH_MARGIN, tenant.disk * _GROWTH_MARGIN
        if tenant.phase is Phase.ENDED:
            return 0, 0, disk
        if self._is_warm(tenant):
            return tenant.use, memory, disk
        expected = self._expected(tenant)
        return max(expected[0], tenant.use), max(expected[1], memory), max(expected[2], disk)

    def _expected(self, tenant: Tenant) -> tuple[float, float, float]:
        asked, habit = tenant.resources, self._habits.get(tenant.workload)
        if habit is None:
            return asked.cores, asked.memory, asked.disk
        use = asked.cores * min(1, max(_LEAST_USE, habit.use))
        return use, habit.memory * _GROWTH_MARGIN + 16 * MB, habit.disk * _GROWTH_MARGIN + 16 * MB

    def _is_warm(self, tenant: Tenant) -> bool:
        habit = self._habits.get(tenant.workload)
        warm_up = min(
            _MAX_WARM_UP, max(_MIN_WARM_UP, habit.longest * _WARM_UP_SHARE if habit else 0)
        )
        return tenant.phase is Phase.RUNNING and tenant.sampled_at - tenant.since >= warm_up


def empty_slack(cores: int, guests_per_core: int, memory: float, disk: float) -> Slack:
    return Slack(cores, cores * _MAX_LOAD, cores * guests_per_core, memory, disk)


def guest_cpus(cpus: Sequence[int], tenants: Collection[Tenant]) -> tuple[int, ...]:
    """Leaves out the CPUs of each job to which idle priority would not make guests yield."""
    barred: set[int] = set()
    for tenant in tenants:
        if tenant.guest or tenant.phase is not Phase.RUNNING or tenant.suspended:
            continue
        busy = max(tenant.use, tenant.load) >= _BUSY * tenant.resources.cores
        if tenant.detached or (tenant.idle_priority and busy):
            barred.update(tenant.own_cpus or cpus)
    return tuple(cpu for cpu in cpus if cpu not in barred)
