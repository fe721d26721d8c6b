"""How many pilots each queue should get: waiting jobs are packed into the pilots it would bring.

Every factory's queues share the one demand. Those that start pilots faster are served first. Among
queues of like speed, pilots that are already queued count first, and new ones are dealt in turn.
So a slow queue's backlog never keeps a fast queue from helping. No I/O here.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from heapq import heappop, heappush
from itertools import filterfalse, groupby
from math import inf, log2

from msgspec import structs

from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.fit import Misfit, Rule, fit, share
from pilotage_central.scheduler.meters import Meter
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.records import PilotRecord
from pilotage_common.messages import Attribute, Offer, PilotInfo
from pilotage_common.resources import DEFAULT_DISK, Resources
from pilotage_common.supply import Demand, QueueReport, Shape
from pilotage_common.units import HOUR

_PROMPT_SECONDS = 60  # delays under this are all alike, and so are those within a factor of two
_MISSES = 64  # classes that are tried for what is left of one pilot
_OVERHEAD_SECONDS, _OVERHEAD_SHARE = 120, 0.15  # of a pilot's life, for starting and leaving
_SCOUT_SECONDS = 6 * HOUR  # nodes differ and change, so what one pilot found is not the last word
_ENOUGH_JOBS = 200_000  # of one class: more would not change what is queued
# What only a pilot on one of the queue's nodes can tell.
_DISCOVERED = {Rule.PLATFORM, Rule.TAGS, Rule.PACKAGES, Rule.REQUIREMENTS, Rule.DISK}
_SIZES = {Rule.CORES, Rule.MEMORY}  # and, of a whole node, these


@dataclass(eq=False)
class Source:
    """A factory's queue, as last reported."""

    site: str
    report: QueueReport
    node: PilotInfo | None  # what its latest pilot found
    node_age: float  # infinite if none has come
    heard_at: float
    demand: Demand
    # Found once for each report, since every other queue's request imagines this one's pilots too.
    misfits: dict[JobClass, Rule] = field(default_factory=dict)

    @property
    def needs_scout(self) -> bool:
        unknown = _DISCOVERED | _SIZES if self.report.shape.whole_node else _DISCOVERED
        return self.node_age > _SCOUT_SECONDS and not unknown.isdisjoint(self.misfits.values())

    @property
    def rank(self) -> int:
        return int(log2(max(1, 2 * self.report.start_delay / _PROMPT_SECONDS)))


def demand_of(scheduler: Scheduler, asking: Source, sources: list[Source], now: float) -> Demand:
    """`sources` includes the one that asks."""
    report, alone = asking.report, _Packer(_Backlog(scheduler), asking, now)
    # One more than it could have, so that a queue at its cap still sees that work waits.
    useful = alone.fill_many(report.queued + report.room + 1)
    if not useful:
        scouts = int(asking.needs_scout)
        return Demand(min(report.room, scouts) if not report.queued else 0, scouts)
    if not report.room:
        return Demand(0, useful, alone.cores)
    backlog, submit = _Backlog(scheduler), 0
    rivals = sorted((each for each in sources if each.rank <= asking.rank), key=lambda s: s.rank)
    for _, alike in groupby(rivals, key=lambda source: source.rank):
        packers = {source: _Packer(backlog, source, now) for source in alike}
        for source, packer in packers.items():
            packer.fill_many(source.report.queued)
        submit += _deal(packers)[asking]
    return Demand(submit, useful, alone.cores)


def _deal(packers: dict[Source, "_Packer"]) -> Counter[Source]:
    """Each new pilot goes to the queue that has the fewest coming."""
    dealt: Counter[Source] = Counter()
    turns = sorted((each.report.queued, order, each) for order, each in enumerate(packers))
    while turns:
        coming, order, source = heappop(turns)
        if dealt[source] < source.report.room and packers[source].fill():
            dealt[source] += 1
            heappush(turns, (coming + 1, order, source))
    return dealt


