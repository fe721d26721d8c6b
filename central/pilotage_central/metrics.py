"""What `/metrics` exports. No label names a user, a job or a pilot."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, Metric, ProcessCollector
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from pilotage_central.scheduler.core import Scheduler
from pilotage_common.states import FINAL_STATES, State

_LATENCIES = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5)


class Metrics(Collector):
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self.registry = registry = CollectorRegistry()
        self.submitted = Counter("pilotage_jobs_submitted", "Jobs queued", registry=registry)
        self.attempts = Counter(
            "pilotage_attempts_ended",
            "Attempts that ended, by reason and by whose fault",
            ["reason", "fault"],
            registry=registry,
        )
        self.matching = Histogram(
            "pilotage_match_seconds", "A round of matching", buckets=_LATENCIES, registry=registry
        )
        self.commits = Histogram(
            "pilotage_commit_seconds", "A durable commit", buckets=_LATENCIES, registry=registry
        )
        ProcessCollector(registry=registry)
        registry.register(self)

    def collect(self) -> Iterator[Metric]:
        submissions = self._scheduler.workflow.submissions.values()
        jobs = GaugeMetricFamily("pilotage_jobs", "Unfinished jobs", labels=["state"])
        for state in State:
            if state not in FINAL_STATES:
                jobs.add_metric([state], sum(each.record.counts[state] for each in submissions))
        yield jobs
        known = self._scheduler.pilots.values()
        connected = [pilot for pilot in known if pilot.connected]
        pilots = GaugeMetricFamily("pilotage_pilots", "Pilots with a lease", labels=["state"])
        pilots.add_metric(["connected"], len(connected))
        pilots.add_metric(["away"], len(known) - len(connected))
        yield pilots
        cores = sum(pilot.record.info.capacity.cores for pilot in connected)
        yield GaugeMetricFamily("pilotage_cores", "Cores of the connected pilots", cores)
