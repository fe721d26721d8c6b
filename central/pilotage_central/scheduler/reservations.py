"""Holds a few pilots for large jobs, which would otherwise lose each freed core to a small one.

Other work may still start on a reserved pilot if it outranks the large job, if it ends before the
room is expected to be there, or if it leaves that room alone.
"""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from itertools import chain, islice
from math import ceil, inf

from pilotage_central.scheduler.dispatch import Dispatch
from pilotage_central.scheduler.fit import Misfit, fit, longest_time
from pilotage_central.scheduler.meters import Meters
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.queue import JobClass
from pilotage_common.messages import Reserve
from pilotage_common.resources import Resources

_COMPARED = 32  # pilots, when choosing one to reserve
NO_RESERVE = Reserve(0, 0)


@dataclass(slots=True)
class Reservation:
    job_class: JobClass
    wanted: Resources
    due: float  # when the room is expected; infinite if a job in the way has no known end
    spare: Resources  # what will be left over then
    announced: bool = False

    def admits(self, job_class: JobClass, pilot: Pilot, given: Resources, now: float) -> bool:
        return (
            job_class is self.job_class
            or self.is_backfill(job_class, pilot, now)
            or self.spare.holds(given)
            or job_class.outranks(self.job_class)
        )

    def is_backfill(self, job_class: JobClass, pilot: Pilot, now: float) -> bool:
        return now + longest_time(job_class, pilot) <= self.due < inf


def forecast_room(job_class: JobClass, pilot: Pilot, now: float) -> Reservation | None:
    """When the pilot would have room for the job, if nothing else started there."""
    wanted = fit(job_class, pilot, pilot.record.info.capacity, now)
    if isinstance(wanted, Misfit) or not pilot.connected:
        return None
    if job_class.needs.max_cores:  # it would take more, but can start with less
        least = Resources(job_class.needs.cores, wanted.memory, wanted.disk, wanted.gpus)
        narrow = fit(job_class, pilot, least, now)
        wanted = wanted if isinstance(narrow, Misfit) else narrow
    room, due = pilot.unreserved(), now
    ends = [(pilot.expected_end(each, now), each.reserved) for each in pilot.occupants()]
    for end, freed in sorted(ends, key=lambda each: each[0]):
        if room.holds(wanted):
            break
        room, due = room + freed, end
    return Reservation(job_class, wanted, due, room - wanted)


