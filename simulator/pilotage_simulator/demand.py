"""Submits a scenario's jobs, and knows how long each really takes."""

from collections import deque
from dataclasses import dataclass, field
from itertools import count
from math import inf, log, sqrt
from pathlib import Path
from random import Random

from pilotage_central.scheduler import admission
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.scheduler.work import Submission
from pilotage_common.errors import RefusedError
from pilotage_common.parts import MAX_JOBS, Part
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_common.states import State
from pilotage_simulator.clock import Clock
from pilotage_simulator.scenario import Scenario, Workload
from pilotage_simulator.traces import TraceJob, read_trace

_USABLE_LIFETIME = 0.95  # the longest TTL that a trace's job is given


@dataclass(slots=True)
class Order:
    """A submission, with what only the simulator knows."""

    label: str  # of its row in the report
    submission: Submission
    mean: float  # seconds on the median CPU
    spread: float = 0
    works: dict[int, float] = field(default_factory=dict)  # of the jobs that have started


class Demand:
    def __init__(
        self, scenario: Scenario, scheduler: Scheduler, clock: Clock, slowest: float, seed: int
    ) -> None:
        """A trace's times are taken as those of the `slowest` CPU, which its TTLs thus suit."""
        self.orders: dict[int, Order] = {}
        self.refused = 0  # jobs, by the policy
        self._scheduler, self._clock, self._slowest = scheduler, clock, slowest
        self._random, self._ids = Random(f"jobs {seed}"), count(1)
        self._backlog = scenario.backlog
        trace = read_trace(Path(scenario.trace)) if scenario.trace else []
        self._trace = deque(_runnable(trace, scenario))
        self.left_out = len(trace) - len(self._trace)
        self._unsubmitted = len(scenario.workloads)
        for workload in scenario.workloads:
            clock.at(workload.start, self._submit_workload, workload)

    @property
    def exhausted(self) -> bool:
        return not self._trace and not self._unsubmitted

    @property
    def next_time(self) -> float:
        return self._trace[0].submitted if self._trace and not self._backlog else inf

    def replay(self) -> None:
        """Submits the trace's jobs that are due."""
        trace, now = self._trace, self._clock.now
        if self._backlog:
            wanted = self._backlog - self._scheduler.workflow.waiting.total()
            for _ in range(min(len(trace), wanted)):
                self._submit_traced(trace.popleft(), now)
        while self.next_time <= now:
            job = trace.popleft()
            self._submit_traced(job, job.submitted)

    def draw(self, order: Order) -> float:
        if not order.spread:
            return order.mean
        variance = log(1 + order.spread**2)
        return order.mean * self._random.lognormvariate(-variance / 2, sqrt(variance))

    def _submit_traced(self, job: TraceJob, time: float) -> None:
        part = Part(JobSpec(Command(job.executable), needs=Needs(job.cores, ttl=job.ttl)))
        if submission := self._submit(part, f"user{job.owner}", "default", time):
            order = Order("trace", submission, max(job.seconds, 1) * self._slowest)
            self.orders[submission.record.id] = order

    def _submit_workload(self, workload: Workload) -> None:
        needs = Needs(
            cores=workload.cores,
            whole_node=workload.whole_node,
            memory=workload.memory and int(workload.memory),
            ttl=workload.ttl and float(workload.ttl),
            sites=workload.sites,
            priority=workload.priority,
        )
        part = Part(JobSpec(Command(workload.name), needs=needs), workload.count or MAX_JOBS)
        owner, now = workload.owner or workload.name, self._clock.now
        if submission := self._submit(part, owner, workload.group, now, not workload.count):
            order = Order(workload.name, submission, float(workload.run_time), workload.spread)
            self.orders[submission.record.id] = order
        if workload.every:
            self._clock.at(now + workload.every, self._submit_workload, workload)
        else:
            self._unsubmitted -= 1

    def _submit(
        self, part: Part, owner: str, group: str, time: float, endless: bool = False
    ) -> Submission | None:
        scheduler, jobs = self._scheduler, part.count
        try:
            if endless:
                admission.check_needs(scheduler.policy, group, part.spec.needs)
            else:
                admission.check_submission(scheduler, owner, group, [part])
        except RefusedError:
            self.refused += 1 if endless else jobs
            return None
        counts = _NO_JOBS | {State.WAITING: jobs}
        record = SubmissionRecord(next(self._ids), "", owner, group, "", "", jobs, counts, time)
        return scheduler.submit(record, [part])


_NO_JOBS = dict.fromkeys(State, 0)


def _runnable(trace: list[TraceJob], scenario: Scenario) -> list[TraceJob]:
    """Leaves out jobs too wide or too long for any pilot, and cuts TTLs to what a pilot has."""
    longest = _USABLE_LIFETIME * max(site.lifetime or inf for site in scenario.sites)
    widest = max(site.cores for site in scenario.sites)
    return [
        job._replace(ttl=longest) if job.ttl and job.ttl > longest else job
        for job in trace
        if job.cores <= widest and min(job.seconds, job.ttl or inf) <= longest
    ]
