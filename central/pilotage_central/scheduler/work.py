"""Submissions, parts and jobs that are in memory, and the one place where their states change."""

from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from pilotage_central.scheduler.records import (
    Attempt,
    Closure,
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

MAX_EVENTS = 200


class Submission:
    __slots__ = ("live", "record", "runs")

    def __init__(
        self, record: SubmissionRecord, parts: Sequence[Part], progress: Iterable[PartRecord]
    ) -> None:
        self.record = record
        self.live: dict[int, Job] = {}  # unfinished jobs that have a record
        self.runs: list[Run] = []
        first = 0
        for position, (part, part_record) in enumerate(zip(parts, progress, strict=True)):
            self.runs.append(Run(self, position, first, part, part_record))
            first += part.count
        for run in self.runs:
            for dependency in run.part.after:
                self.runs[dependency.part].children.append(run)
        self.count_parents()

    def count_parents(self) -> None:
        for run in self.runs:
            parents = (self.runs[dependency.part] for dependency in run.part.after)
            run.unfinished_parents = sum(1 for parent in parents if parent.record.unfinished)

    def run_of(self, index: int) -> "Run":
        return self.runs[bisect_right(self.runs, index, key=lambda run: run.first) - 1]

    @property
    def unfinished(self) -> int:
        counts = self.record.counts
        return counts[State.WAITING] + counts[State.ASSIGNED] + counts[State.RUNNING]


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
    held: list["Job"] = field(default_factory=list)  # resubmitted, and waiting for parents

    @property
    def needs(self) -> Needs:
        return self.part.spec.needs

    @property
    def unrecorded(self) -> int:
        return self.part.count - self.record.next - len(self.record.touched)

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

    def record(self, run: Run, index: int | None = None) -> Job:
        """Gives a record to one job that has none: by default the first."""
        progress = run.record
        offset = progress.next if index is None else index - run.first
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

    def _count(
        self, run: Run, jobs: int, old: State, was: Ending | None, new: State, now: Ending | None
    ) -> None:
        counts = run.submission.record.counts
        counts[old] -= jobs
        counts[new] += jobs
        self.submissions.add(run.submission)
        for state, ending, change in ((old, was, -jobs), (new, now, jobs)):
            if ending is not None:
                run.record.unfinished -= change
                run.record.unsuccessful += change * (state is not State.DONE)
                run.record.skipped += change * (ending.reason is Reason.SKIPPED)
                self.runs.add(run)
