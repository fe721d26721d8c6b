"""A job's way into and out of the queue: dependencies, kills and resubmissions."""

from collections.abc import Iterable

from pilotage_central.scheduler.queue import Queue
from pilotage_central.scheduler.records import Closure, JobRecord
from pilotage_central.scheduler.verdicts import killed_by
from pilotage_central.scheduler.work import Changes, Job, Run, Submission
from pilotage_common.api import Event
from pilotage_common.parts import When
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason, State


class Workflow:
    def __init__(self, queue: Queue) -> None:
        self.submissions: dict[int, Submission] = {}  # the unfinished ones
        self.changes = Changes()
        self._queue = queue

    def open(self, submission: Submission, now: float) -> None:
        """Queues whatever is ready in a new, reloaded or resubmitted submission."""
        self.submissions[submission.record.id] = submission
        submission.count_parents()
        for run in submission.runs:
            run.held.clear()
        for job in submission.live.values():
            if job.record.state is State.WAITING:
                job.run.held.append(job)
        ready = [run for run in submission.runs if not run.unfinished_parents]
        self._release([run for run in ready if run.record.unfinished], now)
        self._retire_if_finished(submission, now)

    def requeue(self, job: Job) -> None:
        self.changes.move(job, State.WAITING)
        self._queue.add(job)

    def finish(self, job: Job, state: State, ending: Ending, now: float) -> None:
        self.changes.move(job, state, ending)
        if not job.run.record.unfinished:
            self._release(self._unblocked_by(job.run), now)
            self._retire_if_finished(job.submission, now)

    def kill_waiting(self, submission: Submission, index: int | None, by: str, now: float) -> None:
        ending = killed_by(by)
        if index is not None:
            run = submission.run_of(index)
            if not run.has_record(index) and not run.record.closure:
                self.changes.record(run, index)
            job = submission.live.get(index)
            if job and job.record.state is State.WAITING:
                self.changes.note(job, Event(now, State.KILLED, ending.message))
                self.finish(job, State.KILLED, ending, now)
                self._queue.tidy_for(job)
            return
        # Everything is closed before any node can start because its parent ended.
        waiting = [job for job in submission.live.values() if job.record.state is State.WAITING]
        closure = Closure(State.KILLED, ending, now)
        self._end_jobs(waiting, closure)
        for run in submission.runs:
            self.changes.close(run, closure)
        for entry in list[Run | Job]((*waiting, *submission.runs)):
            self._queue.tidy_for(entry)
        submission.count_parents()
        self._retire_if_finished(submission, now)

    def resubmit(
        self,
        submission: Submission,
        index: int | None,
        ended: Iterable[tuple[int, JobRecord]],
        failed_only: bool,
        by: str,
        now: float,
    ) -> None:
        """Runs again the `ended` jobs, which the caller has read from the store."""

        def wanted(state: State, ending: Ending | None) -> bool:
            # Whether a skipped node runs depends on the failures that are being tried again.
            skipped = ending is not None and ending.reason is Reason.SKIPPED
            return not failed_only or state is State.FAILED or skipped

        jobs = [Job(submission.run_of(number), number, record) for number, record in ended]
        for run in submission.runs if index is None else [submission.run_of(index)]:
            closure = run.record.closure
            if closure and wanted(closure.state, closure.ending):
                if index is None:
                    self.changes.reopen(run)
                elif not run.has_record(index):
                    jobs.append(self.changes.record(run, index))
        for job in jobs:
            record = job.record
            if wanted(record.state, record.ending):
                record.job_failures = record.start_failures = record.site_failures = 0
                self.changes.move(job, State.WAITING)
                self.changes.note(job, Event(now, "resubmitted", f"by {by}"))
        self.changes.submissions.add(submission)
        if submission.unfinished:
            submission.record.ended_at = None
            self.open(submission, now)

    def _release(self, runs: list[Run], now: float) -> None:
        """Queues runs whose parents have ended, or ends them if their condition failed."""
        while runs:
            run = runs.pop()
            held = [job for job in run.held if job.record.state is State.WAITING]
            run.held.clear()
            if closure := _unmet_condition(run, now):
                self._end_jobs(held, closure)
                self.changes.close(run, closure)
                if not run.record.unfinished:
                    runs += self._unblocked_by(run)
            else:
                for job in held:
                    self._queue.add(job)
                self._queue.add(run)

    def _end_jobs(self, jobs: Iterable[Job], closure: Closure) -> None:
        for job in jobs:
            self.changes.note(job, Event(closure.time, closure.state, closure.ending.message))
            self.changes.move(job, closure.state, closure.ending)

    def _unblocked_by(self, parent: Run) -> list[Run]:
        unblocked = []
        for child in parent.children:
            child.unfinished_parents -= 1
            if not child.unfinished_parents and child.record.unfinished:
                unblocked.append(child)
        return unblocked

    def _retire_if_finished(self, submission: Submission, now: float) -> None:
        if not submission.unfinished and submission.record.id in self.submissions:
            del self.submissions[submission.record.id]
            submission.record.ended_at = now
            self.changes.submissions.add(submission)


def _unmet_condition(run: Run, now: float) -> Closure | None:
    skip = None
    for dependency in run.part.after:
        parent = run.submission.runs[dependency.part]
        name, failed = parent.part.name or str(parent.position), parent.record.unsuccessful
        if dependency.when is When.SUCCESS and failed:
            message = f"Not run, because node {name} did not succeed."
            return Closure(State.FAILED, Ending(Reason.DEPENDENCY, Fault.JOB, message), now)
        if dependency.when is When.FAILURE and not failed:
            skip = f"Not run, because node {name} did not fail."
        elif dependency.when is When.SUCCESS and parent.record.skipped:
            skip = f"Not run, because node {name} was skipped."
    return Closure(State.DONE, Ending(Reason.SKIPPED, None, skip), now) if skip else None
