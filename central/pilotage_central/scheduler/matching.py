"""Pairs waiting classes with open offers.

After a round no waiting job fits any open offer. So the next round tries only what has changed:
every class against the new offers, and the fresh classes against all offers.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator

from pilotage_central.scheduler.fit import Misfit, fit, share
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import JobClass, Queue
from pilotage_central.scheduler.work import Changes, Job
from pilotage_common.messages import Tier
from pilotage_common.resources import Needs, Resources
from pilotage_jdl.expressions import compile_expression

Assigner = Callable[[Job, Pilot, Resources, Tier], None]


class Matcher:
    def __init__(self, queue: Queue, assign: Assigner) -> None:
        self._queue = queue
        self._assign = assign
        # Dictionaries serve as sets that keep their order, so that a round is repeatable.
        self.open: dict[Pilot, None] = {}
        self.changed: dict[Pilot, None] = {}

    def offer_changed(self, pilot: Pilot) -> None:
        if pilot.has_room:
            self.open[pilot] = self.changed[pilot] = None
        else:
            self.open.pop(pilot, None)
            self.changed.pop(pilot, None)

    def round(self, changes: Changes, now: float) -> list[Pilot]:
        """Assigns all that it can. Returns the pilots whose new offer still has free cores."""
        queue = self._queue
        for job_class in self._classes_in_order():
            pilots = self.open if job_class in queue.fresh else self.changed
            for pilot in self._serve(job_class, pilots, changes, now):
                if not pilot.has_room:
                    self.offer_changed(pilot)
            queue.tidy(job_class)
        idle = [pilot for pilot in self.changed if pilot.offer.free.cores > 0]
        self.changed.clear()
        queue.fresh.clear()
        return idle

    def _classes_in_order(self) -> Iterator[JobClass]:
        # Serving a class moves it to the place of its next submission, where it comes up again.
        order, fresh = self._queue.order, self._queue.fresh
        position = 0
        while position < len(order) and (self.changed or (fresh and self.open)):
            place, job_class = order[position]
            position += 1
            if self.changed or job_class in fresh:
                yield job_class
                if job_class.place != place:
                    position = bisect_right(order, place, key=lambda entry: entry[0])

    def _serve(
        self, job_class: JobClass, pilots: Iterable[Pilot], changes: Changes, now: float
    ) -> set[Pilot]:
        """Hands out the class's oldest submission, and returns the pilots that took some."""
        needs, owner = job_class.needs, job_class.owner
        if needs.rank:
            rank = compile_expression(needs.rank)
            pilots = sorted(pilots, key=lambda pilot: -rank.score(pilot.attributes_at(now)))
        jobs = self._queue.take(job_class, changes)
        served: set[Pilot] = set()
        for tier in _tiers(needs):
            for pilot in pilots:
                while (room := _room(pilot, tier)) is not None:
                    given = fit(needs, owner, pilot, room, now)
                    if isinstance(given, Misfit) or _too_large(needs, pilot, tier):
                        break
                    if (job := next(jobs, None)) is None:
                        return served
                    _consume(pilot, tier, given)
                    self._assign(job, pilot, given, tier)
                    served.add(pilot)
        return served


def _tiers(needs: Needs) -> tuple[Tier, ...]:
    if needs.whole_node or needs.max_cores or needs.gpus:
        return (Tier.FREE,)
    return (Tier.FREE, Tier.AHEAD, Tier.GUEST) if needs.oversubscribe else (Tier.FREE, Tier.AHEAD)


def _room(pilot: Pilot, tier: Tier) -> Resources | None:
    offer = pilot.offer
    if tier is Tier.FREE:
        return offer.free if offer.free.cores > 0 else None
    if tier is Tier.AHEAD:
        return offer.ahead_each if offer.ahead else None
    if offer.guests.cores <= 0:
        return None
    # A guest that states no memory is admitted by what it really uses, which the pilot judges.
    capacity = pilot.record.info.capacity
    return Resources(offer.guests.cores, capacity.memory, offer.guests.disk)


def _too_large(needs: Needs, pilot: Pilot, tier: Tier) -> bool:
    """A guest must fit the measured room, and the slot, or it could never be promoted."""
    capacity = pilot.record.info.capacity
    return tier is Tier.GUEST and (
        (needs.memory or 0) > pilot.offer.guests.memory
        or isinstance(share(needs, capacity, capacity), Misfit)
    )


def _consume(pilot: Pilot, tier: Tier, given: Resources) -> None:
    offer = pilot.offer
    if tier is Tier.FREE:
        offer.free -= given
    elif tier is Tier.AHEAD:
        offer.ahead -= 1
    else:
        offer.guests -= Resources(cores=given.cores)
