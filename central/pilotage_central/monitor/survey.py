"""One look at every pilot and every unfinished submission.

Pages and metrics read the latest survey, so their cost does not grow with the grid. A survey is
taken in small steps between rounds of matching, so its figures are not all of one instant.
"""

from collections import Counter, deque
from collections.abc import Iterator
from itertools import islice

from msgspec import Struct

from pilotage_central.monitor.nodes import Nodes
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.fit import Misfit, Rule, fit
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.records import HoldKind, SubmissionRecord
from pilotage_central.scheduler.work import Run, Submission
from pilotage_common.monitoring import ANY_SITE, Backlog, Cores, Idle
from pilotage_common.states import FINAL_STATES, State
from pilotage_common.units import MINUTE

STALLED_AFTER = 10 * MINUTE
_UNFINISHED = [state for state in State if state not in FINAL_STATES]
_KEPT_SUBMISSIONS = 500
_FITS, _LEAST_CLASSES = 50_000, 4  # tried in all, and for each pilot with idle cores
# Of the reasons why waiting jobs do not fit, the first in this order is blamed.
_CAUSES = {
    Rule.MEMORY: Idle.MEMORY,
    Rule.DISK: Idle.DISK,
    Rule.TIME: Idle.TIME_LEFT,
    Rule.ESTIMATE: Idle.TIME_LEFT,
    Rule.CORES: Idle.TOO_FEW,
}


class PilotRow(Struct, gc=False):
    id: str
    site: str
    host: str
    state: str  # busy, idle, draining, quarantined or away
    mode: str
    jobs: int
    offered: int
    allocated: int
    used: float
    guests: int
    memory_used: int
    memory: int
    time_left: float | None
    idle_cause: Idle | None = None


def pilot_row(pilot: Pilot, nodes: Nodes, now: float) -> PilotRow:
    info, node = pilot.record.info, nodes.by_id.get(pilot.record.id)
    allocated = guests = 0
    for placement in pilot.jobs.values():
        if placement.is_guest:
            guests += placement.job.attempt.resources.cores
        elif placement.job.record.state is not State.SUSPENDED:
            allocated += placement.job.attempt.resources.cores
    state = "busy" if pilot.jobs else "idle"
    if not pilot.connected:
        state = "away"
    elif pilot.fence:
        state = "draining" if pilot.fence.until is None else "quarantined"
    return PilotRow(
        id=pilot.record.id,
        site=info.site,
        host=pilot.host,
        state=state,
        mode=info.mode,
        jobs=len(pilot.jobs),
        offered=info.capacity.cores,
        allocated=min(allocated, info.capacity.cores),  # jobs fetched ahead come on top
        used=node.cores_used if node and pilot.jobs else 0,
        guests=guests,
        memory_used=node.memory_used if node and pilot.jobs else 0,
        memory=info.capacity.memory,
        time_left=pilot.time_left(now),
    )


class Survey:
    def __init__(self, time: float = 0) -> None:
        self.time = time
        self.total = Cores()
        self.sites: dict[str, Cores] = {}  # by name in lower case
        self.pilots: list[PilotRow] = []
        self.pilot_kinds: Counter[tuple[str, str]] = Counter()  # by state and mode
        self.jobs = dict.fromkeys(_UNFINISHED, 0)
        self.queues: dict[tuple[str, str], Backlog] = {}
        self.stuck: deque[SubmissionRecord] = deque(maxlen=_KEPT_SUBMISSIONS)

    def steps(self, scheduler: Scheduler, nodes: Nodes) -> Iterator[None]:
        """Fills itself in. The scheduler may change between any two steps."""
        with_room = []
        for pilot in list(scheduler.pilots.values()):
            row = pilot_row(pilot, nodes, self.time)
            self.pilots.append(row)
            if row.allocated < row.offered:
                with_room.append((pilot, row))
            yield
        classes = list(scheduler.queue.classes.values())
        each = max(_LEAST_CLASSES, _FITS // (len(with_room) or 1))
        for pilot, row in with_room:
            sample = classes[:: len(classes) // each + 1]
            yield from self._blame(scheduler, pilot, row, sample)
        for row in self.pilots:
            self._add_pilot(row)
            yield
        for submission in list(scheduler.workflow.submissions.values()):
            yield from self._add_submission(submission)

    def _blame(
        self, scheduler: Scheduler, pilot: Pilot, row: PilotRow, classes: list[JobClass]
    ) -> Iterator[None]:
        yield
        if not pilot.connected or pilot.fence or pilot.offer.free.cores <= 0:
            row.idle_cause = Idle.CLOSED
            return
        if pilot in scheduler.matcher.reservations.held:
            row.idle_cause = Idle.RESERVATION
            return
        rules, limited, capacity = set(), False, pilot.record.info.capacity
        for job_class in classes:
            misfit = fit(job_class, pilot, pilot.offer.free, self.time)
            if not isinstance(misfit, Misfit):
                limited |= bool(scheduler.meters.blocker(job_class, pilot.site))
            elif misfit.rule is not Rule.CORES or job_class.needs.cores <= capacity.cores:
                rules.add(misfit.rule)
            yield
        fallback = Idle.LIMIT if limited else Idle.NO_DEMAND
        row.idle_cause = next((cause for rule, cause in _CAUSES.items() if rule in rules), fallback)

    def _add_pilot(self, row: PilotRow) -> None:
        self.pilot_kinds[row.state, row.mode] += 1
        name = row.site.lower()
        for cores in (self.total, self.sites.setdefault(name, Cores(row.site))):
            cores.pilots += 1
            cores.offered += row.offered
            cores.allocated += row.allocated
            cores.used += row.used
            cores.guests += row.guests
            if cause := row.idle_cause:
                cores.idle[cause] = cores.idle.get(cause, 0) + row.offered - row.allocated

    def _add_submission(self, submission: Submission) -> Iterator[None]:
        record = submission.record
        counts, left = record.counts, record.counts[State.WAITING]
        for state in _UNFINISHED:
            self.jobs[state] += counts[state]
        if self._is_stuck(record):
            self.stuck.append(record)
        yield
        if record.hold:
            self.jobs[State.WAITING] -= left
            self.jobs[State.HELD] += left
            return
        for run in islice(submission.runs, 1, None):
            if run.unrecorded and not run.record.closure:
                waiting = min(left, run.unrecorded)
                left -= waiting
                self._add_waiting(run, waiting)
            yield
        # Jobs that wait for another attempt are counted with the first part.
        self._add_waiting(submission.runs[0], left)

    def _is_stuck(self, record: SubmissionRecord) -> bool:
        if record.hold:
            return record.hold.kind is HoldKind.PAUSED
        quiet = self.time - record.tally.active_at > STALLED_AFTER
        return quiet and record.counts[State.WAITING] > 0 and not record.counts[State.RUNNING]

    def _add_waiting(self, run: Run, jobs: int) -> None:
        if jobs:
            record, sites = run.submission.record, run.needs.sites
            key = record.group, sites[0].lower() if len(sites) == 1 else ANY_SITE
            if (queue := self.queues.get(key)) is None:
                queue = self.queues[key] = Backlog(*key)
            queue.waiting += jobs
            queue.oldest_seconds = max(queue.oldest_seconds, self.time - record.submitted_at)
