"""Urgent jobs suspend lower ones on a full node. Those take turns, and run again when they can."""

from collections.abc import Collection, Iterable, Iterator

from pilotage_central.scheduler.dispatch import Dispatch
from pilotage_central.scheduler.fit import Misfit, fit
from pilotage_central.scheduler.meters import Meters
from pilotage_central.scheduler.pilots import Pilot, Placement
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.reservations import Reservations
from pilotage_common.messages import Offer, Reserve, Tier
from pilotage_common.resources import Resources
from pilotage_common.states import State


class Preemption:
    def __init__(
        self,
        pilots: Collection[Pilot],
        dispatch: Dispatch,
        meters: Meters,
        reservations: Reservations,
    ) -> None:
        self._pilots, self._dispatch = pilots, dispatch
        self._meters, self._reservations = meters, reservations

    def make_room(self, job_class: JobClass, now: float) -> None:
        """Starts as many of the urgent class's jobs as suspending lower ones allows."""
        for pilot in sorted(self._pilots, key=lambda p: (len(p.preempted), p.cpu.slowness)):
            while job_class.place is not None and self._start_one(job_class, pilot, now):
                pass
            if job_class.place is None:
                return

    def resume(self, pilots: Iterable[Pilot], now: float) -> None:
        """Gives offered cores back to suspended jobs, the longest suspended first."""
        for pilot in pilots:
            for placement in list(pilot.preempted.values()) if pilot.preempted else ():
                cores = placement.job.attempt.resources.cores
                if cores > pilot.offer.free.cores:
                    break
                pilot.offer.free -= Resources(cores=cores)
                self._dispatch.resume(pilot, placement.job, "its cores are free again", now)

    def rotate(self, rotation: float, now: float) -> None:
        """Lets each job that has been suspended for long change places with one that runs."""
        for pilot in [pilot for pilot in self._pilots if pilot.preempted and pilot.connected]:
            running = list(_suspendable(pilot))
            for placement in list(pilot.preempted.values()):
                job, level = placement.job, placement.job_class.account.level
                if now - (job.attempt.suspended_at or 0) < rotation:
                    continue
                peers = [each for each in running if each.job_class.account.level <= level]
                missing = job.attempt.resources.cores - pilot.unreserved().cores
                if victims := _enough(peers, missing):
                    running = [each for each in running if each not in victims]
                    self._suspend(pilot, victims, f"to give job {job.id} its turn", now)
                    self._dispatch.resume(pilot, job, "it is its turn", now)
                    self._dispatch.send(pilot.record.id, self._reservations.order(pilot))

    def _start_one(self, job_class: JobClass, pilot: Pilot, now: float) -> bool:
        place = fit(job_class, pilot, pilot.record.info.capacity, now)
        if isinstance(place, Misfit) or not pilot.connected:
            return False
        # A pilot that fetches ahead runs short jobs, so a core will be free in a moment.
        if any(each.is_queued for each in pilot.jobs.values()):
            return False
        level, room = job_class.account.level, pilot.unreserved()
        lower = [each for each in _suspendable(pilot) if each.job_class.account.level < level]
        least = place.cores if job_class.needs.whole_node else job_class.needs.cores
        victims = _enough(lower, least - room.cores)
        room += Resources(cores=sum(each.job.attempt.resources.cores for each in victims))
        given = fit(job_class, pilot, room, now)
        if not victims or isinstance(given, Misfit) or self._meters.blocker(job_class, pilot.site):
            return False
        self._suspend(pilot, victims, f"for urgent work of the group {job_class.group}", now)
        self._dispatch.assign(job_class, pilot, given, Tier.FREE, now)
        self._dispatch.send(pilot.record.id, self._reservations.order(pilot))
        pilot.offer = Offer(0)
        return True

    def _suspend(self, pilot: Pilot, victims: list[Placement], why: str, now: float) -> None:
        # Without the reservation the pilot would give the freed cores to its guests.
        cores = sum(each.job.attempt.resources.cores for each in victims)
        self._dispatch.send(pilot.record.id, Reserve(cores, 0))
        for victim in victims:
            self._dispatch.suspend(pilot, victim.job, why, True, now)


def _suspendable(pilot: Pilot) -> Iterator[Placement]:
    for placement in pilot.occupants():
        record = placement.job.record
        if record.state is State.RUNNING and not record.killed_by:
            yield placement


def _enough(candidates: list[Placement], cores: int) -> list[Placement]:
    """The lowest first, and among equals those that were suspended longest ago, or never."""

    def order(placement: Placement) -> tuple[int, float, int]:
        job_class, last = placement.job_class, placement.job.attempt.suspended_at
        return job_class.account.level, -1 if last is None else last, job_class.needs.priority

    chosen = []
    for placement in sorted(candidates, key=order):
        if cores > 0:
            chosen.append(placement)
            cores -= placement.job.attempt.resources.cores
    return chosen if cores <= 0 else []
