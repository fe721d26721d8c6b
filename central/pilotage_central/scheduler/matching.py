"""Pairs waiting classes with open offers.

After a round no waiting job may start on any open offer. So the next round tries only what has
changed: every class against the new offers, and the fresh classes against all offers.

Free cores go first, then places to fetch ahead, then places for guests. Each kind goes to urgent
groups, then to the groups' claims, and then by fair share, one job at a time.
"""

from collections.abc import Collection, Iterable
from functools import cached_property
from heapq import heapify, heappop, heapreplace
from itertools import islice
from math import inf

from pilotage_central.scheduler.dispatch import Dispatch
from pilotage_central.scheduler.fit import Misfit, Rule, fit, needs_more_time, share
from pilotage_central.scheduler.meters import Meters
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.preemption import Preemption
from pilotage_central.scheduler.queue import JobClass, Queue
from pilotage_central.scheduler.reservations import Reservations
from pilotage_central.scheduler.shares import Account, Claim, Shares
from pilotage_common.messages import Tier
from pilotage_common.resources import Resources
from pilotage_jdl.expressions import compile_expression

_FREE, _AHEAD, _GUEST = Tier.FREE, Tier.AHEAD, Tier.GUEST
_RECALL_SEARCH = 256  # jobs looked at for each idle pilot
_RETRY_SECONDS, _RETRIED_AT_ONCE = 30, 16

_Heap = list[tuple[int, float, int, Account]]


class Matcher:
    def __init__(
        self,
        policy: Policy,
        pilots: Collection[Pilot],
        queue: Queue,
        shares: Shares,
        meters: Meters,
        dispatch: Dispatch,
    ) -> None:
        self.queue, self.shares, self.meters, self.dispatch = queue, shares, meters, dispatch
        self.reservations = Reservations(policy, pilots, dispatch, meters)
        self.preemption = Preemption(pilots, dispatch, meters, self.reservations)
        # Dictionaries serve as sets that keep their order, so that a round is repeatable.
        self.open: dict[Pilot, None] = {}
        self.changed: dict[Pilot, None] = {}

    def offer_changed(self, pilot: Pilot) -> None:
        self.open.pop(pilot, None)
        if pilot.has_room:
            self.open[pilot] = self.changed[pilot] = None
        else:
            self.changed.pop(pilot, None)

    def retry_old_offers(self, now: float) -> None:
        """What fits also changes with the time, and as CPUs become better known."""
        for pilot in list(islice(self.open, _RETRIED_AT_ONCE)) if self.queue.classes else ():
            if now - pilot.tried_at >= _RETRY_SECONDS:
                self.offer_changed(pilot)

    def round(self, now: float) -> None:
        """Assigns all that it can, and recalls for idle pilots what waits on busy ones."""
        reservations = self.reservations
        while True:
            if reservations.held:
                reservations.refresh(self.changed, now)
                reservations.release_unwanted()
            while reservations.released:
                self.offer_changed(reservations.released.pop())
            if not self.changed and not self.queue.fresh:
                break
            changed = list(self.changed)
            self._match(changed, now)
            self.changed.clear()
            self.queue.fresh.clear()
            for pilot in changed:
                pilot.tried_at = now
                if pilot.offer.free.cores > 0 and self.dispatch.ahead:
                    self._recall_for(pilot, now)
        reservations.announce()

    def _match(self, changed: list[Pilot], now: float) -> None:
        shares = self.shares
        everyone = list(self.open) if self.queue.fresh else []
        for tier in (_FREE, _AHEAD, _GUEST):
            if tier is not _FREE and not shares.root.active:
                return
            offers = _with_room(changed, tier), _with_room(everyone, tier)
            if shares.has_groups:
                self._serve_groups(tier, offers, now)
            elif tier is _FREE:  # the urgent group may have been removed
                self.preemption.resume(changed, now)
            if shares.root.active and (offers[0] or offers[1]):
                _Pass(self, tier, *offers, now).serve_all()

    def _serve_groups(
        self, tier: Tier, offers: tuple[list[Pilot], list[Pilot]], now: float
    ) -> None:
        if tier is _GUEST:
            return
        for claim in self.shares.urgent_claims():
            _Pass(self, tier, *offers, now).serve_claim(claim)
        if tier is _FREE:
            for job_class in _in_order(each for each in self.queue.fresh if each.urgent):
                self.preemption.make_room(job_class, now)
            self.preemption.resume(self.changed, now)
        if sites := dict.fromkeys(pilot.site for pilots in offers for pilot in pilots):
            for claim in self.shares.claims(sites):
                here = [[p for p in each if claim.site in (None, p.site)] for each in offers]
                _Pass(self, tier, here[0], here[1], now).serve_claim(claim)

    def _recall_for(self, idle: Pilot, now: float) -> None:
        if idle.preempted or idle in self.reservations.held:
            return
        room, ahead = idle.offer.free, self.dispatch.ahead
        latest = islice(reversed(ahead.items()), _RECALL_SEARCH)
        for placement in [each for token, each in latest if token not in idle.jobs]:
            given = fit(placement.job_class, idle, room, now)
            if not isinstance(given, Misfit):
                room -= given
                self.dispatch.recall(placement.job)
            if room.cores <= 0:
                return


