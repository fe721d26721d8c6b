"""One run: a pool of pilots and a demand, joined to the scheduler as central's shell would."""

import gc
from collections import Counter, defaultdict
from itertools import count
from math import ceil, inf
from pathlib import Path
from random import Random
from statistics import median

from pilotage_central.scheduler.core import Rules, Scheduler
from pilotage_central.scheduler.forecast import forecast
from pilotage_central.scheduler.records import PilotRecord
from pilotage_central.scheduler.work import Changes, Submission
from pilotage_common.control import Forecast
from pilotage_common.hepscore import Score, read_scores
from pilotage_common.messages import PilotInfo
from pilotage_common.resources import Resources
from pilotage_common.states import Reason, State
from pilotage_common.units import DAY, GB, MINUTE
from pilotage_simulator.clock import Clock
from pilotage_simulator.demand import Demand, Order
from pilotage_simulator.node import Node, Task
from pilotage_simulator.report import ForecastCheck, Ledger, Moment, Report
from pilotage_simulator.scenario import Scenario, Site

_EXIT_SECONDS, _EXIT_SHARE = 60, 0.1  # of its life, which a real pilot keeps for leaving
_MOMENTS = 400  # at least, and at most twice as many
_FORECAST_AT, _FORECAST_JOBS = 0.25, 20


def simulate(scenario: Scenario, seed: int = 0) -> Report:
    collecting = gc.isenabled()
    gc.disable()  # it would walk a long trace again and again
    try:
        return _Simulation(scenario, seed).run()
    finally:
        if collecting:
            gc.enable()


