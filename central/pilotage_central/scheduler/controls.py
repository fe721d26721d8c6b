"""What people do to unfinished jobs, and what operators do to pilots.

`index` names one job of the submission, and None all of them. Each call can be repeated.
"""

from msgspec import structs

from pilotage_central.scheduler import admission
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.records import Fence, Hold, HoldKind
from pilotage_central.scheduler.work import Job, Submission
from pilotage_common import messages
from pilotage_common.api import Event
from pilotage_common.checks import check_needs
from pilotage_common.control import Closed, DrainRequest, Edit, Extent
from pilotage_common.errors import InvalidError, NotFoundError, RefusedError
from pilotage_common.resources import Needs
from pilotage_common.states import UNSTARTED, State

_STARTED = (State.RUNNING, State.SUSPENDED)


class Controls:
    """One person's hand on one submission, or on one of its jobs, at one moment."""

    def __init__(
        self, scheduler: Scheduler, submission: Submission, index: int | None, by: str, now: float
    ) -> None:
        if scheduler.workflow.submissions.get(submission.record.id) is not submission:
            raise RefusedError(f"submission {submission.record.id} has finished")
        self._scheduler, self._workflow = scheduler, scheduler.workflow
        self._submission, self._index, self._by, self._now = submission, index, by, now
        submission.record.tally.active_at = now
        scheduler.changes.submissions.add(submission)

    def hold(self) -> None:
        """Jobs that have started run on."""
        if self._index is None:
            if not self._submission.record.hold:
                self._hold_all(Hold(HoldKind.HELD, f"Held by {self._by}."))
        elif (job := self._waiting_job(self._index, "held")).record.state is State.WAITING:
            self._scheduler.queue.remove(job)
            self._scheduler.changes.move(job, State.HELD)
            self._note(job, "held")

    def release(self) -> None:
        hold = self._submission.record.hold
        if hold and self._index is not None:
            id = self._submission.record.id
            raise RefusedError(f"all of submission {id} is {hold.kind}: release {id}")
        if hold and hold.kind is HoldKind.SUSPENDED:
            self.resume()
        for job in self._submission.live_jobs(self._index, [State.HELD]):
            self._note(job, "released")
            self._workflow.requeue(job)
        self._end_hold()

    def suspend(self) -> None:
        """For a whole submission, its waiting jobs are held too."""
        why = f"Suspended by {self._by}."
        if self._index is None:
            self._hold_all(Hold(HoldKind.SUSPENDED, why))
        for job in self._started_jobs("suspended"):
            if not job.record.killed_by:
                pilot = self._scheduler.pilots[job.attempt.pilot]
                self._scheduler.dispatch.suspend(pilot, job, why, False, self._now)

    def resume(self) -> None:
        """A job that was suspended for urgent work resumes by itself, and no sooner."""
        for job in self._submission.live_jobs(self._index, [State.SUSPENDED]):
            if not job.attempt.preempted:
                pilot = self._scheduler.pilots[job.attempt.pilot]
                self._scheduler.dispatch.resume(pilot, job, f"by {self._by}", self._now)
        hold = self._submission.record.hold
        if self._index is None and hold and hold.kind is HoldKind.SUSPENDED:
            self._end_hold()

    def signal(self, number: int, key: str) -> None:
        """Sent once: a pilot that is cut off at that moment does not get it later."""
        if self._submission.record.signal_key == key:
            return
        jobs = self._started_jobs("signalled")
        reached = [job for job in jobs if self._scheduler.pilots[job.attempt.pilot].connected]
        if not reached:
            raise RefusedError("no job is running on a connected pilot")
        self._submission.record.signal_key = key
        for job in reached:
            self._scheduler.dispatch.send(
                job.attempt.pilot, messages.Signal(job.attempt.token, number)
            )
            self._note(job, "signalled", f"with signal {number} ")

    def edit(self, edit: Edit) -> None:
        """For a whole submission, it also applies to the later attempts of jobs that now run."""
        submission, changes = self._submission, self._scheduler.changes
        if self._index is not None:
            job = self._waiting_job(self._index, "edited")
            job.record.needs = self._edited(job.needs, edit)
            self._note(job, "edited", "".join(f"{k}={v} " for k, v in _given(edit).items()))
            self._scheduler.queue.remove(job)
            self._workflow.enqueue(job)
            return
        # All are checked before any is changed.
        runs = [(run, self._edited(run.needs, edit)) for run in submission.runs]
        own = [job for job in submission.live.values() if job.record.needs]
        jobs = [(job, self._edited(job.needs, edit)) for job in own]
        for run, needs in runs:
            run.set_needs(needs)
            changes.runs.add(run)
        for job, needs in jobs:
            job.record.needs = needs
            changes.jobs.add(job)
        self._workflow.open(submission, self._now)

    def _edited(self, needs: Needs, edit: Edit) -> Needs:
        if not (given := _given(edit)):
            raise InvalidError("the edit changes nothing: name a value to set")
        if edit.cores:
            given |= {"max_cores": None, "whole_node": False}
        edited = structs.replace(needs, **given)
        check_needs(edited)
        admission.check_needs(self._scheduler.policy, self._submission.record.group, edited)
        return edited

    def _hold_all(self, hold: Hold) -> None:
        for job in self._workflow.hold(self._submission, hold):
            self._scheduler.dispatch.recall(job)

    def _end_hold(self) -> None:
        if self._submission.record.hold:
            self._submission.record.hold = None
            self._workflow.open(self._submission, self._now)

    def _waiting_job(self, index: int, verb: str) -> Job:
        job = self._workflow.single_out(self._submission, index)
        if job is None or job.record.state not in UNSTARTED:
            state = f"is {job.record.state}" if job else "has ended"
            raise RefusedError(f"only a waiting job can be {verb}, and this one {state}")
        return job

    def _started_jobs(self, verb: str) -> list[Job]:
        jobs = self._submission.live_jobs(self._index, _STARTED)
        if not jobs and self._index is not None:
            raise RefusedError(f"only a running job can be {verb}, and this one is not running")
        return jobs

    def _note(self, job: Job, event: str, detail: str = "") -> None:
        self._scheduler.changes.note(job, Event(self._now, event, f"{detail}by {self._by}"))


def _given(edit: Edit) -> dict[str, object]:
    return {name: value for name, value in structs.asdict(edit).items() if value is not None}


def drain(scheduler: Scheduler, request: DrainRequest, by: str) -> None:
    """Its pilots finish their jobs and leave. A host or site stays closed to later pilots too."""
    name = request.name.lower()
    if request.extent is Extent.PILOT and name not in scheduler.pilots:
        raise NotFoundError(f"there is no pilot {request.name!r}")
    reason = f"by {by}" + (request.reason and f": {request.reason}")
    scheduler.health.put_up(Fence(request.extent, name, reason))


def undrain(scheduler: Scheduler, request: DrainRequest) -> None:
    """Also lifts a quarantine. A pilot that was told to drain still leaves."""
    wanted = request.extent, request.name.lower()
    fences = [
        each for each in scheduler.health.fences.values() if (each.extent, each.name) == wanted
    ]
    if not fences:
        raise NotFoundError(
            f"the {request.extent} {request.name!r} is not drained or in quarantine"
        )
    scheduler.health.lift(fences)


def closed(scheduler: Scheduler) -> list[Closed]:
    stopped = [pilot.fence for pilot in scheduler.pilots.values() if pilot.fence]
    return [
        Closed(fence.extent, fence.name, fence.reason, fence.until, stopped.count(fence))
        for fence in scheduler.health.fences.values()
    ]
