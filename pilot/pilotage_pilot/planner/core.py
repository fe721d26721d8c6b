"""The planner: takes an event and the time, and collects instructions for the pilot to carry out.

A job keeps its resources until `release`, when its processes are gone and its outputs are sent.
"""

from collections.abc import Mapping, Sequence
from math import inf

from pilotage_common.messages import Offer, Requeue
from pilotage_common.resources import DEFAULT_MEMORY_PER_CORE, Resources
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason
from pilotage_common.units import GB, format_duration
from pilotage_pilot.planner.guests import Habits, Slack, empty_slack, guest_cpus
from pilotage_pilot.planner.pace import Pace
from pilotage_pilot.planner.policy import Abilities, Policy
from pilotage_pilot.planner.pressure import Claim, Supply, over_limit, victims
from pilotage_pilot.planner.room import Room
from pilotage_pilot.planner.tenants import (
    Adjust,
    Cause,
    GiveBack,
    Instruction,
    NodeSample,
    Phase,
    Sample,
    Start,
    Stop,
    Tenant,
)
from pilotage_pilot.planner.topology import Cpu

FULL_AT = 0.93  # of the memory ceiling, and of the slot's disk
PROMOTED = ("promoted", "from a guest to cores of its own")
_LOOKAHEAD = 0.15
_PATIENCE = 1.0  # how long a job may wait on the node before it goes back to central
_GUEST_BACK_OFF = 10.0  # after a guest had to be turned away or evicted
_LOOK_FOR_EACH_JOB, _MIN_LOOK, _MAX_LOOK = 0.03, 0.1, 5.0
_LOOK_FOR_FEW = 8  # jobs, which are cheap to look at as often as can be useful


