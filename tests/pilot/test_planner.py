"""The planner on a virtual clock: events in, instructions out."""

from itertools import count

import pytest
from hypothesis import given
from hypothesis import strategies as st

from pilotage_common.messages import Requeue
from pilotage_common.resources import Needs, Resources
from pilotage_common.results import Ending
from pilotage_common.spec import Pinning
from pilotage_common.states import Reason
from pilotage_common.units import GB, MB
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.policy import Abilities, Policy, Weights
from pilotage_pilot.planner.tenants import (
    Cause,
    GiveBack,
    NodeSample,
    Phase,
    Sample,
    Start,
    Stop,
    Tenant,
)
from pilotage_pilot.planner.topology import Cpu


class Node:
    """Starts what the planner says, and checks its books after every event."""

    def __init__(self, cores=2, memory=4 * GB, gpus=(), ends_at=None, policy=None, **abilities):
        cpus = [Cpu(n, n, 0, 0, 0) for n in range(cores)]
        capacity = Resources(cores, memory, 100 * GB, len(gpus))
        policy, abilities = policy or Policy(), Abilities(**abilities)
        self.planner = Planner(capacity, cpus, gpus, policy, abilities, ends_at)
        self.node = NodeSample(memory, 1000 * GB, 1000 * GB)
        self.now, self.log, self.behaviour, self._tokens = 0.0, [], {}, count()
        self.run(0.1)

    def add(self, cores=1, memory=GB, disk=GB, gpus=0, guest=False, workload=1, pin=None, **needs):
        resources = Resources(cores, memory, disk, gpus)
        tenant = Tenant(next(self._tokens), workload, resources, Needs(**needs), guest, pin)
        self.set(tenant, use=cores)
        self.planner.assign([tenant], self.now)
        self.settle()
        return tenant

    def set(self, tenant, **changes):
        plain = {
            "use": 0,
            "runnable": None,
            "memory": MB,
            "growth": 0,
            "disk": 0,
            "detached": False,
        }
        self.behaviour[tenant] = self.behaviour.get(tenant, plain) | changes

    def end(self, tenant):
        self.planner.exited(tenant, self.now)
        self.planner.release(tenant, self.now)
        self.settle()

    def run(self, seconds, step=0.1):
        for _ in range(round(seconds / step)):
            self.now += step
            running = [t for t in self.planner.tenants.values() if t.phase is Phase.RUNNING]
            samples = {tenant: self._sample(tenant, step) for tenant in running}
            self.planner.observe(samples, self.node, self.now)
            self.settle()

    def _sample(self, tenant, step):
        b = self.behaviour[tenant]
        b["memory"] += 0 if tenant.cause else int(b["growth"] * step)
        runnable = int(b["use"]) if b["runnable"] is None else b["runnable"]
        cpu = tenant.cpu_seconds + (0 if tenant.paused else b["use"] * step)
        return Sample(cpu, b["memory"], runnable, b["disk"], b["detached"])

    def settle(self):
        for instruction in self.planner.take_instructions():
            self.log.append(instruction)
            if isinstance(instruction, Start):
                self.planner.launched(instruction.tenant, self.now)
        regular = [each for each in self.planner.tenants.values() if not each.guest]
        for held in (
            [c for t in regular for c in t.own_cpus],
            [g for t in regular for g in t.gpus],
        ):
            assert len(held) == len(set(held))
        lent = Resources(cores=sum(each.resources.cores for each in regular if each.suspended))
        reserved = sum((each.resources for each in regular), Resources()) - lent
        assert reserved + self.planner.room.free == self.planner.capacity
        assert self.planner.room.free.holds(Resources())

    def told(self, kind):
        return [each.tenant for each in self.log if isinstance(each, kind)]

    @property
    def offer(self):
        return self.planner.offer(0, self.now)

    def idle_regulars(self, **options):
        regulars = [self.add(**options) for _ in range(self.planner.capacity.cores)]
        for tenant in regulars:
            self.set(tenant, use=0)
        self.run(1)
        return regulars


def test_jobs_get_their_own_cpus_and_gpus_and_the_rest_wait():
    node = Node(cores=3, gpus=("a", "b"))
    first, second, third = node.add(gpus=1), node.add(cores=2, gpus=1), node.add()
    assert (len(first.cpus), len(second.cpus), first.gpus, second.gpus) == (1, 2, ("a",), ("b",))
    assert third.phase is Phase.QUEUED
    node.end(first)
    assert third.cpus == first.cpus


def test_a_stopped_job_keeps_its_cores_until_it_has_really_ended():
    node = Node(cores=1)
    first, second = node.add(), node.add()
    node.planner.stop(first, Cause(Ending(Reason.KILLED)))
    node.settle()
    assert second.phase is Phase.QUEUED


def test_the_first_cause_wins():
    node = Node()
    job = node.add(ttl=1)
    node.run(1.2)
    node.planner.stop(job, Cause(Ending(Reason.KILLED)), 0)
    assert job.cause.ending.reason is Reason.TTL


