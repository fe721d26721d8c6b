"""The scheduler: takes an event and the time, and collects what to store and whom to tell.

The caller takes both with `flush`, and must store the changes before it sends the messages.
It also calls `expire_leases` and `tick` about every second.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import inf
from typing import NamedTuple

from pilotage_central.scheduler.dispatch import Dispatch, Outbox
from pilotage_central.scheduler.health import Health
from pilotage_central.scheduler.learning import Learning
from pilotage_central.scheduler.matching import Matcher
from pilotage_central.scheduler.meters import Meters
from pilotage_central.scheduler.outcomes import Outcomes
from pilotage_central.scheduler.pilots import Pilot, Placement
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.queue import Queue
from pilotage_central.scheduler.records import (
    CpuRecord,
    Fact,
    Fence,
    HoldKind,
    PartRecord,
    PilotRecord,
    SubmissionRecord,
    UsageRecord,
    WorkloadRecord,
)
from pilotage_central.scheduler.shares import Shares
from pilotage_central.scheduler.work import Changes, Submission
from pilotage_central.scheduler.workflow import Workflow
from pilotage_common import messages
from pilotage_common.messages import CentralMessage, Finished, Offer
from pilotage_common.parts import Part
from pilotage_common.resources import MAX_SECONDS
from pilotage_common.states import WITH_PILOT, State

_SAVE_SECONDS = 2  # of usage and of learning, which a crash may lose
_URGENT_SECONDS = 5  # between looks for jobs to suspend
_SWEEP_SECONDS = 600  # also the longest that a job may be with a pilot without starting


class Rules(NamedTuple):
    lease: float = 90  # how long a pilot may be silent, also after central restarts
    reconnect: float = 30  # how long it has to come back once its connection has closed
    site_retries: int = 10


class Scheduler:
    def __init__(
        self, rules: Rules, new_token: Callable[[], int], policy: Policy | None = None
    ) -> None:
        self.rules, self.policy = rules, (policy := policy or Policy())
        self.pilots: dict[str, Pilot] = {}
        pilots = self.pilots.values()
        self.shares, self.learning = shares, learning = Shares(policy), Learning(policy)
        self.queue = queue = Queue(shares, learning)
        self.meters, self.workflow = meters, workflow = Meters(policy, queue), Workflow(queue)
        self.dispatch = dispatch = Dispatch(workflow, queue, shares, meters, new_token)
        self.attempts = dispatch.attempts  # the jobs that are with a pilot, by token
        self.matcher = Matcher(policy, pilots, queue, shares, meters, dispatch)
        self.health = Health(policy, pilots, workflow, dispatch, self._reconsider)
        self._outcomes = Outcomes(
            rules.site_retries, pilots, workflow, dispatch, shares, learning, self.health
        )
        self._saved_at = self._swept_at = self._urgent_at = -inf

    @property
    def changes(self) -> Changes:
        return self.workflow.changes

    def flush(self, now: float) -> tuple[Changes, Outbox]:
        if improved := self.learning.improved:
            classes = self.queue.classes.values()
            self.queue.fresh.update(each for each in classes if each.workload in improved)
            improved.clear()
        self.matcher.round(now)
        if now - self._saved_at >= _SAVE_SECONDS or not self.attempts:
            self.save_facts(now)
        for submission in self.changes.submissions:
            self.workflow.count_waiting(submission)
        taken = self.changes, self.dispatch.outbox
        self.workflow.changes, self.dispatch.outbox = Changes(), defaultdict(list)
        return taken

    def restore(
        self,
        pilots: Iterable[PilotRecord],
        submissions: Iterable[Submission],
        now: float,
        facts: Sequence[Fact] = (),
    ) -> None:
        """Takes up stored state. Every pilot gets a whole new lease in which to come back."""
        self.shares.remember((each for each in facts if isinstance(each, UsageRecord)), now)
        self.health.remember(each for each in facts if isinstance(each, Fence))
        self.learning.remember(
            (each for each in facts if isinstance(each, CpuRecord)),
            (each for each in facts if isinstance(each, WorkloadRecord)),
        )
        for record in pilots:
            self._admit(record, now)
        self._take_up(submissions, now)
        self.meters.leak(now)
        self._swept_at = now

    def set_policy(self, policy: Policy, now: float) -> None:
        """Applies to waiting jobs at once. Running jobs go on, and count under the new rules."""
        self.save_facts(now)
        self.policy = self.health.policy = self.matcher.reservations.policy = policy
        self.queue.clear()
        self.dispatch.ahead.clear()
        for part in (self.shares, self.learning, self.meters):
            part.reset(policy)
        for pilot in self.pilots.values():
            pilot.join_partition(policy)
            self.matcher.reservations.release(pilot)
        self._take_up(list(self.workflow.submissions.values()), now)

    def seed_cpus(self, scores: Mapping[str, float]) -> None:
        self.learning.seed(scores)
        self.queue.fresh.update(self.queue.classes.values())

    def save_facts(self, now: float) -> None:
        self._saved_at = now
        for fact in (*self.shares.take_unsaved(), *self.learning.take_unsaved()):
            self.changes.facts[fact.key] = fact

    def submit(self, record: SubmissionRecord, parts: Sequence[Part]) -> Submission:
        progress = [PartRecord(unfinished=part.count) for part in parts]
        submission = Submission(record, parts, progress)
        record.tally.active_at = record.submitted_at
        self.changes.created.append(submission)
        self.changes.submissions.add(submission)
        self.workflow.open(submission, record.submitted_at)
        return submission

    def kill(self, submission: Submission, index: int | None, by: str, now: float) -> None:
        """A job that is with a pilot ends once the pilot has stopped it and sent its output."""
        self.workflow.kill_waiting(submission, index, by, now)
        for job in submission.live_jobs(index, WITH_PILOT):
            if not job.record.killed_by:
                job.record.killed_by = by
                self.changes.note_attempt(job, "stopping", f"killed by {by}", now)
                self.dispatch.send(job.attempt.pilot, messages.Stop(job.attempt.token))

    def connect(self, record: PilotRecord, held: Iterable[int], now: float) -> None:
        jobs, lifetime = [], 0.0
        if earlier := self.pilots.get(record.id):
            record.owner, lifetime = record.owner or earlier.record.owner, earlier.lifetime
            jobs = [self.dispatch.detach(earlier, token) for token in list(earlier.jobs)]
            self._dismiss(earlier)
        pilot = self._admit(record, now)
        pilot.connected, pilot.lifetime = True, lifetime
        for placement in jobs:
            self.dispatch.attach(placement.job, placement.job_class, pilot)
        self.changes.pilots.add(record.id)
        held = set(held)
        orders: list[CentralMessage] = [messages.Drop(token) for token in held - pilot.jobs.keys()]
        for token in [token for token in pilot.jobs if token not in held]:
            self._outcomes.take_back(pilot, token, "its pilot never received it", now)
        orders += filter(None, map(_standing_order, pilot.jobs.values()))
        if pilot.fence and pilot.fence.until is None:
            orders.append(messages.Drain())
        # Whatever was meant for an earlier connection has just been settled.
        self.dispatch.outbox[record.id] = [messages.Welcome(self.rules.lease / 6), *orders]

    def disconnect(self, pilot_id: str, now: float) -> None:
        if pilot := self.pilots.get(pilot_id):
            pilot.connected = False
            pilot.expires_at = min(pilot.expires_at, now + self.rules.reconnect)
            self._withdraw_offer(pilot)

    def hear(self, pilot: Pilot, frame: Iterable[messages.PilotMessage], now: float) -> None:
        pilot.expires_at = now + self.rules.lease
        received = []
        for message in frame:
            if isinstance(message, Finished):
                received.append(message.token)
                if message.token in pilot.jobs:
                    self._outcomes.finished(pilot, message, now)
            elif isinstance(message, Offer):
                self._offer(pilot, message, now)
            elif isinstance(message, messages.Started | messages.Progress | messages.Noted):
                if placement := pilot.jobs.get(message.token):
                    self._update(pilot, placement, message, now)
            elif isinstance(message, messages.Returned):
                if message.token in pilot.jobs:
                    self._outcomes.take_back(pilot, message.token, message.detail, now)
            elif isinstance(message, messages.Goodbye):
                self._remove(pilot, "left without reporting on it", now)
                break
        if received:
            self.dispatch.send(pilot.record.id, messages.Received(received))

    def expire_leases(self, now: float) -> list[Pilot]:
        expired = [pilot for pilot in self.pilots.values() if pilot.expires_at <= now]
        for pilot in expired:
            self._remove(pilot, "was not heard from before its lease ended", now)
        return expired

    def extend_leases(self, seconds: float) -> None:
        """Central's own pause is not the pilots' silence."""
        for pilot in self.pilots.values():
            pilot.expires_at += seconds

    def tick(self, now: float) -> None:
        """Does what depends on the time alone."""
        policy = self.policy
        self.shares.decay(now)
        self.meters.leak(now)
        self.health.review(now)
        self.matcher.retry_old_offers(now)
        if now - self._urgent_at >= min(_URGENT_SECONDS, policy.rotation):
            self._urgent_at = now
            self.matcher.preemption.rotate(policy.rotation, now)
            self.queue.fresh.update(each for each in self.queue.classes.values() if each.urgent)
        if now - self._swept_at >= min(_SWEEP_SECONDS, policy.max_wait / 4):
            self._swept_at = now
            self._sweep(now)

    def _sweep(self, now: float) -> None:
        self.workflow.expire(self.policy.max_wait, now)
        self.meters.forget_idle()
        in_use = {job_class.workload for job_class in self.queue.classes.values()}
        for pilot in self.pilots.values():
            for placement in pilot.jobs.values():
                in_use.add(placement.job_class.workload)
                job = placement.job
                unstarted = job.record.state is State.ASSIGNED
                if unstarted and now - job.attempt.assigned_at >= _SWEEP_SECONDS:
                    self.dispatch.recall(job)
        self.changes.facts |= dict.fromkeys(old.key for old in self.learning.forget(in_use, now))

    def _take_up(self, submissions: Iterable[Submission], now: float) -> None:
        for submission in submissions:
            for job in submission.live_jobs(None, WITH_PILOT):
                self.dispatch.attach(job, self.queue.class_of(job), self.pilots[job.attempt.pilot])
            self.workflow.open(submission, now)

    def _admit(self, record: PilotRecord, now: float) -> Pilot:
        pilot = Pilot(record, self.learning.cpu(record.info), now + self.rules.lease)
        pilot.join_partition(self.policy)
        pilot.fence = self.health.fence_of(pilot)
        self.pilots[record.id] = pilot
        self.shares.cores_at[pilot.site] += record.info.capacity.cores
        return pilot

    def _dismiss(self, pilot: Pilot) -> None:
        self._withdraw_offer(pilot)
        del self.pilots[pilot.record.id]
        self.shares.cores_at[pilot.site] -= pilot.record.info.capacity.cores

    def _offer(self, pilot: Pilot, offer: Offer, now: float) -> None:
        left, ended_at = offer.time_left, pilot.ends_at
        pilot.ends_at = now + max(0.0, left) if left is not None and left <= MAX_SECONDS else None
        pilot.lifetime = max(pilot.lifetime, pilot.time_left(now) or 0)
        if offer.seen == pilot.assigns_sent:
            # A heartbeat that repeats what no class could use is not worth a look at every class.
            same = _room(offer) == _room(pilot.offer)
            pilot.offer = offer
            if not same or (pilot.ends_at or inf) > (ended_at or inf) + 1:
                self.matcher.offer_changed(pilot)

    def _withdraw_offer(self, pilot: Pilot) -> None:
        pilot.offer = Offer(0)
        self.matcher.offer_changed(pilot)
        self.matcher.reservations.forget(pilot)

    def _reconsider(self, pilot: Pilot) -> None:
        self.matcher.reservations.release(pilot)
        self.matcher.offer_changed(pilot)

    def _update(
        self,
        pilot: Pilot,
        placement: Placement,
        news: messages.Started | messages.Progress | messages.Noted,
        now: float,
    ) -> None:
        job = placement.job
        if isinstance(news, messages.Progress):
            job.record.usage = news.usage  # worth no write of its own
        elif isinstance(news, messages.Noted):
            if news.event == "promoted":
                if not placement.is_guest:  # a pilot repeats it whenever it reconnects
                    return
                self.dispatch.promote(pilot, placement, now)
            self.changes.note_attempt(job, news.event, news.detail, now)
        elif job.record.state is State.ASSIGNED:
            job.attempt.started_at = max(job.attempt.assigned_at, now - news.seconds_ago)
            self.dispatch.ahead.pop(news.token, None)
            self.changes.move(job, State.RUNNING)
            hold = job.submission.record.hold
            if hold and hold.kind is HoldKind.SUSPENDED and not job.record.killed_by:
                self.dispatch.suspend(pilot, job, hold.message, False, now)

    def _remove(self, pilot: Pilot, why: str, now: float) -> None:
        record = pilot.record
        message = f"Pilot {record.id} at {record.info.site} {why}."
        for token, placement in list(pilot.jobs.items()):
            if placement.is_queued:
                self._outcomes.take_back(pilot, token, message, now)
            else:
                self._outcomes.lost(pilot, token, message, now)
        self._dismiss(pilot)
        self.health.forget(pilot)
        self.changes.pilots.add(record.id)


def _room(offer: Offer) -> tuple[object, ...]:
    return offer.free, offer.ahead, offer.ahead_each, offer.guests


def _standing_order(placement: Placement) -> CentralMessage | None:
    """What the pilot may have missed while it was away."""
    record, attempt = placement.job.record, placement.job.attempt
    if record.killed_by:
        return messages.Stop(attempt.token)
    if record.state is State.SUSPENDED:
        return messages.Suspend(attempt.token)
    if record.state is State.ASSIGNED and placement.job.submission.record.hold:
        return messages.Recall(attempt.token)
    return None if attempt.suspended_at is None else messages.Resume(attempt.token)