class _Simulation:
    def __init__(self, scenario: Scenario, seed: int) -> None:
        self.clock, self._ledger = Clock(), Ledger()
        self._scenario, self._seed, self._end = scenario, seed, float(scenario.duration or inf)
        self._scheduler = Scheduler(Rules(lease=inf), count(1).__next__, scenario.policy)
        self._cpus = read_scores(Path(scenario.cpus)) if scenario.cpus else [Score("any", False, 1)]
        self._median = median(cpu.score for cpu in self._cpus)
        slowest = min(cpu.score for cpu in self._cpus) / self._median
        self._demand = Demand(scenario, self._scheduler, self.clock, slowest, seed)
        self._random, self._ids = Random(f"pool {seed}"), count()
        self._nodes: dict[str, Node] = {}
        self._awake: dict[Node, None] = {}
        self._allocated = 0  # cores
        self._in_use: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self._forecasts: dict[int, tuple[float, Forecast]] = {}
        self._moment_seconds = float(MINUTE)
        self._busy_at = 0.0

    def run(self) -> Report:
        clock, step = self.clock, float(self._scenario.step) or 1e-3
        for site in self._scenario.sites:
            for number in range(site.pilots):  # spread out, so that they do not all end at once
                clock.at(number / site.pilots * (site.lifetime or 0), self._launch, site)
        clock.at(0, self._tick)
        while clock.now < self._end and not self._is_over():
            due = min(clock.next_time, self._demand.next_time)
            clock.run_until(min(self._end, max(due, ceil(due / step) * step)))
            self._demand.replay()
            self._converse()
        for node in self._nodes.values():
            for task in node.running():
                seconds = task.ran + (0 if task.since is None else clock.now - task.since)
                self._ledger.unfinished += seconds * task.tenant.resources.cores
        self._ledger.allocated += self._allocated * clock.now
        demand, warm_up = self._demand, self._scenario.warm_up
        return self._ledger.report(self._seed, clock.now, warm_up, demand.refused, demand.left_out)

    def wake(self, node: Node) -> None:
        self._awake[node] = None

    def started(self, task: Task) -> None:
        order, now = self._demand.orders[task.submission], self.clock.now
        if task.index not in order.works:
            order.works[task.index] = self._demand.draw(order)
            self._ledger.waits[order.label].append(now - order.submission.record.submitted_at)
        task.work = order.works[task.index]

    def occupy(self, task: Task, cores: int) -> None:
        record = self._demand.orders[task.submission].submission.record
        self._in_use[task.site][record.owner if record.group == "default" else record.group] += (
            cores
        )

    def ended(self, task: Task, reason: Reason | None) -> None:
        ledger, cores = self._ledger, task.tenant.resources.cores
        ledger.spent[reason] += task.ran * cores
        ledger.attempts[reason] += 1
        if reason is None:
            ledger.work += task.work * cores
            self._busy_at = self.clock.now

    def _is_over(self) -> bool:
        if self._end < inf or not self._demand.exhausted:
            self._busy_at = self.clock.now
            return False
        lifetime = max(site.lifetime or 0 for site in self._scenario.sites)
        stuck = self.clock.now - self._busy_at > max(DAY, 3 * lifetime)
        return not self._demand.orders or (stuck and bool(lifetime or not self._scheduler.attempts))

    def _converse(self) -> None:
        scheduler, now = self._scheduler, self.clock.now
        while True:
            awake, self._awake = self._awake, {}
            for node in awake:
                scheduler.hear(scheduler.pilots[node.id], node.frame(), now)
                if node.left:
                    del self._nodes[node.id]
            changes, outbox = scheduler.flush(now)
            for id, frame in outbox.items():
                if id in self._nodes:
                    self._nodes[id].hear(frame)
            self._follow(changes)
            if not self._awake:
                return

    def _follow(self, changes: Changes) -> None:
        for job, number in changes.ended_attempts:
            ending = job.record.ending
            if job.record.state is State.FAILED and ending and number == len(job.record.attempts):
                self._ledger.failed[str(ending.reason)] += 1
        for submission in changes.submissions:
            if submission.record.count >= _FORECAST_JOBS:
                self._check_forecast(submission)
            if submission.record.ended_at is not None:
                self._retire(self._demand.orders.pop(submission.record.id))

    def _retire(self, order: Order) -> None:
        submission = order.submission
        for run in submission.runs:
            if run.record.closure:
                self._ledger.failed[str(run.record.closure.ending.reason)] += run.unrecorded

    def _check_forecast(self, submission: Submission) -> None:
        record, now = submission.record, self.clock.now
        if record.ended_at is not None and record.id in self._forecasts:
            made_at, made = self._forecasts.pop(record.id)
            miss, label = abs(made.likely - now), self._demand.orders[record.id].label
            errors = miss / max(1, now - made_at), miss / max(1, now - record.submitted_at)
            in_range = made.earliest <= now <= made.latest
            self._ledger.forecasts.append(ForecastCheck(label, *errors, in_range))
        elif record.id not in self._forecasts and record.ended_at is None:
            due = record.count - submission.unfinished >= _FORECAST_AT * record.count
            if due and (new := forecast(submission, self._scheduler.pilots, now)):
                self._forecasts[record.id] = now, new

    def _launch(self, site: Site) -> None:
        """A pilot is started only if its whole life fits, so that all of its idle end counts."""
        now, lifetime = self.clock.now, site.lifetime
        if lifetime and now + lifetime > self._end >= 2 * lifetime:
            return
        id, cpu = f"{site.name}-{next(self._ids)}", self._random.choice(self._cpus)
        capacity = Resources(site.cores, site.cores * site.memory_per_core, site.cores * 100 * GB)
        info = PilotInfo(site.name, capacity, {"host": id, "cpumodel": cpu.model, "smt": cpu.smt})
        ends_at = lifetime and now + lifetime - min(_EXIT_SECONDS, _EXIT_SHARE * lifetime)
        node = self._nodes[id] = Node(self, id, info, cpu.score / self._median, ends_at)
        self._scheduler.connect(PilotRecord(id, "", info), (), now)
        self._allocate(site.cores)
        self.wake(node)
        if lifetime and ends_at:
            self.clock.at(ends_at, node.leave)
            self.clock.at(now + lifetime, self._allocate, -site.cores)
            self.clock.at(now + lifetime, self._launch, site)

    def _allocate(self, cores: int) -> None:
        self._allocated += cores
        self._ledger.allocated -= cores * self.clock.now

    def _tick(self) -> None:
        now, timeline = self.clock.now, self._ledger.timeline
        self._scheduler.tick(now)
        if now and now % self._moment_seconds == 0:
            in_use = {site: dict(+cores) for site, cores in self._in_use.items()}
            waiting = self._scheduler.workflow.waiting.total()
            timeline.append(Moment(now, self._allocated, waiting, in_use))
            if len(timeline) == 2 * _MOMENTS:
                del timeline[::2]
                self._moment_seconds *= 2
        self.clock.at(now + MINUTE, self._tick)
