"""Waiting work in classes. Matching looks at a class, never at its jobs."""

from bisect import bisect_left, insort
from collections.abc import Iterator
from heapq import heappop, heappush
from itertools import count

from pilotage_central.scheduler.work import Changes, Job, Run
from pilotage_common.resources import Needs
from pilotage_common.states import State

# Priority first, then the oldest submission. The serial number settles ties.
Place = tuple[int, int, int]


class JobClass:
    """One owner's waiting jobs with equal needs, oldest first."""

    __slots__ = ("entries", "needs", "owner", "place")

    def __init__(self, owner: str, needs: Needs) -> None:
        self.owner = owner
        self.needs = needs
        self.entries: list[tuple[int, int, int, Run | Job]] = []
        self.place: Place | None = None


class Queue:
    def __init__(self) -> None:
        self.classes: dict[tuple[str, Needs], JobClass] = {}
        self.order: list[tuple[Place, JobClass]] = []
        self.fresh: set[JobClass] = set()  # not yet tried against every open offer
        self._serial = count()

    def add(self, entry: Run | Job) -> None:
        submission = entry.submission.record
        key = (submission.owner, entry.needs)
        job_class = self.classes.get(key)
        if job_class is None:
            job_class = self.classes[key] = JobClass(*key)
        index = entry.index if isinstance(entry, Job) else entry.first + entry.part.count
        heappush(job_class.entries, (submission.id, index, next(self._serial), entry))
        self.fresh.add(job_class)
        self.tidy(job_class)

    def take(self, job_class: JobClass, changes: Changes) -> Iterator[Job]:
        """Yields the waiting jobs of the class's oldest submission. Call `tidy` afterwards."""
        entries = job_class.entries
        oldest = entries[0][0]
        while entries and entries[0][0] == oldest:
            entry = entries[0][-1]
            if not _is_waiting(entry, job_class):
                heappop(entries)
            elif isinstance(entry, Run):
                yield changes.record(entry)
            else:
                heappop(entries)
                yield entry

    def tidy(self, job_class: JobClass) -> None:
        """Drops entries that were killed or taken, and puts the class in its place."""
        entries = job_class.entries
        while entries and not _is_waiting(entries[0][-1], job_class):
            heappop(entries)
        if job_class.place is not None:
            if entries and entries[0][0] == job_class.place[1]:
                return
            del self.order[bisect_left(self.order, (job_class.place,))]
            job_class.place = None
        if entries:
            job_class.place = (-job_class.needs.priority, entries[0][0], next(self._serial))
            insort(self.order, (job_class.place, job_class))
        else:
            self.classes.pop((job_class.owner, job_class.needs), None)
            self.fresh.discard(job_class)

    def tidy_for(self, entry: Run | Job) -> None:
        if job_class := self.classes.get((entry.submission.record.owner, entry.needs)):
            self.tidy(job_class)


def _is_waiting(entry: Run | Job, job_class: JobClass) -> bool:
    # A killed entry stays in its heap until it surfaces, so by then it may be in any state.
    if isinstance(entry, Run):
        return bool(entry.unrecorded and not entry.record.closure and not entry.unfinished_parents)
    return entry.record.state is State.WAITING and entry.needs == job_class.needs
