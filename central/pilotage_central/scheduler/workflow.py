"""A job's way into and out of the queue: dependencies, holds, kills and resubmissions."""

from collections import Counter
from collections.abc import Iterable

from pilotage_central.scheduler.queue import Queue
from pilotage_central.scheduler.records import Closure, Hold, JobRecord
from pilotage_central.scheduler.verdicts import EXCUSE, killed_by
from pilotage_central.scheduler.work import Changes, Job, Run, Submission
from pilotage_common.api import Event
from pilotage_common.parts import When
from pilotage_common.results import Ending
from pilotage_common.states import FINAL_STATES, UNSTARTED, WITH_PILOT, Fault, Reason, State
from pilotage_common.units import format_duration


class Workflow:
    def __init__(self, queue: Queue) -> None:
        self.submissions: dict[int, Submission] = {}  # the unfinished ones
        self.waiting: Counter[tuple[str, str]] = Counter()  # jobs, by owner and group
        self.changes = Changes()
        self._queue = queue

    def open(self, submission: Submission, now: float) -> None:
        """Queues whatever is ready in a new, reloaded, released or resubmitted submission."""
        self.submissions[submission.record.id] = submission
        self.withdraw(submission)
        submission.count_parents()
        for job in submission.live_jobs(None, UNSTARTED):
            job.run.blocked[job] = None
        ready = [run for run in submission.runs if not run.unfinished_parents]
        self._release([run for run in ready if run.record.unfinished], now)
        self._retire_if_finished(submission, now)
        self.count_waiting(submission)

    def withdraw(self, submission: Submission) -> None:
        for run in submission.runs:
            self._queue.remove(run)
        for job in submission.live.values():
            self._queue.remove(job)

    def count_waiting(self, submission: Submission) -> None:
        record = submission.record
        waiting = record.counts[State.WAITING] + record.counts[State.HELD]
        self.waiting[record.owner, record.group] += waiting - submission.counted
        submission.counted = waiting

    def requeue(self, job: Job) -> None:
        self.changes.move(job, State.WAITING)
        self.enqueue(job)

    def enqueue(self, job: Job) -> None:
        if job.run.unfinished_parents:
            job.run.blocked[job] = None
        elif job.record.state is State.WAITING and not job.submission.record.hold:
            self._queue.add(job)

    def finish(self, job: Job, state: State, ending: Ending, now: float) -> None:
        self.changes.move(job, state, ending)
        if not job.run.record.unfinished:
            self._release(self._unblocked_by(job.run), now)
            self._retire_if_finished(job.submission, now)

    def revive(self, job: Job, now: float) -> bool:
        """Takes back a failure that was the node's, unless other jobs have acted on it.

        Returns whether the job will run again.
        """
        if job.record.state is State.FAILED:
            if not job.run.record.unfinished or job.index in job.submission.live:
                return False
            job.submission.record.tally.early_failures.discard(job.index)
            self.changes.note_attempt(job, "requeued", EXCUSE, now)
            self.requeue(job)
        return job.record.state not in FINAL_STATES

    def single_out(self, submission: Submission, index: int) -> Job | None:
        """Returns an unfinished job, after giving it a record if it had none."""
        run = submission.run_of(index)
        if not run.has_record(index) and not run.record.closure:
            job = self.changes.record(run, index)
            if not run.unrecorded:
                self._queue.remove(run)
            self.enqueue(job)
        return submission.live.get(index)

    def hold(self, submission: Submission, hold: Hold) -> list[Job]:
        """Returns the jobs that pilots have been given but have not started."""
        submission.record.hold = hold
        self.changes.submissions.add(submission)
        self.withdraw(submission)
        return submission.live_jobs(None, [State.ASSIGNED])

    def kill_waiting(self, submission: Submission, index: int | None, by: str, now: float) -> None:
        ending = killed_by(by)
        submission.generation += 1
        if index is None:
            self._end_unstarted(submission, Closure(State.KILLED, ending, now))
        elif (job := self.single_out(submission, index)) and job.record.state in UNSTARTED:
            self._queue.remove(job)
            self.changes.note(job, Event(now, State.KILLED, ending.message))
            self.finish(job, State.KILLED, ending, now)

    def expire(self, max_wait: float, now: float) -> None:
        """A submission that is getting on is left alone, however long its last job must wait."""
        message = f"Expired after {format_duration(max_wait)} in which none of its jobs could run."
        closure = Closure(State.FAILED, Ending(Reason.EXPIRED, Fault.JOB, message), now)
        stalled = [
            s for s in self.submissions.values() if now - s.record.tally.active_at > max_wait
        ]
        for submission in stalled:
            if not any(submission.record.counts[state] for state in WITH_PILOT):
                self._end_unstarted(submission, closure)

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

        submission.generation += 1
        jobs = [Job(submission.run_of(n), n, old) for n, old in ended if n not in submission.live]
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
            head = submission.record
            head.ended_at, head.tally.active_at, head.tally.early_failures = None, now, set()
            self.open(submission, now)

    def _release(self, runs: list[Run], now: float) -> None:
        """Queues runs whose parents have ended, or ends them if their condition failed."""
        while runs:
            run = runs.pop()
            blocked = [job for job in run.blocked if job.record.state in UNSTARTED]
            run.blocked.clear()
            if closure := _unmet_condition(run, now):
                self._end_jobs(blocked, closure)
                self.changes.close(run, closure)
                if not run.record.unfinished:
                    runs += self._unblocked_by(run)
            else:
                for job in blocked:
                    self.enqueue(job)
                if run.unrecorded and not run.record.closure and not run.submission.record.hold:
                    self._queue.add(run)

    def _end_unstarted(self, submission: Submission, closure: Closure) -> None:
        # Everything is closed before any node can start because its parent ended.
        self.withdraw(submission)
        submission.record.hold = None
        self.changes.submissions.add(submission)
        self._end_jobs(submission.live_jobs(None, UNSTARTED), closure)
        for run in submission.runs:
            self.changes.close(run, closure)
        submission.count_parents()
        self._retire_if_finished(submission, closure.time)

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
            submission.record.ended_at, submission.record.hold = now, None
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
