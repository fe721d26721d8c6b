"""What follows when an attempt ends: the charge, what is learned, and the job's next state."""

from collections.abc import Collection
from math import inf, log

from msgspec import structs

from pilotage_central.scheduler.dispatch import Dispatch
from pilotage_central.scheduler.health import Health
from pilotage_central.scheduler.learning import Learning
from pilotage_central.scheduler.pilots import Pilot, Placement
from pilotage_central.scheduler.records import Attempt, Hold, HoldKind
from pilotage_central.scheduler.shares import Shares
from pilotage_central.scheduler.verdicts import EXCUSE, Verdict, judge, killed_by
from pilotage_central.scheduler.work import Job
from pilotage_central.scheduler.workflow import Workflow
from pilotage_common.api import Event
from pilotage_common.messages import Finished, Tier
from pilotage_common.resources import MAX_SECONDS
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.states import Fault, Reason, State

_CUT_SHORT = frozenset({Reason.TTL, Reason.KILLED, Reason.EVICTED, Reason.MEMORY, Reason.DISK})
_LARGE = 5  # times as many jobs still to run as must fail for a pause
_EXCUSED = Verdict(State.WAITING, Ending(message=EXCUSE))


class Outcomes:
    def __init__(
        self,
        site_retries: int,
        pilots: Collection[Pilot],
        workflow: Workflow,
        dispatch: Dispatch,
        shares: Shares,
        learning: Learning,
        health: Health,
    ) -> None:
        self._site_retries, self._pilots = site_retries, pilots
        self._workflow, self._dispatch = workflow, dispatch
        self._shares, self._learning, self._health = shares, learning, health

    def finished(self, pilot: Pilot, report: Finished, now: float, heard: bool = True) -> None:
        """If not `heard`, the report is central's own and says nothing about the node."""
        placement = self._dispatch.detach(pilot, report.token)
        job, result, changes = placement.job, report.result, self._workflow.changes
        record, usage = job.record, result.usage
        if not (0 <= usage.wall_seconds <= MAX_SECONDS and 0 <= usage.cpu_seconds < inf):
            # One broken pilot must not spoil everyone's shares and estimates.
            result = structs.replace(result, usage=(usage := Usage()))
            report = structs.replace(report, result=result)
        attempt = record.attempts[-1]
        attempt.ended_at, attempt.result, record.usage = now, result, None
        if attempt.started_at is None and usage.wall_seconds:
            attempt.started_at = max(attempt.assigned_at, now - usage.wall_seconds)
        changes.ended_attempts.append((job, len(record.attempts)))
        self._charge(placement, attempt, usage, now)
        self._learn(pilot, placement, attempt, result, now)
        if result.ending.reason is None:
            self._health.succeeded(pilot, placement.job_class.workload)
            record.killed_by = None
            self._workflow.finish(job, State.DONE, result.ending, now)
        elif heard and self._health.excuses(pilot, placement, report, now):
            self._settle(job, _EXCUSED, result.ending, now)
        else:
            slots = (each.record.info.capacity for each in self._pilots)
            self._settle(job, judge(job, report, slots, self._site_retries), result.ending, now)

    def lost(self, pilot: Pilot, token: int, message: str, now: float) -> None:
        result = Result(Ending(Reason.LOST, Fault.SITE, message))
        self.finished(pilot, Finished(token, result), now, heard=False)

    def take_back(self, pilot: Pilot, token: int, why: str, now: float) -> None:
        """Undoes an assignment. It does not count as an attempt, since nothing ran."""
        job, changes = pilot.jobs[token].job, self._workflow.changes
        if job.record.state is not State.ASSIGNED:
            self.lost(pilot, token, f"Pilot {pilot.record.id} started it, and then lost it.", now)
            return
        self._dispatch.detach(pilot, token)
        changes.note(job, Event(now, "returned", why, pilot=pilot.record.id))
        job.record.attempts.pop()
        job.record.usage = None
        if by := job.record.killed_by:
            job.record.killed_by = None
            changes.note(job, Event(now, State.KILLED, killed_by(by).message))
            self._workflow.finish(job, State.KILLED, killed_by(by), now)
        else:
            self._workflow.requeue(job)

    def _settle(self, job: Job, verdict: Verdict, reported: Ending, now: float) -> None:
        state, ending = verdict
        job.record.killed_by = None
        if state is State.WAITING:
            self._workflow.changes.note_attempt(job, "requeued", ending.message, now)
            self._workflow.requeue(job)
            return
        if ending is not reported:
            self._workflow.changes.note_attempt(job, state, ending.message, now)
        if state is State.FAILED:
            self._pause_if_hopeless(job, ending)
        self._workflow.finish(job, state, ending, now)

    def _pause_if_hopeless(self, job: Job, ending: Ending) -> None:
        """Goes by the first to start. The first to end would be the failures in any submission."""
        submission, first = job.submission, self._health.policy.pause_after
        record = submission.record
        if job.index >= first or record.counts[State.DONE]:
            return
        record.tally.early_failures.add(job.index)
        all_failed = len(record.tally.early_failures) >= first
        if all_failed and submission.unfinished >= _LARGE * first and not record.hold:
            message = (
                f"Paused, because its first {first} jobs all failed. Job {job.id}: "
                f"{ending.message} To go on, `pilotage release {record.id}`; or kill it."
            )
            for each in self._workflow.hold(submission, Hold(HoldKind.PAUSED, message)):
                self._dispatch.recall(each)

    def _charge(self, placement: Placement, attempt: Attempt, usage: Usage, now: float) -> None:
        account, started = placement.job_class.account, attempt.started_at
        seconds = usage.wall_seconds or (0 if started is None else now - started)
        if attempt.tier is Tier.GUEST and seconds:
            as_guest = seconds
            if attempt.promoted_at is not None:
                as_guest = max(0.0, seconds - (now - attempt.promoted_at))
            self._shares.add_use(account, usage.cpu_seconds / seconds, as_guest)
            seconds -= as_guest
        self._shares.add_use(account, placement.cores, seconds)

    def _learn(
        self, pilot: Pilot, placement: Placement, attempt: Attempt, result: Result, now: float
    ) -> None:
        usage, reason, cores = result.usage, result.ending.reason, attempt.resources.cores
        tally, needs = placement.job.submission.record.tally, placement.job_class.needs
        tally.active_at = now
        disturbed = attempt.tier is Tier.GUEST or attempt.suspended_at is not None
        if disturbed or not usage.wall_seconds or (reason and reason not in _CUT_SHORT):
            return
        # It must also have time to fetch its inputs and to send its outputs.
        if attempt.tier is Tier.FREE and now - attempt.assigned_at > usage.wall_seconds + 1:
            usage = structs.replace(usage, wall_seconds=now - attempt.assigned_at)
        workload, slowness = placement.job_class.workload, pilot.cpu.slowness  # before this job
        self._learning.learn(workload, pilot.cpu, usage, cores, reason is None, now)
        if reason is None:
            scaled = log(max(usage.wall_seconds, 1e-3)) - slowness
            tally.jobs += 1
            tally.log_sum += scaled
            tally.log_squares += scaled * scaled
            tally.core_seconds += usage.wall_seconds * cores
            tally.cpu_seconds += usage.cpu_seconds
            if usage.wall_seconds > tally.longest:
                tally.longest, tally.asked_ttl = usage.wall_seconds, needs.ttl
            if usage.peak_memory_bytes > tally.peak_memory:
                tally.peak_memory, tally.asked_memory = usage.peak_memory_bytes, needs.memory
            if cores > tally.most_cores:
                tally.most_cores = cores