class _Pass:
    """Hands out one kind of room. Room only shrinks, so what failed once is not tried again."""

    def __init__(
        self, matcher: Matcher, tier: Tier, changed: list[Pilot], everyone: list[Pilot], now: float
    ) -> None:
        """The lists have the fastest pilot last, and lose full pilots from that end."""
        self._matcher, self._tier, self._now = matcher, tier, now
        self._changed, self._everyone = changed, everyone
        self._heaps: dict[Account, _Heap] = {}
        self._next_class: dict[Account, int] = {}
        self._untried: dict[JobClass, tuple[list[Pilot], int]] = {}
        self._by_site: dict[bool, dict[str, list[Pilot]]] = {}  # of `everyone`, and of `changed`
        self._refused: dict[str, set[Pilot]] = {}  # by `Requirements`, which classes often share

    def serve_all(self) -> None:
        heap = _heap(self._matcher.shares.root.active)
        while self._has_room() and self._turn_among(heap, alone=True):
            pass

    def serve_claim(self, claim: Claim) -> None:
        heap = _heap(claim.groups)
        while claim.unmet and self._has_room() and self._turn_among(heap, alone=False):
            pass

    @cached_property
    def _most_time(self) -> float:
        """Pilots near their end offer cores that most classes cannot use: this skips those."""
        ends = (pilot.ends_at for pilot in (*self._changed, *self._everyone))
        return max((inf if end is None else end for end in ends), default=0) - self._now

    def _has_room(self) -> bool:
        for pilots in (self._changed, self._everyone):
            self._drop_full(pilots)
        return bool(self._changed or self._everyone)

    def _drop_full(self, pilots: list[Pilot]) -> None:
        while pilots and _room(pilots[-1], self._tier) is None:
            pilots.pop()

    def _turn_among(self, heap: _Heap, alone: bool) -> bool:
        """Serves the first account that can start a job. One that is `alone` may start many."""
        while heap:
            account = heap[0][-1]
            if self._turn_of(account, alone and len(heap) == 1):
                heapreplace(heap, account.standing())
                return True
            heappop(heap)
        return False

    def _turn_of(self, account: Account, alone: bool) -> bool:
        if not (order := account.order):
            if (heap := self._heaps.get(account)) is None:
                heap = self._heaps[account] = _heap(account.active)
            return self._turn_among(heap, alone)
        # Serving a class can only move it back, so the classes before this position stay put.
        for position in range(self._next_class.get(account, 0), len(order)):
            job_class = order[position][1]
            # The first class mostly fits, and so should not pay for the shortcut.
            if position and needs_more_time(job_class, self._most_time):
                continue
            if self._serve(job_class, alone):
                self._next_class[account] = position
                return True
        return False

    def _serve(self, job_class: JobClass, alone: bool) -> bool:
        matcher, tier, now, place = self._matcher, self._tier, self._now, job_class.place
        pilots, left = self._untried.get(job_class) or self._candidates(job_class)
        self._drop_full(pilots)
        left, served, cramped = min(left, len(pilots)), False, None
        refused = self._refused.setdefault(job_class.needs.requirements, set())
        while left:
            pilot = pilots[left - 1]
            given = pilot not in refused and self._grant(job_class, pilot)
            if type(given) is Resources:
                _consume(pilot, tier, given)
                matcher.dispatch.assign(job_class, pilot, given, tier, now)
                if not pilot.has_room:
                    matcher.open.pop(pilot, None)
                served = True
                if not alone or job_class.place is not place:
                    break
            else:
                left -= 1
                cramped = pilot if given else cramped
        self._untried[job_class] = pilots, left
        if cramped and not left:
            matcher.reservations.request(job_class, cramped, now)
        return served

    def _candidates(self, job_class: JobClass) -> tuple[list[Pilot], int]:
        fresh = job_class in self._matcher.queue.fresh
        pilots = self._everyone if fresh else self._changed
        if sites := job_class.needs.sites:
            if fresh not in self._by_site:
                self._by_site[fresh] = _grouped_by_site(pilots)
            pilots = _at_sites(self._by_site[fresh], sites)
        if job_class.needs.rank:
            rank = compile_expression(job_class.needs.rank)
            pilots = sorted(pilots, key=lambda pilot: rank.score(pilot.attributes_at(self._now)))
        return pilots, len(pilots)

    def _grant(self, job_class: JobClass, pilot: Pilot) -> Resources | bool:
        """What the job is given, or else whether it was refused only for its size."""
        matcher, tier = self._matcher, self._tier
        room = _room(pilot, tier)
        if room is None or (pilot.preempted and not job_class.urgent):
            return False
        given = fit(job_class, pilot, room, self._now)
        if isinstance(given, Misfit):
            if given.rule is Rule.REQUIREMENTS:
                self._refused[job_class.needs.requirements].add(pilot)
            return given.rule is Rule.CORES or given.rule is Rule.MEMORY
        if matcher.meters.in_use and matcher.meters.blocker(job_class, pilot.site):
            return False
        reservation = matcher.reservations.held.get(pilot)
        if tier is not _FREE:
            if reservation and reservation.job_class is not job_class:
                return False
            return given if _suits_tier(job_class, pilot, tier) else True
        if reservation and not matcher.reservations.enter(pilot, job_class, given, self._now):
            return True
        return given