class _Backlog:
    """The waiting jobs that no imagined pilot has yet taken, and what quotas still allow."""

    def __init__(self, scheduler: Scheduler) -> None:
        self.scheduler = scheduler
        self._left: dict[JobClass, int] = {}
        self._used: dict[Meter, float] = {}

    def take(self, job_class: JobClass, site: str, most: int) -> int:
        if job_class not in self._left:
            self._left[job_class] = job_class.waiting(_ENOUGH_JOBS)
        taken = min(most, self._left[job_class])
        holdings = self.scheduler.meters.holdings(job_class, site)
        for meter, amount in holdings:
            if meter.limit < inf:
                free = meter.limit - meter.used - self._used.get(meter, 0)
                taken = min(taken, max(0, int(free / amount + 1e-9)))
        for meter, amount in holdings:
            self._used[meter] = self._used.get(meter, 0) + taken * amount
        self._left[job_class] -= taken
        return taken


class _Packer:
    """Fills one queue's pilots, one after another."""

    def __init__(self, backlog: _Backlog, source: Source, now: float) -> None:
        self.cores = 0
        self._misfits = source.misfits
        self._backlog, self._now = backlog, now
        self._pilot = _imagined_pilot(backlog.scheduler, source, now)
        self._untried = iter(backlog.scheduler.queue.classes.values())
        self._open: list[JobClass] = []  # they fit an empty pilot, and may have jobs left

    def fill_many(self, most: int) -> int:
        return next((filled for filled in range(most) if not self.fill()), most)

    def fill(self) -> bool:
        """Returns whether one more pilot would get a job."""
        room = capacity = self._pilot.record.info.capacity
        misses = 0
        for job_class in self._candidates():
            while not isinstance(given := share(job_class, capacity, room), Misfit):
                taken = self._backlog.take(job_class, self._pilot.site, _times(given, room))
                if not taken:
                    self._open.remove(job_class)
                    break
                room -= Resources(*(taken * each for each in structs.astuple(given)))
            else:
                misses += 1
            if room.cores <= 0 or misses >= _MISSES:
                break
        self.cores += capacity.cores - room.cores
        return room.cores < capacity.cores

    def _candidates(self) -> Iterator[JobClass]:
        yield from list(self._open)
        for job_class in filterfalse(self._misfits.__contains__, self._untried):
            given = fit(job_class, self._pilot, self._pilot.record.info.capacity, self._now)
            if isinstance(given, Misfit):
                self._misfits[job_class] = given.rule
            else:
                self._open.append(job_class)
                yield job_class


def _times(part: Resources, whole: Resources) -> int:
    pairs = zip(structs.astuple(part), structs.astuple(whole), strict=True)
    return int(min(has // needs for needs, has in pairs if needs))


def _imagined_pilot(scheduler: Scheduler, source: Source, now: float) -> Pilot:
    shape = source.report.shape
    capacity = _capacity(shape, source.node)
    info = PilotInfo(source.site, capacity, _attributes(shape, source.node), speed=shape.speed)
    pilot = Pilot(PilotRecord("", "", info), scheduler.learning.cpu(info), inf)
    pilot.lifetime = shape.lifetime - min(_OVERHEAD_SECONDS, _OVERHEAD_SHARE * shape.lifetime)
    pilot.ends_at, pilot.offer = now + pilot.lifetime, Offer(0, capacity)
    pilot.join_partition(scheduler.policy)
    pilot.fence = scheduler.health.fence_of(pilot)
    return pilot


def _capacity(shape: Shape, node: PilotInfo | None) -> Resources:
    asked, found = shape.capacity, node.capacity if node else shape.capacity
    size = found if shape.whole_node else asked
    cores = max(1, size.cores)
    return Resources(
        cores, size.memory, asked.disk or found.disk or cores * DEFAULT_DISK, size.gpus
    )


def _attributes(shape: Shape, node: PilotInfo | None) -> dict[str, Attribute]:
    """The next pilot may be on any host. Lists, such as tags, have both what was found and set."""
    attributes = {
        name: v for name, v in (node.attributes if node else {}).items() if name != "host"
    }
    for name, value in shape.attributes.items():
        found = attributes.get(name)
        both = isinstance(found, tuple) and isinstance(value, tuple)
        attributes[name] = (*found, *value) if both else value  # type: ignore[misc]
    return attributes