def test_nothing_is_pinned_or_oversubscribed_on_a_shared_node():
    node = Node(owns_cpus=False)
    assert [each.cpus for each in node.idle_regulars()] == [(), ()]
    assert node.offer.guests.cores == 0


def test_site_and_job_choose_the_pinning():
    node = Node(policy=Policy(pinning=Pinning.NONE))
    assert (node.add().cpus, len(node.add(pin=Pinning.COMPACT).cpus)) == ((), 1)


def test_work_is_fetched_ahead_only_while_jobs_are_short():
    node = Node()
    assert node.offer.ahead == 0
    node.end(node.add())
    assert node.offer.ahead > 0
    long = [node.add(), node.add()]
    waiting = node.add()
    node.run(1.2)
    assert node.offer.ahead == 0
    assert node.told(GiveBack) == [waiting]
    node.end(long[0])
    assert node.offer.ahead == 0


def test_a_job_whose_ttl_outlasts_the_pilot_goes_back():
    node = Node(ends_at=100)
    assert [node.add(ttl=200)] == node.told(GiveBack)


def test_a_job_may_exceed_its_request_while_there_is_room():
    node = Node()
    node.set(node.add(memory=100 * MB), growth=GB)
    node.run(3)
    assert not node.told(Stop)


@pytest.mark.parametrize("rate", [20 * MB, 200 * MB, GB])
def test_only_the_offender_is_preempted_and_before_the_limit(rate):
    node = Node(cores=4, memory=GB)
    for _ in range(3):
        node.set(node.add(memory=256 * MB), memory=200 * MB)
    hog = node.add(memory=100 * MB)
    node.set(hog, growth=rate)
    node.run(30, step=0.05)
    assert node.told(Stop) == [hog]
    assert (hog.cause.ending.reason, hog.cause.requeue) == (Reason.MEMORY, Requeue.MORE_MEMORY)
    assert 100 * MB < hog.peak_memory < GB - 600 * MB


def test_when_requests_alone_fill_the_slot_the_newcomer_goes():
    node = Node(cores=4, memory=GB, stalls_at_limit=True)
    for _ in range(3):
        node.set(node.add(memory=256 * MB), memory=250 * MB)
    node.run(5)
    newcomer = node.add(memory=256 * MB)
    node.set(newcomer, growth=100 * MB)
    node.run(3)
    assert node.told(Stop) == [newcomer]


def test_filling_a_request_quickly_is_no_offence():
    node = Node(cores=1, memory=GB)
    job = node.add(memory=850 * MB)
    node.set(job, growth=4 * GB)
    node.run(0.2)
    node.set(job, growth=0)
    node.run(1)
    assert not node.told(Stop)


@pytest.mark.parametrize("weight", ["excess", "growth", "priority", "lost_work"])
def test_each_weight_chooses_its_victim(weight):
    weights = Weights(**dict.fromkeys(Weights.__struct_fields__, 0) | {weight: 1})
    node = Node(cores=4, memory=4 * GB, policy=Policy(weights=weights), stalls_at_limit=True)
    jobs = {name: node.add(memory=MB, priority=5) for name in ("excess", "growth")}
    jobs["priority"] = node.add(memory=MB, priority=1)
    node.run(5)
    jobs["lost_work"] = node.add(memory=MB, priority=5)
    for name, job in jobs.items():
        node.set(job, memory=1200 * MB if name == "excess" else 800 * MB)
    node.run(0.2)
    node.set(jobs["growth"], growth=GB)
    node.run(0.3)
    assert node.told(Stop) == [jobs[weight]]


def test_memory_limit_stops_a_job_whatever_the_room():
    node = Node()
    job = node.add(memory=50 * MB, memory_limit=100 * MB)
    node.set(job, memory=101 * MB)
    node.run(0.1)
    assert (job.cause.ending.reason, job.cause.requeue) == (Reason.MEMORY, None)


def test_others_on_the_machine_cost_only_jobs_above_their_request():
    node = Node()
    modest, greedy = node.add(), node.add(memory=MB)
    node.set(modest, memory=900 * MB)
    node.set(greedy, memory=10 * MB)
    node.node = node.node._replace(memory_available=0)
    node.run(1)
    assert node.told(Stop) == [greedy]


def test_the_disk_offender_is_stopped():
    node = Node()
    modest, greedy = node.add(disk=50 * GB), node.add()
    node.set(modest, disk=45 * GB)
    node.set(greedy, disk=56 * GB)
    node.run(0.2)
    assert node.told(Stop) == [greedy]
    assert greedy.cause.requeue is Requeue.MORE_DISK


def test_guests_are_asked_for_only_when_cores_are_idle():
    node = Node()
    jobs = [node.add(memory=2 * GB), node.add(memory=2 * GB)]
    node.run(1)
    assert node.offer.guests.cores == 0
    node.set(jobs[0], use=0.5, runnable=1)  # it shares its CPU with some other program
    node.run(2)
    assert node.offer.guests.cores == 0
    node.set(jobs[0], use=0, runnable=0)
    node.run(1)
    assert node.offer.guests.cores > 0
    assert node.offer.guests.memory > 3 * GB


