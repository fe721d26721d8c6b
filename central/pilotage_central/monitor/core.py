"""Turns the scheduler's changes into totals as they are stored, and surveys the grid."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

from pilotage_central.metrics import Metrics
from pilotage_central.monitor import job_rows
from pilotage_central.monitor.accounting import Ledger, Payer, wall_seconds
from pilotage_central.monitor.history import History
from pilotage_central.monitor.nodes import Node, Nodes, Preemption
from pilotage_central.monitor.survey import Survey
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.scheduler.work import Changes, Job
from pilotage_central.store.engine import Engine
from pilotage_central.store.journal import Journal, Writes
from pilotage_common.messages import Tier
from pilotage_common.monitoring import Totals
from pilotage_common.results import Result
from pilotage_common.states import Reason

_SLICE_SECONDS = 0.003  # that a survey runs before it lets matching go on
_REST = 30  # times as long as the survey took,
_LEAST_REST, _MOST_REST = 1.0, 45.0  # within these seconds
_FRESH_SECONDS = 0.002  # a survey this cheap is taken anew for whoever asks
_KEPT_FAILING = 500
_PREEMPTIONS = frozenset({Reason.MEMORY, Reason.DISK, Reason.EVICTED})


@dataclass(slots=True)
class Trouble:
    """A submission's latest failure."""

    record: SubmissionRecord
    time: float
    message: str


class Monitor:
    def __init__(
        self, scheduler: Scheduler, journal: Journal, metrics: Metrics, now: Callable[[], float]
    ) -> None:
        self.nodes, self.history = Nodes(), History(journal)
        self.failing: dict[int, Trouble] = {}  # by submission, the latest last
        self._scheduler, self._metrics, self._now = scheduler, metrics, now
        self._ledger = Ledger()
        self._survey, self._cost = Survey(), inf

    async def load(self, engine: Engine) -> None:
        await self._ledger.load(engine, self._now())
        await self.history.load(engine)
        for pilot in self._scheduler.pilots.values():
            self.nodes.of(pilot)

    async def survey_forever(self) -> None:
        while True:
            self.history.add(await self._take_survey())
            await asyncio.sleep(min(_MOST_REST, max(_LEAST_REST, _REST * self._cost)))

    async def survey(self) -> Survey:
        return await self._take_survey() if self._cost < _FRESH_SECONDS else self._survey

    def record(self, changes: Changes, batch: Writes) -> None:
        """Adds its rows to the batch that stores these changes."""
        now = self._now()
        self._ledger.turn_to(now)
        for submission in changes.created:
            self._ledger.book_submission(submission, batch)
        if changes.ended_attempts:
            amounts: dict[Payer, Totals] = defaultdict(Totals)
            for job, number in changes.ended_attempts:
                self._add_attempt(job, number, amounts, batch)
            self._metrics.count_work(amounts)
            self._ledger.book(amounts, batch)
        self._note_failures(job_rows.index_failures(changes.jobs, batch), changes, now)
        # Last, since the attempts of a pilot that has gone still needed its score.
        for id in changes.pilots:
            if pilot := self._scheduler.pilots.get(id):
                self.nodes.of(pilot)
            else:
                self.nodes.by_id.pop(id, None)

    async def _take_survey(self) -> Survey:
        survey, cost, began = Survey(self._now()), 0.0, time.perf_counter()
        for _ in survey.steps(self._scheduler, self.nodes):
            if (spent := time.perf_counter() - began) > _SLICE_SECONDS:
                cost, self._cost = cost + spent, inf
                await asyncio.sleep(0)
                began = time.perf_counter()
        self._survey, self._cost = survey, cost + time.perf_counter() - began
        return survey

    def _add_attempt(
        self, job: Job, number: int, amounts: dict[Payer, Totals], batch: Writes
    ) -> None:
        head, attempt = job.submission.record, job.record.attempts[number - 1]
        result, node = attempt.result or Result(), self.nodes.by_id.get(attempt.pilot)
        ending, cpu, wall = result.ending, result.usage.cpu_seconds, wall_seconds(attempt)
        totals, held = amounts[head.owner, head.group, attempt.site], wall * attempt.resources.cores
        totals.attempts += 1
        totals.core_seconds += held
        totals.cpu_seconds += cpu
        totals.normalised_seconds += held * node.score if node else 0
        if number == 1:
            totals.jobs += 1
            totals.wait_seconds += max(0.0, attempt.assigned_at - head.submitted_at)
        if ending.reason:
            totals.failed_attempts += 1
            totals.wasted_core_seconds += held
            totals.preempted_attempts += self._note_preemption(job, result, held, node)
        elif attempt.tier is Tier.GUEST:
            totals.guest_cpu_seconds += cpu
        self.history.outcomes[ending.reason, ending.fault, attempt.site] += 1
        if curve := self.nodes.curves.pop(attempt.token, None):
            job_rows.save_curve(job, number, curve.points(), batch)
            if not ending.reason and 0 < curve.expected_seconds < inf:
                self._metrics.estimates.observe(wall / curve.expected_seconds)

    def _note_failures(self, failed: list[Job], changes: Changes, now: float) -> None:
        for job in failed:
            record, ending = job.submission.record, job.record.ending
            self.failing.pop(record.id, None)
            self.failing[record.id] = Trouble(record, now, ending.message if ending else "")
            if len(self.failing) > _KEPT_FAILING:
                del self.failing[next(iter(self.failing))]
        for submission in changes.submissions if self.failing else ():
            if trouble := self.failing.get(submission.record.id):
                trouble.record = submission.record  # a resubmission loads it anew

    def _note_preemption(self, job: Job, result: Result, lost: float, node: Node | None) -> bool:
        reason, limit = result.ending.reason, job.needs.memory_limit
        at_own_limit = reason is Reason.MEMORY and limit and result.usage.peak_memory_bytes >= limit
        if reason not in _PREEMPTIONS or at_own_limit:
            return False
        self._metrics.preemptions.labels(reason).inc()
        self._metrics.preempted_work.labels(reason).inc(lost)
        if node:
            head, message = job.submission.record, result.ending.message
            node.note(Preemption(self._now(), job.id, head, message))
        return True
