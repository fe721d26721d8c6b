"""Submissions, parts and jobs that are in memory, and the one place where their states change."""

from bisect import bisect_right
from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from msgspec import structs

from pilotage_central.scheduler.records import (
    Attempt,
    Closure,
    Fact,
    JobRecord,
    PartRecord,
    SubmissionRecord,
)
from pilotage_common.api import Event
from pilotage_common.parts import Part
from pilotage_common.resources import Needs
from pilotage_common.results import Ending
from pilotage_common.spec import JobSpec
from pilotage_common.states import FINAL_STATES, TRANSITIONS, Reason, State

if TYPE_CHECKING:
    from pilotage_central.scheduler.queue import Ticket

MAX_EVENTS = 200


class Submission:
    __slots__ = ("counted", "generation", "live", "record", "runs")

    def __init__(
        self, record: SubmissionRecord, parts: Sequence[Part], progress: Iterable[PartRecord]
    ) -> None:
        self.record = record
        self.live: dict[int, Job] = {}  # unfinished jobs that have a record
        self.runs: list[Run] = []
        self.counted = 0  # of its waiting jobs, against the quotas
        self.generation = 0  # goes up when a kill or a resubmission outdates its ended jobs
        first = 0
        for position, (part, part_record) in enumerate(zip(parts, progress, strict=True)):
            self.runs.append(Run(self, position, first, part, part_record))
            if part_record.needs:
                self.runs[-1].set_needs(part_record.needs)
            first += part.count
        for run in self.runs:
            for dependency in run.part.after:
                self.runs[dependency.part].children.append(run)
        self.count_parents()

    def count_parents(self) -> None:
        for run in self.runs:
            parents = (self.runs[dependency.part] for dependency in run.part.after)
            run.unfinished_parents = sum(1 for parent in parents if parent.record.unfinished)

    def recount(self) -> None:
        """Brings the totals into line with the live jobs, in case one's row was replaced."""
        counts, live = self.record.counts, Counter(job.record.state for job in self.live.values())
        for state in counts.keys() - FINAL_STATES - {State.WAITING}:
            counts[State.WAITING] += counts[state] - live[state]
            counts[state] = live[state]

    def live_jobs(self, index: int | None, states: Collection[State]) -> list["Job"]:
        """Those in these states, of all its jobs or of the one at `index`."""
        jobs = self.live.values() if index is None else [self.live.get(index)]
        return [job for job in jobs if job and job.record.state in states]

    def run_of(self, index: int) -> "Run":
        return self.runs[bisect_right(self.runs, index, key=lambda run: run.first) - 1]

    @property
    def unfinished(self) -> int:
        counts = self.record.counts
        return self.record.count - counts[State.DONE] - counts[State.FAILED] - counts[State.KILLED]


@dataclass(eq=False, slots=True)
class Run:
    """A part on its way. It stands in the queue for all its jobs that have no record."""

    submission: Submission
    position: int
    first: int
    part: Part
    record: PartRecord
    children: list["Run"] = field(default_factory=list)
    unfinished_parents: int = 0
    blocked: dict["Job", None] = field(default_factory=dict)  # with a record, waiting for parents
    ticket: "Ticket | None" = None  # set while it is in the queue

    @property
    def needs(self) -> Needs:
        return self.part.spec.needs

    @property
    def unrecorded(self) -> int:
        return self.part.count - self.record.next - len(self.record.touched)

    def set_needs(self, needs: Needs) -> None:
        self.record.needs = needs
        self.part = structs.replace(self.part, spec=structs.replace(self.part.spec, needs=needs))

    def has_record(self, index: int) -> bool:
        offset = index - self.first
        return offset < self.record.next or offset in self.record.touched

    def spec(self, index: int) -> JobSpec:
        return self.part.job(index - self.first, self.submission.record.id, self.first)


@dataclass(eq=False, slots=True)
class Job:
    run: Run
    index: int
    record: JobRecord
    ticket: "Ticket | None" = None  # set while it is in the queue
    _input_digests: frozenset[str | None] | None = None

    @property
    def input_digests(self) -> frozenset[str | None]:
        if self._input_digests is None:
            self._input_digests = frozenset(
                each.digest for each in self.run.spec(self.index).inputs
            )
        return self._input_digests

    @property
    def submission(self) -> Submission:
        return self.run.submission

    @property
    def id(self) -> str:
        return f"{self.run.submission.record.id}.{self.index}"

    @property
    def needs(self) -> Needs:
        return self.record.needs or self.run.needs

    @property
    def attempt(self) -> Attempt:
        return self.record.attempts[-1]


class Changes:
    """Makes every change of state, keeps the totals in step, and remembers what to store."""

    def __init__(self) -> None:
        self.created: list[Submission] = []
        self.submissions: set[Submission] = set()
        self.runs: set[Run] = set()
        self.jobs: set[Job] = set()
        self.pilots: set[str] = set()
        self.ended_attempts: list[tuple[Job, int]] = []  # with the attempt's number
        self.facts: dict[str, Fact | None] = {}  # by key; None deletes

    def record(self, run: Run, index: int | None = None) -> Job:
        """Gives a record to one job that has none: by default the first."""
        progress = run.record
        offset = progress.next if index is None else index - run.first
        if offset == progress.next:
            progress.next += 1
        else:
            progress.touched.add(offset)
        while progress.next in progress.touched:
            progress.touched.remove(progress.next)
            progress.next += 1
        record = JobRecord(State.WAITING)
        if progress.closure:
            record.state, record.ending = progress.closure.state, progress.closure.ending
        job = run.submission.live[run.first + offset] = Job(run, run.first + offset, record)
        self.runs.add(run)
        self.jobs.add(job)
        return job

    def move(self, job: Job, state: State, ending: Ending | None = None) -> None:
        record = job.record
        if state not in TRANSITIONS[record.state]:
            raise AssertionError(f"job {job.id} cannot go from {record.state} to {state}")
        self._count(job.run, 1, record.state, record.ending, state, ending)
        record.state, record.ending = state, ending
        if state in FINAL_STATES:
            del job.submission.live[job.index]
        else:
            job.submission.live[job.index] = job
        self.jobs.add(job)

    def close(self, run: Run, closure: Closure) -> None:
        if run.unrecorded and not run.record.closure:
            self._count(run, run.unrecorded, State.WAITING, None, closure.state, closure.ending)
            run.record.closure = closure

    def reopen(self, run: Run) -> None:
        if closure := run.record.closure:
            self._count(run, run.unrecorded, closure.state, closure.ending, State.WAITING, None)
            run.record.closure = None

    def note(self, job: Job, event: Event) -> None:
        job.record.events.append(event)
        del job.record.events[:-MAX_EVENTS]
        self.jobs.add(job)

    def note_attempt(self, job: Job, event: str, detail: str, now: float) -> None:
        self.note(job, Event(now, event, detail, len(job.record.attempts)))

    def _count(
        self, run: Run, jobs: int, old: State, was: Ending | None, new: State, now: Ending | None
    ) -> None:
        counts = run.submission.record.counts
        counts[old] -= jobs
        counts[new] += jobs
        self.submissions.add(run.submission)
        if was is not None:
            self._count_ended(run, -jobs, old, was)
        if now is not None:
            self._count_ended(run, jobs, new, now)

    def _count_ended(self, run: Run, jobs: int, state: State, ending: Ending) -> None:
        run.record.unfinished -= jobs
        if ending.reason is not None:
            run.record.unsuccessful += jobs * (state is not State.DONE)
            run.record.skipped += jobs * (ending.reason is Reason.SKIPPED)
        self.runs.add(run)
