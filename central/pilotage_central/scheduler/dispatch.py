"""Attempts that are with pilots: the one place where they are made, charged and taken off."""

from collections import defaultdict
from collections.abc import Callable

from msgspec import structs

from pilotage_central.scheduler.meters import Meters
from pilotage_central.scheduler.pilots import Pilot, Placement
from pilotage_central.scheduler.queue import JobClass, Queue
from pilotage_central.scheduler.records import Attempt
from pilotage_central.scheduler.shares import Shares, dominant_cores
from pilotage_central.scheduler.work import Job
from pilotage_central.scheduler.workflow import Workflow
from pilotage_common import messages
from pilotage_common.messages import Assign, CentralMessage, Grant, Tier
from pilotage_common.resources import Needs, Resources
from pilotage_common.spec import JobSpec
from pilotage_common.states import State

Outbox = dict[str, list[CentralMessage]]


class Dispatch:
    def __init__(
        self,
        workflow: Workflow,
        queue: Queue,
        shares: Shares,
        meters: Meters,
        new_token: Callable[[], int],
    ) -> None:
        self.attempts: dict[int, Job] = {}  # by token
        self.ahead: dict[int, Placement] = {}  # fetched ahead, and neither started nor recalled
        self.outbox: Outbox = defaultdict(list)
        self._workflow, self._queue, self._shares, self._meters = workflow, queue, shares, meters
        self._new_token = new_token
        self._last_spec: tuple[JobSpec, Needs, bool, JobSpec] | None = None

    def send(self, pilot_id: str, message: CentralMessage) -> None:
        self.outbox[pilot_id].append(message)

    def assign(
        self, job_class: JobClass, pilot: Pilot, given: Resources, tier: Tier, now: float
    ) -> None:
        """Gives the pilot the class's first waiting job."""
        changes, record = self._workflow.changes, pilot.record
        job = self._queue.take(job_class, changes)
        token, submission, attempts = self._new_token(), job.submission.record, job.record.attempts
        attempts.append(Attempt(token, record.id, record.info.site, given, tier, now))
        changes.move(job, State.ASSIGNED)
        self.attach(job, job_class, pilot)
        if submission.tally.started_at is None:
            submission.tally.started_at = now
        if record.info.single_owner and not record.owner:
            record.owner = submission.owner
            changes.pilots.add(record.id)
        spec, outbox = self._spec(job, pilot, now), self.outbox[record.id]
        last = outbox[-1] if outbox else None
        if not (type(last) is Assign and last.spec is spec and last.submission == submission.id):
            outbox.append(last := Assign(submission.id, submission.owner, spec, []))
            pilot.assigns_sent += 1
        last.grants.append(Grant(token, job.index, len(attempts), given, tier))

    def attach(self, job: Job, job_class: JobClass, pilot: Pilot) -> None:
        """Charges for the job's latest attempt."""
        attempt = job.record.attempts[-1]
        placement = Placement(job, job_class, 0, self._meters.holdings(job_class, pilot.site))
        if attempt.tier is not Tier.GUEST or attempt.promoted_at is not None:
            placement.cores = dominant_cores(attempt.resources, pilot.record.info.capacity)
        self.attempts[attempt.token], pilot.jobs[attempt.token] = job, placement
        if attempt.tier is Tier.AHEAD and job.record.state is State.ASSIGNED:
            self.ahead[attempt.token] = placement
        if attempt.preempted:
            pilot.preempted[attempt.token] = placement
        self._shares.charge(job_class.account, pilot.site, placement.cores, 1)
        if placement.holdings:
            self._meters.take(placement.holdings)

    def detach(self, pilot: Pilot, token: int) -> Placement:
        placement = pilot.jobs.pop(token)
        del self.attempts[token]
        self.ahead.pop(token, None)
        pilot.preempted.pop(token, None)
        self._shares.charge(placement.job_class.account, pilot.site, -placement.cores, -1)
        if placement.holdings:
            self._meters.release(placement.holdings)
        return placement

    def promote(self, pilot: Pilot, placement: Placement, now: float) -> None:
        attempt = placement.job.attempt
        attempt.promoted_at = now
        placement.cores = dominant_cores(attempt.resources, pilot.record.info.capacity)
        self._shares.charge(placement.job_class.account, pilot.site, placement.cores, 0)

    def recall(self, job: Job) -> None:
        self.ahead.pop(job.attempt.token, None)
        self.send(job.attempt.pilot, messages.Recall(job.attempt.token))

    def recall_ahead(self, pilot: Pilot) -> None:
        for token in [token for token in pilot.jobs if token in self.ahead]:
            self.recall(pilot.jobs[token].job)

    def suspend(self, pilot: Pilot, job: Job, why: str, preempted: bool, now: float) -> None:
        attempt, changes = job.attempt, self._workflow.changes
        if job.record.state is State.RUNNING:
            changes.move(job, State.SUSPENDED)
            self.send(attempt.pilot, messages.Suspend(attempt.token))
        attempt.suspended_at, attempt.preempted = now, preempted
        pilot.preempted.pop(attempt.token, None)
        if preempted:
            pilot.preempted[attempt.token] = pilot.jobs[attempt.token]
        changes.note_attempt(job, "suspending", why, now)

    def resume(self, pilot: Pilot, job: Job, why: str, now: float) -> None:
        attempt, changes = job.attempt, self._workflow.changes
        attempt.preempted = False
        pilot.preempted.pop(attempt.token, None)
        changes.move(job, State.RUNNING)
        changes.note_attempt(job, "resuming", why, now)
        self.send(attempt.pilot, messages.Resume(attempt.token))

    def _spec(self, job: Job, pilot: Pilot, now: float) -> JobSpec:
        """A job that starts on an estimate goes without its TTL, which the pilot would refuse.

        The pilot's own end comes first, so the job still cannot run for longer.
        """
        spec, needs = job.run.spec(job.index), job.needs
        beyond = bool(needs.ttl and pilot.ends_at is not None and now + needs.ttl > pilot.ends_at)
        if needs is spec.needs and not beyond:
            return spec
        last = self._last_spec  # so that a run of such jobs still shares one message
        if not (last and last[0] is spec and last[1] is needs and last[2] == beyond):
            sent = structs.replace(needs, ttl=None) if beyond else needs
            self._last_spec = last = (spec, needs, beyond, structs.replace(spec, needs=sent))
        return last[3]
