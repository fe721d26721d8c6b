"""Waiting work in classes. Matching looks at a class, never at its jobs."""

from bisect import bisect_left, insort
from heapq import heappop, heappush
from itertools import count

from pilotage_central.scheduler.learning import Learning, Workload
from pilotage_central.scheduler.shares import URGENT, Account, Shares
from pilotage_central.scheduler.work import Changes, Job, Run
from pilotage_common.resources import Needs
from pilotage_common.spec import JobSpec

# Priority first, then the oldest submission. The serial number settles ties.
Place = tuple[int, int, int]
# Submission, index, serial number. It is void unless its entry still holds it.
Ticket = tuple[int, int, int, "JobClass", Run | Job]


class JobClass:
    """One owner's jobs of one workload with equal needs. Those that wait are kept oldest first."""

    __slots__ = ("account", "group", "needs", "owner", "place", "tickets", "urgent", "workload")

    def __init__(
        self, account: Account, owner: str, group: str, needs: Needs, workload: Workload
    ) -> None:
        self.account, self.owner, self.group = account, owner, group
        self.needs, self.workload = needs, workload
        self.urgent = account.level >= URGENT
        self.tickets: list[Ticket] = []
        self.place: Place | None = None

    @property
    def key(self) -> tuple[Account, str, str, Needs, Workload]:
        return self.account, self.owner, self.group, self.needs, self.workload

    def waiting(self, enough: int) -> int:
        """How many jobs wait, counting no further than `enough`."""
        found = 0
        for ticket in self.tickets:
            if (entry := ticket[-1]).ticket is ticket:
                found += entry.unrecorded if isinstance(entry, Run) else 1
                if found >= enough:
                    return enough
        return found

    def outranks(self, other: "JobClass") -> bool:
        """By priority alone. A job's own `Priority` counts only within the queue that it is in."""
        if self.account.level != other.account.level:
            return self.account.level > other.account.level
        mine, theirs = (
            each if each.stored else each.parent for each in (self.account, other.account)
        )
        return mine is theirs and self.needs.priority > other.needs.priority


class Queue:
    def __init__(self, shares: Shares, learning: Learning) -> None:
        self.classes: dict[tuple[Account, str, str, Needs, Workload], JobClass] = {}
        self.fresh: set[JobClass] = set()  # not yet tried against every open offer
        self._shares, self._learning = shares, learning
        self._serial = count()

    def clear(self) -> None:
        for job_class in self.classes.values():
            for *_, entry in job_class.tickets:
                entry.ticket = None
        self.classes.clear()
        self.fresh.clear()

    def classify(
        self, owner: str, group: str, submission: int, spec: JobSpec, needs: Needs
    ) -> JobClass:
        """Returns the class that such a job is in, or would be in."""
        account = self._shares.account(owner, group, submission, needs.priority)
        key = (account, owner, group, needs, self._learning.workload(owner, spec))
        return self.classes.get(key) or JobClass(*key)

    def class_of(self, entry: Run | Job) -> JobClass:
        record = entry.submission.record
        run = entry.run if isinstance(entry, Job) else entry
        return self.classify(record.owner, record.group, record.id, run.part.spec, entry.needs)

    def add(self, entry: Run | Job) -> None:
        if entry.ticket is None:
            job_class = self.class_of(entry)
            if job_class.place is None:
                self.classes[job_class.key] = job_class
            index = entry.index if isinstance(entry, Job) else entry.first + entry.part.count
            entry.ticket = (entry.submission.record.id, index, next(self._serial), job_class, entry)
            heappush(job_class.tickets, entry.ticket)
            self.fresh.add(job_class)
            self._tidy(job_class)

    def remove(self, entry: Run | Job) -> None:
        if ticket := entry.ticket:
            entry.ticket = None
            self._tidy(ticket[3])

    def take(self, job_class: JobClass, changes: Changes) -> Job:
        """The class must have a `place`. It loses it with its last job."""
        entry = job_class.tickets[0][-1]
        if isinstance(entry, Job):
            self.remove(entry)
            return entry
        job = changes.record(entry)
        if not entry.unrecorded:
            self.remove(entry)
        return job

    def _tidy(self, job_class: JobClass) -> None:
        """Drops void tickets from the front, and puts the class in its place."""
        tickets, account = job_class.tickets, job_class.account
        while tickets and tickets[0][-1].ticket is not tickets[0]:
            heappop(tickets)
        if job_class.place is not None:
            if tickets and tickets[0][0] == job_class.place[1]:
                return
            del account.order[bisect_left(account.order, (job_class.place,))]
            job_class.place = None
        if tickets:
            job_class.place = (-job_class.needs.priority, tickets[0][0], next(self._serial))
            insort(account.order, (job_class.place, job_class))
            account.activate()
        else:
            del self.classes[job_class.key]
            self.fresh.discard(job_class)
            account.deactivate()