def test_a_free_core_goes_to_guests_only_if_its_memory_is_reserved():
    node = Node()
    assert (node.offer.free.cores, node.offer.guests.cores) == (2, 0)
    node.add(memory=4 * GB)
    node.run(1)
    assert (node.offer.free.cores, node.offer.guests.cores) == (1, 1)


def test_jobs_that_are_still_starting_count_as_busy():
    node = Node()
    node.idle_regulars()
    guests = [node.add(guest=True, workload=2) for _ in range(4)]
    assert [each.phase for each in guests] == [Phase.RUNNING] * 2 + [Phase.QUEUED] * 2


@pytest.mark.parametrize("allowed", [0, 1, 3])
def test_guests_per_core_is_the_limit(allowed):
    node = Node(policy=Policy(guests_per_core=allowed))
    node.idle_regulars()
    while node.offer.guests.cores:
        node.set(node.add(guest=True), use=0)
        node.run(0.5)
    assert len(node.planner.tenants) == 2 + 2 * allowed


def test_guests_are_evicted_first_when_an_owner_needs_its_memory():
    node = Node()
    owner, _ = node.idle_regulars(memory=2 * GB)
    guest = node.add(guest=True, memory=2 * GB)
    node.set(guest, memory=1900 * MB)
    node.run(1)
    node.set(owner, memory=2000 * MB)
    node.run(0.2)
    assert node.told(Stop) == [guest]
    assert guest.cause.requeue is Requeue.GUEST


@pytest.mark.parametrize("restores", [True, False])
def test_a_guest_is_promoted_when_cores_come_free(restores):
    node = Node(restores_priority=restores)
    first, _ = node.idle_regulars()
    guest, other = node.add(guest=True), node.add(guest=True)
    freed = first.cpus
    node.end(first)
    assert (guest.guest, guest.cpus, guest.idle_priority) == (False, freed, not restores)
    node.run(1)
    # Where it keeps its idle priority, only having its CPU to itself shields it.
    assert (freed[0] in other.cpus) == restores


def test_central_is_told_of_a_guest_that_finds_free_cores():
    node = Node()
    guest = node.add(guest=True)
    assert (guest.guest, node.log[-1].event) == (False, "promoted")


def test_a_reservation_blocks_promotion():
    node = Node()
    first, _ = node.idle_regulars()
    guest = node.add(guest=True)
    node.planner.reserve(True, node.now)
    node.end(first)
    assert guest.guest


def test_a_guest_that_escapes_is_paused_until_it_is_promoted():
    node = Node()
    first, _ = node.idle_regulars()
    guest = node.add(guest=True)
    node.set(guest, detached=True)
    node.run(0.2)
    assert guest.paused
    node.end(first)
    assert not guest.paused


def test_a_starved_guest_is_requeued_and_its_wait_is_not_its_ttl():
    node = Node(policy=Policy(starvation=20))
    node.idle_regulars()
    guest = node.add(guest=True, ttl=5)
    node.set(guest, use=0, runnable=1)
    node.run(19)
    assert guest.cause is None
    node.run(2)
    assert guest.cause.requeue is Requeue.GUEST


def test_a_suspended_job_lends_its_cores_and_keeps_its_ttl():
    node = Node(cores=1)
    low = node.add(ttl=5)
    node.planner.suspend(low, node.now)
    urgent = node.add()
    node.planner.resume(low, node.now)
    node.run(10)
    assert (low.paused, low.cause, urgent.cpus) == (True, None, (0,))
    node.end(urgent)
    assert (low.paused, low.cpus) == (False, (0,))


_ACTIONS = ["add", "guest", "end", "suspend", "resume", "idle", "grow", "run"]


@given(st.lists(st.tuples(st.sampled_from(_ACTIONS), st.integers(0, 99)), max_size=80))
def test_any_history_keeps_the_books_and_spares_the_modest(history):
    node = Node(cores=6, memory=8 * GB, gpus=("a", "b"))
    for action, n in history:
        tenants = list(node.planner.tenants.values())
        if action in ("add", "guest"):
            guest = action == "guest"
            node.add(cores=1 + n % 3, gpus=0 if guest else n % 2, guest=guest, workload=n % 3)
        elif action == "run":
            node.run(0.5)
        elif tenants:
            tenant = tenants[n % len(tenants)]
            if action == "end":
                node.end(tenant)
            elif action in ("idle", "grow"):
                node.set(tenant, **({"use": 0} if action == "idle" else {"growth": 8 * GB}))
            else:
                getattr(node.planner, action)(tenant, node.now)
                node.settle()
    for victim in node.told(Stop):
        assert victim.guest or victim.peak_memory > victim.resources.memory
    while node.planner.tenants:
        node.end(next(iter(node.planner.tenants.values())))
    assert node.planner.room.free == node.planner.capacity