class Reservations:
    def __init__(
        self, policy: Policy, pilots: Collection[Pilot], dispatch: Dispatch, meters: Meters
    ) -> None:
        self.policy = policy
        self.held: dict[Pilot, Reservation] = {}
        self.released: list[Pilot] = []  # their offers are open to all again
        self._pilots, self._dispatch, self._meters = pilots, dispatch, meters
        self._told: dict[Pilot, Reserve] = {}
        self._offset = 0

    def request(self, job_class: JobClass, cramped: Pilot, now: float) -> None:
        """It is the class's turn, but its job is too large for the room on `cramped`."""
        own = sum(each.job_class is job_class for each in self.held.values())
        outranked = None
        if len(self.held) >= ceil(self.policy.reserve_fraction * len(self._pilots)):
            lesser = (p for p, each in self.held.items() if job_class.outranks(each.job_class))
            if (outranked := next(lesser, None)) is None:
                return
        if job_class.waiting(own + 1) <= own or not _is_large(job_class, cramped, now):
            return
        unreserved = (pilot for pilot in (cramped, *self._some()) if pilot not in self.held)
        options = [
            (pilot, reservation)
            for pilot in dict.fromkeys(chain(unreserved, [outranked] if outranked else []))
            if (reservation := self._forecast(job_class, pilot, now))
        ]
        if options:
            if outranked:
                self.release(outranked)
            pilot, reservation = min(options, key=lambda option: _cost(*option))
            self.held[pilot] = reservation

    def enter(self, pilot: Pilot, job_class: JobClass, given: Resources, now: float) -> bool:
        """Whether the job may start on this reserved pilot. If so, the caller must start it."""
        reservation = self.held[pilot]
        if not reservation.admits(job_class, pilot, given, now):
            return False
        if reservation.job_class is job_class:
            self.release(pilot)
        elif not reservation.is_backfill(job_class, pilot, now):
            reservation.spare -= given
        return True

    def refresh(self, pilots: Iterable[Pilot], now: float) -> None:
        for pilot in [pilot for pilot in pilots if pilot in self.held]:
            if reservation := self._forecast(self.held[pilot].job_class, pilot, now):
                self.held[pilot] = reservation
            else:
                self.release(pilot)

    def release(self, pilot: Pilot) -> None:
        if self.held.pop(pilot, None):
            self.released.append(pilot)

    def release_unwanted(self) -> None:
        """Gives up those for which no job is waiting any more, the furthest off first."""
        by_class: dict[JobClass, list[Pilot]] = {}
        for pilot, reservation in self.held.items():
            by_class.setdefault(reservation.job_class, []).append(pilot)
        for job_class, pilots in by_class.items():
            if (wanted := job_class.waiting(len(pilots))) < len(pilots):
                for pilot in sorted(pilots, key=lambda pilot: self.held[pilot].due)[wanted:]:
                    self.release(pilot)

    def forget(self, pilot: Pilot) -> None:
        self.held.pop(pilot, None)
        self._told.pop(pilot, None)

    def order(self, pilot: Pilot) -> Reserve:
        """What the pilot was last told."""
        return self._told.get(pilot, NO_RESERVE)

    def announce(self) -> None:
        for pilot in [pilot for pilot in self._told if pilot not in self.held]:
            del self._told[pilot]
            self._dispatch.send(pilot.record.id, NO_RESERVE)
        for pilot, reservation in self.held.items():
            if not reservation.announced:
                reservation.announced = True
                self._announce(pilot, reservation)

    def _announce(self, pilot: Pilot, reservation: Reservation) -> None:
        # A pilot that runs only the class's own jobs may go on promoting and fetching them.
        key, wanted = reservation.job_class.key, reservation.wanted
        if pilot not in self._told and any(
            each.job_class.key != key for each in pilot.jobs.values()
        ):
            self._told[pilot] = Reserve(wanted.cores, wanted.memory)
            self._dispatch.send(pilot.record.id, self._told[pilot])
            self._dispatch.recall_ahead(pilot)

    def _forecast(self, job_class: JobClass, pilot: Pilot, now: float) -> Reservation | None:
        blocked = self._meters.blocker(job_class, pilot.site)
        return None if blocked else forecast_room(job_class, pilot, now)

    def _some(self) -> Iterable[Pilot]:
        """Different ones each time, so that a large pool costs no more than a small one."""
        self._offset = (self._offset + _COMPARED) % len(self._pilots)
        twice = chain(self._pilots, self._pilots)
        return islice(twice, self._offset, self._offset + _COMPARED)


def _is_large(job_class: JobClass, pilot: Pilot, now: float) -> bool:
    capacity = pilot.record.info.capacity
    wanted = fit(job_class, pilot, capacity, now)
    if isinstance(wanted, Misfit):
        return False
    needs = job_class.needs
    stated = needs.memory or job_class.workload.memory or 0
    return needs.cores > 1 or needs.whole_node or stated * capacity.cores > capacity.memory


def _cost(pilot: Pilot, reservation: Reservation) -> tuple[bool, float, float, float]:
    """By preference a pilot that will still have time for the job, and then the soonest."""
    due = reservation.due
    late = due < inf and isinstance(
        fit(reservation.job_class, pilot, reservation.wanted, due), Misfit
    )
    missing = reservation.wanted.cores - pilot.offer.free.cores
    return late, due, missing, -(inf if pilot.ends_at is None else pilot.ends_at)
