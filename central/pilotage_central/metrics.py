"""What `/metrics` exports. No label names a user, a job or a pilot, and each has a bound."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Histogram,
    Metric,
    ProcessCollector,
    disable_created_metrics,
    generate_latest,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, SummaryMetricFamily
from prometheus_client.registry import Collector

from pilotage_central.monitor.accounting import Payer
from pilotage_central.monitor.survey import Survey
from pilotage_common.monitoring import Idle, Totals
from pilotage_common.states import Reason

_LATENCIES = (0.0001, 0.0005, 0.001, 0.005, 0.01, 0.05, 0.1, 0.5, 1, 5)
_RATIOS = (0.25, 0.5, 0.7, 0.8, 0.9, 1, 1.1, 1.25, 1.5, 2, 4)
MOST_SITES, MOST_PAIRS, _MOST_MODES = 200, 500, 30
_OTHER = "other"

_Labels = tuple[str, ...]

_CORES = {
    "offered": "Cores of the pilots",
    "allocated": "Cores reserved for jobs",
    "used": "Cores that jobs really use, guests included",
    "guests": "Cores that guests asked for, on top of those allocated",
}
_WORK = {
    "core_seconds": "Wall time times cores, of ended attempts",
    "cpu_seconds": "CPU time of ended attempts",
    "wasted_core_seconds": "Wall time times cores, of attempts that did not succeed",
    "guest_cpu_seconds": "Work gained: CPU time of guests that succeeded",
}

disable_created_metrics()  # type: ignore[no-untyped-call]


class _Bound:
    """The first label values to come keep their names, and the rest share one."""

    def __init__(self, most: int) -> None:
        self._most, self._known = most, set[_Labels]()

    def __call__(self, *values: str) -> _Labels:
        if len(self._known) < self._most:
            self._known.add(values)
        return values if values in self._known else (_OTHER,) * len(values)


class Metrics(Collector):
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.submitted = Counter("pilotage_jobs_submitted", "Jobs queued", registry=registry)
        self.attempts = Counter(
            "pilotage_attempts_ended",
            "Attempts that ended, by reason and by whose fault",
            ["reason", "fault"],
            registry=registry,
        )
        self.preemptions, self.preempted_work = (
            Counter(f"pilotage_{name}", text, ["reason"], registry=registry)
            for name, text in (
                ("preemptions", "Attempts that a pilot cut short"),
                ("preempted_core_seconds", "Work lost to preemptions"),
            )
        )
        self.matching, self.commits, self.estimates = (
            Histogram(f"pilotage_{name}", text, buckets=buckets, registry=registry)
            for name, text, buckets in (
                ("match_seconds", "A round of matching", _LATENCIES),
                ("commit_seconds", "A durable commit to the store", _LATENCIES),
                ("estimate_ratio", "A job's run time over its estimate", _RATIOS),
            )
        )
        # A series that begins at its first event would hide that event from `rate`.
        self.attempts.labels("success", "none")
        for reason in (Reason.MEMORY, Reason.DISK, Reason.EVICTED):
            self.preemptions.labels(reason)
            self.preempted_work.labels(reason)
        self._sites, self._modes = _Bound(MOST_SITES), _Bound(_MOST_MODES)
        self._queues, self._payers = _Bound(MOST_PAIRS), _Bound(MOST_PAIRS)
        self._work: dict[_Labels, Totals] = defaultdict(Totals)  # by group and site
        self._survey, self._store_is_up = Survey(), True
        ProcessCollector(registry=registry)
        registry.register(self)

    def count_work(self, amounts: Mapping[Payer, Totals]) -> None:
        for (_, group, site), amount in amounts.items():
            self._work[self._payers(group, site.lower())].add(amount)

    def text(self, survey: Survey, store_is_up: bool) -> bytes:
        self._survey, self._store_is_up = survey, store_is_up
        return generate_latest(self.registry)

    def collect(self) -> Iterator[Metric]:
        survey = self._survey
        yield GaugeMetricFamily("pilotage_leader", "Whether this central leads", 1)
        yield GaugeMetricFamily("pilotage_store_up", "Whether commits work", int(self._store_is_up))
        yield GaugeMetricFamily(
            "pilotage_survey_timestamp_seconds", "When the gauges were measured", survey.time
        )
        jobs = (((state,), number) for state, number in survey.jobs.items())
        yield _gauge("jobs", "Unfinished jobs", ["state"], jobs)
        kinds = survey.pilot_kinds.items()
        pilots = (((state, *self._modes(mode)), number) for (state, mode), number in kinds)
        yield _gauge("pilots", "Pilots with a lease", ["state", "mode"], pilots)
        yield from self._queue_metrics()
        yield from self._core_metrics()
        yield from self._work_metrics()

    def _queue_metrics(self) -> Iterator[Metric]:
        queues = [(self._queues(*key), queue) for key, queue in self._survey.queues.items()]
        depths = ((labels, queue.waiting) for labels, queue in queues)
        yield _gauge("queue_jobs", "Waiting jobs", ["group", "site"], depths)
        queues.sort(key=lambda each: each[1].oldest_seconds)
        oldest = {labels: queue.oldest_seconds for labels, queue in queues}.items()
        text = "Age of the oldest submission with a waiting job"
        yield _gauge("queue_oldest_seconds", text, ["group", "site"], oldest)

    def _core_metrics(self) -> Iterator[Metric]:
        sites = [(self._sites(name), cores) for name, cores in self._survey.sites.items()]
        for name, text in _CORES.items():
            values = ((labels, getattr(cores, name)) for labels, cores in sites)
            yield _gauge(f"{name.removesuffix('s')}_cores", text, ["site"], values)
        idle = (((*site, why), cores.idle.get(why, 0)) for site, cores in sites for why in Idle)
        yield _gauge("idle_cores", "Cores with no job, by cause", ["site", "cause"], idle)

    def _work_metrics(self) -> Iterator[Metric]:
        names = ["group", "site"]
        for name, text in _WORK.items():
            counter = CounterMetricFamily(f"pilotage_{name}", text, labels=names)
            for labels, totals in self._work.items():
                counter.add_metric(labels, getattr(totals, name))
            yield counter
        text = "From submission to the first attempt, counted when that attempt ends"
        waits = SummaryMetricFamily("pilotage_wait_seconds", text, labels=names)
        for labels, totals in self._work.items():
            waits.add_metric(labels, totals.jobs, totals.wait_seconds)
        yield waits


def _gauge(
    name: str, text: str, labels: list[str], values: Iterable[tuple[_Labels, float]]
) -> Metric:
    """Values with the same labels add up."""
    sums: dict[_Labels, float] = defaultdict(float)
    for key, value in values:
        sums[key] += value
    gauge = GaugeMetricFamily(f"pilotage_{name}", text, labels=labels)
    for key, value in sums.items():
        gauge.add_metric(key, value)
    return gauge
