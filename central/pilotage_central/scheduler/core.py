"""The scheduler: takes an event and the time, and collects what to store and whom to tell.

The caller takes both with `flush`, and must store the changes before it sends the messages.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from itertools import islice
from typing import NamedTuple

from pilotage_central.scheduler.fit import Misfit, fit
from pilotage_central.scheduler.matching import Matcher
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import Queue
from pilotage_central.scheduler.records import (
    Attempt,
    PartRecord,
    PilotRecord,
    SubmissionRecord,
)
from pilotage_central.scheduler.verdicts import judge, killed_by
from pilotage_central.scheduler.work import Changes, Job, Submission
from pilotage_central.scheduler.workflow import Workflow
from pilotage_common import messages
from pilotage_common.api import Event
from pilotage_common.messages import Assign, CentralMessage, Finished, Grant, Offer, Tier
from pilotage_common.parts import Part
from pilotage_common.resources import Resources
from pilotage_common.results import Ending, Result
from pilotage_common.states import Fault, Reason, State

_RECALL_SEARCH = 256  # jobs looked at for each idle pilot


class Rules(NamedTuple):
    lease: float = 90  # how long a pilot may be silent, also after central restarts
    reconnect: float = 30  # how long it has to come back once its connection has closed
    site_retries: int = 10


Outbox = dict[str, list[CentralMessage]]


class Scheduler:
    def __init__(self, rules: Rules, new_token: Callable[[], int]) -> None:
        self.rules = rules
        self.queue = Queue()
        self.workflow = Workflow(self.queue)
        self.pilots: dict[str, Pilot] = {}
        self.attempts: dict[int, Job] = {}  # those that are with a pilot, by token
        self._new_token = new_token
        self._matcher = Matcher(self.queue, self._assign)
        self._ahead: dict[int, Job] = {}  # fetched ahead, and neither started nor recalled
        self._outbox: Outbox = defaultdict(list)
        self._now = 0.0

    @property
    def changes(self) -> Changes:
        return self.workflow.changes

    def flush(self, now: float) -> tuple[Changes, Outbox]:
        self._now = now
        for pilot in self._matcher.round(self.changes, now):
            self._recall_for(pilot, now)
        taken = self.changes, self._outbox
        self.workflow.changes, self._outbox = Changes(), defaultdict(list)
        return taken

    def restore(
        self, pilots: Iterable[PilotRecord], submissions: Iterable[Submission], now: float
    ) -> None:
        """Takes up stored state. Every pilot gets a whole new lease in which to come back."""
        self.pilots = {record.id: Pilot(record, now + self.rules.lease) for record in pilots}
        for submission in submissions:
            for job in submission.live.values():
                if job.record.state is not State.WAITING:
                    token = job.attempt.token
                    self.attempts[token] = self.pilots[job.attempt.pilot].jobs[token] = job
            self.workflow.open(submission, now)

    def submit(self, record: SubmissionRecord, parts: Sequence[Part]) -> Submission:
        progress = [PartRecord(unfinished=part.count) for part in parts]
        submission = Submission(record, parts, progress)
        self.changes.created.append(submission)
        self.changes.submissions.add(submission)
        self.workflow.open(submission, record.submitted_at)
        return submission

    def kill(self, submission: Submission, index: int | None, by: str, now: float) -> None:
        """A job that is with a pilot ends once the pilot has stopped it and sent its output."""
        self.workflow.kill_waiting(submission, index, by, now)
        for job in submission.live.values() if index is None else [submission.live.get(index)]:
            if job and job.record.state is not State.WAITING and not job.record.killed_by:
                job.record.killed_by = by
                self._note(job, "stopping", f"killed by {by}", now)
                self._outbox[job.attempt.pilot].append(messages.Stop(job.attempt.token))

    def connect(self, record: PilotRecord, held: Iterable[int], now: float) -> None:
        pilot = Pilot(record, now + self.rules.lease, connected=True)
        if earlier := self.pilots.get(record.id):
            self._withdraw_offer(earlier)
            pilot.jobs = earlier.jobs
            record.owner = record.owner or earlier.record.owner
        self.pilots[record.id] = pilot
        self.changes.pilots.add(record.id)
        held = set(held)
        orders: list[CentralMessage] = [messages.Drop(token) for token in held - pilot.jobs.keys()]
        for token, job in list(pilot.jobs.items()):
            if token not in held:
                self._take_back(job, "its pilot never received it", now)
            elif job.record.killed_by:
                orders.append(messages.Stop(token))
        # Whatever was meant for an earlier connection has just been settled.
        self._outbox[record.id] = [messages.Welcome(self.rules.lease / 6), *orders]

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
                if job := pilot.jobs.get(message.token):
                    self._end_attempt(job, message, now)
            elif isinstance(message, messages.Returned):
                if job := pilot.jobs.get(message.token):
                    self._take_back(job, message.detail, now)
            elif isinstance(message, Offer):
                self._offer(pilot, message, now)
            elif isinstance(message, messages.Started | messages.Progress | messages.Noted):
                if job := pilot.jobs.get(message.token):
                    self._update(job, message, now)
            elif isinstance(message, messages.Goodbye):
                self._remove(pilot, "left without reporting on it", now)
        if received:
            self._outbox[pilot.record.id].append(messages.Received(received))

    def expire_leases(self, now: float) -> list[Pilot]:
        expired = [pilot for pilot in self.pilots.values() if pilot.expires_at <= now]
        for pilot in expired:
            self._remove(pilot, "was not heard from before its lease ended", now)
        return expired

    def extend_leases(self, seconds: float) -> None:
        """Central's own pause is not the pilots' silence."""
        for pilot in self.pilots.values():
            pilot.expires_at += seconds

    def _offer(self, pilot: Pilot, offer: Offer, now: float) -> None:
        pilot.ends_at = None if offer.time_left is None else now + offer.time_left
        if offer.seen == pilot.assigns_sent:
            pilot.offer = offer
            self._matcher.offer_changed(pilot)

    def _withdraw_offer(self, pilot: Pilot) -> None:
        pilot.offer = Offer(0)
        self._matcher.offer_changed(pilot)

    def _assign(self, job: Job, pilot: Pilot, given: Resources, tier: Tier) -> None:
        token, record, submission = self._new_token(), pilot.record, job.submission.record
        attempts = job.record.attempts
        attempts.append(Attempt(token, record.id, record.info.site, given, tier, self._now))
        self.changes.move(job, State.ASSIGNED)
        self.attempts[token] = pilot.jobs[token] = job
        if tier is Tier.AHEAD:
            self._ahead[token] = job
        if record.info.single_owner and not record.owner:
            record.owner = submission.owner
            self.changes.pilots.add(record.id)
        spec, outbox = job.run.spec(job.index), self._outbox[record.id]
        last = outbox[-1] if outbox else None
        if not (
            isinstance(last, Assign) and last.spec is spec and last.submission == submission.id
        ):
            outbox.append(last := Assign(submission.id, submission.owner, spec, []))
            pilot.assigns_sent += 1
        last.grants.append(Grant(token, job.index, len(attempts), given, tier))

    def _recall_for(self, idle: Pilot, now: float) -> None:
        room = idle.offer.free
        for job in list(islice(reversed(self._ahead.values()), _RECALL_SEARCH)):
            attempt = job.attempt
            given = fit(job.needs, job.submission.record.owner, idle, room, now)
            if attempt.pilot != idle.record.id and not isinstance(given, Misfit):
                room -= given
                del self._ahead[attempt.token]
                self._outbox[attempt.pilot].append(messages.Recall(attempt.token))
            if room.cores <= 0:
                return

    def _update(
        self, job: Job, news: messages.Started | messages.Progress | messages.Noted, now: float
    ) -> None:
        if isinstance(news, messages.Progress):
            job.record.usage = news.usage  # worth no write of its own
        elif isinstance(news, messages.Noted):
            self._note(job, news.event, news.detail, now)
        elif job.record.state is State.ASSIGNED:
            job.attempt.started_at = max(job.attempt.assigned_at, now - news.seconds_ago)
            self._ahead.pop(news.token, None)
            self.changes.move(job, State.RUNNING)

    def _end_attempt(self, job: Job, report: Finished, now: float) -> None:
        attempt = self._detach(job)
        attempt.ended_at, attempt.result = now, report.result
        if attempt.started_at is None and report.result.usage.wall_seconds:
            attempt.started_at = max(attempt.assigned_at, now - report.result.usage.wall_seconds)
        self.changes.ended_attempts.append((job, len(job.record.attempts)))
        slots = (pilot.record.info.capacity for pilot in self.pilots.values())
        state, ending = judge(job, report, slots, self.rules.site_retries)
        job.record.killed_by = None
        if state is State.WAITING:
            self._note(job, "requeued", ending.message, now)
            self.workflow.requeue(job)
        else:
            if ending is not report.result.ending:
                self._note(job, state, ending.message, now)
            self.workflow.finish(job, state, ending, now)

    def _take_back(self, job: Job, why: str, now: float) -> None:
        """Undoes an assignment. It does not count as an attempt, since nothing ran."""
        self.changes.note(job, Event(now, "returned", why, pilot=self._detach(job).pilot))
        job.record.attempts.pop()
        if by := job.record.killed_by:
            job.record.killed_by = None
            self.changes.note(job, Event(now, State.KILLED, killed_by(by).message))
            self.workflow.finish(job, State.KILLED, killed_by(by), now)
        else:
            self.workflow.requeue(job)

    def _remove(self, pilot: Pilot, why: str, now: float) -> None:
        record = pilot.record
        message = f"Pilot {record.id} at {record.info.site} {why}."
        for token, job in list(pilot.jobs.items()):
            if job.attempt.tier is Tier.AHEAD and job.record.state is State.ASSIGNED:
                self._take_back(job, message, now)
            else:
                lost = Result(Ending(Reason.LOST, Fault.SITE, message))
                self._end_attempt(job, Finished(token, lost), now)
        self._withdraw_offer(pilot)
        self.pilots.pop(record.id, None)
        self.changes.pilots.add(record.id)

    def _detach(self, job: Job) -> Attempt:
        attempt = job.attempt
        del self.attempts[attempt.token], self.pilots[attempt.pilot].jobs[attempt.token]
        self._ahead.pop(attempt.token, None)
        job.record.usage = None
        return attempt

    def _note(self, job: Job, event: str, detail: str, now: float) -> None:
        self.changes.note(job, Event(now, event, detail, len(job.record.attempts)))