class Planner:
    def __init__(
        self,
        capacity: Resources,
        cpus: Sequence[Cpu],
        gpus: Sequence[str],
        policy: Policy,
        abilities: Abilities,
        ends_at: float | None,
    ) -> None:
        self.capacity, self.policy, self.abilities = capacity, policy, abilities
        self.ends_at = ends_at  # when jobs must stop
        self.queue: dict[int, Tenant] = {}
        self.tenants: dict[int, Tenant] = {}  # those that have left the queue
        self.room = Room(capacity, cpus if abilities.owns_cpus else (), gpus, policy.pinning)
        self.draining = False
        self.vacating: Cause | None = None  # why every job is being stopped
        self.reserved = False  # for a large job that waits at central
        self.next_look = 0.0
        self.memory_room: float = capacity.memory * FULL_AT
        self.disk_room: float = capacity.disk * FULL_AT
        self._cpus = tuple(cpu.id for cpu in cpus)
        self._pace = Pace(capacity.cores)
        self._habits = Habits()
        self._slack = Slack(0, 0, 0, 0, 0)
        self._guest_cpus = self._cpus
        self._no_guests_until = 0.0
        self._disk_shortfall = 0
        self._coreless: dict[int, Tenant] = {}  # guests and suspended jobs, oldest first
        self._instructions: list[Instruction] = []

    def take_instructions(self) -> list[Instruction]:
        taken, self._instructions = self._instructions, []
        return taken

    def offer(self, seen: int, now: float) -> Offer:
        time_left = None if self.ends_at is None else max(0.0, self.ends_at - now)
        if self.draining:
            return Offer(seen, time_left=time_left)
        free = self.room.free - Resources(disk=self._disk_shortfall)
        ahead = 0 if self.reserved else max(0, self._pace.depth(now) - len(self.queue))
        if self.queue:
            return Offer(seen, Resources(), time_left, ahead, self._pace.size)
        slack, guests = self._slack, Resources()
        if (cores := slack.wanted_cores) and now >= self._no_guests_until:
            guests = Resources(cores, int(slack.memory), int(slack.disk))
        return Offer(seen, free, time_left, ahead, self._pace.size, guests)

    def is_stocked(self, now: float) -> bool:
        """Whether so much work waits here that central need not hear from the pilot at once."""
        return len(self.queue) > max(self.capacity.cores, self._pace.depth(now) // 2)

    def assign(self, tenants: Sequence[Tenant], now: float) -> None:
        for tenant in tenants:
            tenant.since = now
            self.queue[tenant.token] = tenant
        if self.draining:
            self.drain()
        self._fill(now)
        self._admit_guests([each for each in tenants if each.guest], now)
        self.next_look = min(self.next_look, now + _PATIENCE)

    def launched(self, tenant: Tenant, now: float) -> None:
        tenant.phase = Phase.RUNNING
        tenant.since = tenant.sampled_at = tenant.disk_sampled_at = now
        first_look = min(self._look_interval(), tenant.needs.ttl or inf)
        self.next_look = min(self.next_look, now + first_look)

    def exited(self, tenant: Tenant, now: float) -> None:
        if tenant.phase is Phase.RUNNING:
            self._pace.job_ended(tenant.resources, now - tenant.since, now)
        tenant.phase = Phase.ENDED

    def release(self, tenant: Tenant, now: float) -> None:
        del self.tenants[tenant.token]
        self._coreless.pop(tenant.token, None)
        if not tenant.guest:
            self.room.release(tenant)
        self._fill(now)

    def give_back(self, token: int, why: str) -> None:
        if tenant := self.queue.pop(token, None):
            self._instructions.append(GiveBack(tenant, why))

    def stop(self, tenant: Tenant, cause: Cause, grace: float | None = None) -> None:
        """The first cause stands. A later call can still cut the grace short."""
        if tenant.phase is not Phase.ENDED and (tenant.cause is None or grace == 0):
            tenant.cause = tenant.cause or cause
            self._instructions.append(Stop(tenant, self.policy.grace if grace is None else grace))

    def drain(self) -> None:
        self.draining = True
        for token in list(self.queue):
            self.give_back(token, "its pilot is leaving")

    def vacate(self, cause: Cause, grace: float) -> None:
        self.vacating = self.vacating or cause
        self.drain()
        for tenant in self.tenants.values():
            self.stop(tenant, cause, grace)

    def suspend(self, tenant: Tenant, now: float) -> None:
        tenant.wants_resume = False
        if not tenant.suspended and tenant.phase is not Phase.ENDED:
            tenant.suspended = tenant.paused = True
            if not tenant.guest:
                self.room.lend_cores(tenant)
            self._coreless[tenant.token] = tenant
            self._instructions.append(Adjust(tenant, "suspended"))
            self._fill(now)

    def resume(self, tenant: Tenant, now: float) -> None:
        tenant.wants_resume = tenant.suspended
        self._fill(now)

    def reserve(self, reserved: bool, now: float) -> None:
        self.reserved = reserved
        self._fill(now)

    def observe(self, samples: Mapping[Tenant, Sample], node: NodeSample, now: float) -> None:
        for tenant, sample in samples.items():
            if tenant.phase is Phase.RUNNING:
                tenant.absorb(sample, now)
                self._habits.learn(tenant, now)
        self.next_look = now + self._look_interval()
        for tenant in self.tenants.values():
            if tenant.phase is Phase.RUNNING:
                self._enforce_limits(tenant, now)
        self._relieve_pressure(node, now)
        self._steer_guests()
        for tenant in [each for each in self.queue.values() if now - each.since >= _PATIENCE]:
            self.give_back(tenant.token, "it waited on its pilot for too long")
            if tenant.guest and self._slack.wanted_cores:  # so the next would not fit either
                self._no_guests_until = now + _GUEST_BACK_OFF
        self._fill(now)
        self._admit_guests([each for each in self.queue.values() if each.guest], now)

    def _look_interval(self) -> float:
        if not self.tenants:
            return _PATIENCE
        many = max(0, len(self.tenants) - _LOOK_FOR_FEW)
        return min(_MAX_LOOK, _MIN_LOOK + _LOOK_FOR_EACH_JOB * many)

    def _fill(self, now: float) -> None:
        """Gives free cores to jobs that are already running without, and then to the queue."""
        room = self.room
        for tenant in list(self._coreless.values()) if self._coreless else ():
            if tenant.wants_resume:
                self._try_resume(tenant)
            elif tenant.guest and self._may_promote(tenant):
                self._promote(tenant)
        while self.queue and room.free.cores:
            tenant = next(iter(self.queue.values()))
            if (
                self.ends_at is not None
                and now + (tenant.needs.ttl or 0) > self.ends_at + _PATIENCE
            ):
                self.give_back(tenant.token, "its pilot has too little time left")
            elif room.free.holds(tenant.resources):
                room.reserve(tenant)
                self._start(tenant, now)
                if tenant.guest:
                    tenant.guest = False
                    self._instructions.append(Adjust(tenant, *PROMOTED))
            else:
                break

    def _start(self, tenant: Tenant, now: float) -> None:
        self.tenants[tenant.token] = self.queue.pop(tenant.token)
        tenant.phase, tenant.since = Phase.STAGING, now
        self._instructions.append(Start(tenant))

    def _admit_guests(self, guests: Sequence[Tenant], now: float) -> None:
        for guest in guests:
            if guest.token in self.queue and self._habits.admit(guest, self._slack):
                guest.idle_priority, guest.cpus = True, self._guest_cpus
                self._coreless[guest.token] = guest
                self._start(guest, now)

    def _may_promote(self, guest: Tenant) -> bool:
        live = guest.cause is None and guest.phase is not Phase.ENDED and not guest.suspended
        return live and not self.reserved and self.room.free.holds(guest.resources)

    def _promote(self, guest: Tenant) -> None:
        del self._coreless[guest.token]
        guest.guest = guest.paused = False
        guest.idle_priority = guest.phase is Phase.RUNNING and not self.abilities.restores_priority
        self.room.reserve(guest)
        self._instructions.append(Adjust(guest, *PROMOTED))

    def _try_resume(self, tenant: Tenant) -> None:
        if not tenant.guest:
            if self.room.free.cores < tenant.resources.cores:
                return
            self.room.reclaim_cores(tenant)
            del self._coreless[tenant.token]
        tenant.suspended = tenant.paused = tenant.wants_resume = False
        self._instructions.append(Adjust(tenant, "resumed"))

    def _enforce_limits(self, tenant: Tenant, now: float) -> None:
        ttl, limit = tenant.needs.ttl, tenant.needs.memory_limit
        if limit and tenant.memory > limit:
            self.stop(tenant, over_limit(tenant.memory, limit), 0)
        elif ttl and tenant.ran_for(now) >= ttl:
            message = f"Stopped at its TTL of {format_duration(ttl)}."
            self.stop(tenant, Cause(Ending(Reason.TTL, Fault.JOB, message)))
        elif tenant.guest and not tenant.suspended and self._is_starved(tenant, now):
            message = (
                f"Evicted as a guest, after {format_duration(tenant.starved_for)} without CPU."
            )
            self.stop(tenant, Cause(Ending(Reason.EVICTED, Fault.SITE, message), Requeue.GUEST), 0)
            self._no_guests_until = now + _GUEST_BACK_OFF
        elif ttl:
            self.next_look = min(self.next_look, now + max(0.02, ttl - tenant.ran_for(now)))

    def _is_starved(self, guest: Tenant, now: float) -> bool:
        # The more work an eviction would lose, the longer the wait is worth.
        return guest.starved_for >= max(self.policy.starvation, guest.ran_for(now))

    def _relieve_pressure(self, node: NodeSample, now: float) -> None:
        running = [each for each in self.tenants.values() if each.phase is Phase.RUNNING]
        # What a preempted job holds is as good as free. One in its grace period may go on growing.
        living = [each for each in running if each.cause is None or each.cause.requeue is None]
        memory = [Claim(t, t.memory, t.memory_growth, t.resources.memory) for t in living]
        disk = [Claim(t, t.disk, t.disk_growth, t.resources.disk) for t in living]
        spare_disk = node.disk_free - min(GB, int(self.capacity.disk * (1 - FULL_AT)))
        memory_supply = Supply(
            Reason.MEMORY,
            node.memory_ceiling * FULL_AT,
            sum(each.memory for each in running) + node.memory_available * FULL_AT,
            0 if self.abilities.stalls_at_limit else _LOOKAHEAD,
        )
        held_disk = sum(each.disk for each in self.tenants.values())
        disk_supply = Supply(Reason.DISK, self.capacity.disk, held_disk + spare_disk, _LOOKAHEAD)
        for claims, supply in ((memory, memory_supply), (disk, disk_supply)):
            for tenant, cause in victims(claims, supply, self.policy.weights, now):
                self.stop(tenant, cause, 0)
                self._no_guests_until = now + _GUEST_BACK_OFF
        self._disk_shortfall = max(0, self.room.free.disk - node.disk_free)
        most_memory = min(memory_supply.limit, memory_supply.shared_limit)
        most_disk = min(disk_supply.limit, disk_supply.shared_limit)
        self.disk_room = most_disk - held_disk
        self.memory_room = min(
            [most_memory - sum(claim.used for claim in memory)]
            + [each.needs.memory_limit - each.memory for each in living if each.needs.memory_limit]
        )
        self._measure_slack(most_memory, most_disk)

    def _measure_slack(self, most_memory: float, most_disk: float) -> None:
        places = self.policy.guests_per_core if self.abilities.owns_cpus else 0
        empty = empty_slack(self.capacity.cores, places, most_memory, most_disk)
        self._slack = self._habits.slack(self.tenants.values(), empty)
        # Free cores that have their share of memory are on offer to regular jobs, not to guests.
        free, capacity = self.room.free, self.capacity
        share = min(DEFAULT_MEMORY_PER_CORE, capacity.memory // capacity.cores) or 1
        self._slack.cores -= min(free.cores, free.memory // share)

    def _steer_guests(self) -> None:
        self._guest_cpus = cpus = guest_cpus(self._cpus, self.tenants.values())
        if not cpus:
            self._slack.places = 0
        for guest in self._coreless.values():
            if not guest.guest or not guest.active or guest.suspended:
                continue
            paused = guest.detached or not cpus
            if guest.detached and not guest.paused:
                self._instructions.append(Adjust(guest, "paused", "it escaped its idle priority"))
            elif (paused, cpus or guest.cpus) != (guest.paused, guest.cpus):
                self._instructions.append(Adjust(guest))
            guest.paused, guest.cpus = paused, cpus or guest.cpus