def _heap(accounts: Iterable[Account]) -> _Heap:
    heap = [account.standing() for account in accounts]
    heapify(heap)
    return heap


def _in_order(classes: Iterable[JobClass]) -> list[JobClass]:
    return sorted(classes, key=lambda each: (-each.account.level, each.place))


def _with_room(pilots: list[Pilot], tier: Tier) -> list[Pilot]:
    """The fastest last, and among equals the oldest offer."""
    if not pilots:
        return []
    usable = [pilot for pilot in reversed(pilots) if _room(pilot, tier) is not None]
    if len(usable) > 1:
        usable.sort(key=lambda pilot: -pilot.cpu.slowness)
    return usable


def _grouped_by_site(pilots: list[Pilot]) -> dict[str, list[Pilot]]:
    groups: dict[str, list[Pilot]] = {}
    for pilot in pilots:
        groups.setdefault(pilot.site, []).append(pilot)
    return groups


def _at_sites(by_site: dict[str, list[Pilot]], sites: tuple[str, ...]) -> list[Pilot]:
    """Spares a class from being tried on every pilot elsewhere. The fastest stays last."""
    if len(sites) == 1:
        return by_site.get(sites[0].lower(), [])
    names = dict.fromkeys(site.lower() for site in sites)
    pilots = (pilot for name in names for pilot in by_site.get(name, ()))
    return sorted(pilots, key=lambda pilot: -pilot.cpu.slowness)


def _room(pilot: Pilot, tier: Tier) -> Resources | None:
    offer = pilot.offer
    if tier is _FREE:
        return offer.free if offer.free.cores > 0 else None
    if tier is _AHEAD:
        return offer.ahead_each if offer.ahead else None
    if offer.guests.cores <= 0:
        return None
    # A guest that states no memory is admitted by what it really uses, which the pilot judges.
    capacity = pilot.record.info.capacity
    return Resources(offer.guests.cores, capacity.memory, offer.guests.disk)


def _suits_tier(job_class: JobClass, pilot: Pilot, tier: Tier) -> bool:
    needs = job_class.needs
    if needs.whole_node or needs.max_cores or needs.gpus:
        return False
    if tier is _AHEAD:
        return True
    # A guest must fit the measured room, and the slot, or it could never be promoted.
    capacity = pilot.record.info.capacity
    return (
        needs.oversubscribe
        and not job_class.urgent
        and (needs.memory or 0) <= pilot.offer.guests.memory
        and not isinstance(share(job_class, capacity, capacity), Misfit)
    )


def _consume(pilot: Pilot, tier: Tier, given: Resources) -> None:
    offer = pilot.offer
    if tier is _FREE:
        offer.free -= given
    elif tier is _AHEAD:
        offer.ahead -= 1
    else:
        offer.guests -= Resources(cores=given.cores)
