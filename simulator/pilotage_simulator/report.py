"""What a simulation found."""

from collections import Counter, defaultdict

from msgspec import Struct

from pilotage_common.states import Reason
from pilotage_common.units import HOUR


class Waits(Struct, frozen=True):
    """Seconds from submission to the first start."""

    started: int
    median: float
    high: float  # the 95th percentile
    longest: float


class Moment(Struct, frozen=True):
    time: float
    allocated: int  # cores
    waiting: int  # jobs
    cores: dict[str, dict[str, int]]  # in use, by site and then by group or user


class ForecastCheck(Struct, frozen=True):
    """Of a forecast made when a quarter of a submission's jobs had ended."""

    workload: str
    error: float  # as a fraction of the time that was really left,
    error_of_whole: float  # and of the time from submission to the end
    in_range: bool


class Report(Struct, frozen=True):
    seed: int
    seconds: float  # simulated
    core_hours: float  # allocated: every pilot's whole life
    # These four are fractions of that, and with `unfinished` they add up to 1.
    useful: float
    idle: float
    lost: float  # in attempts that a pilot's end cut off
    overrun: float  # in attempts that reached their TTL
    unfinished: float  # in jobs that still ran at the end
    work: float  # finished core-hours of the median CPU, for each allocated core-hour
    done: int
    cut_off: int  # attempts
    failed: dict[str, int]  # by reason
    refused: int  # by the policy
    left_out: int  # of a trace: no pilot could hold them
    waits: dict[str, Waits]  # by workload
    shares: dict[str, float]  # of the pool's cores after the warm-up, by group or user
    site_cores: dict[str, dict[str, float]]  # mean cores, by site and then by group or user
    forecasts: list[ForecastCheck]
    timeline: list[Moment]


class Ledger:
    def __init__(self) -> None:
        self.allocated = 0.0  # core-seconds, as are the next three
        self.spent: defaultdict[Reason | None, float] = defaultdict(float)
        self.unfinished = 0.0
        self.work = 0.0
        self.attempts: Counter[Reason | None] = Counter()
        self.failed: Counter[str] = Counter()
        self.waits: defaultdict[str, list[float]] = defaultdict(list)
        self.forecasts: list[ForecastCheck] = []
        self.timeline: list[Moment] = []

    def report(self, seed: int, now: float, warm_up: float, refused: int, left_out: int) -> Report:
        total = self.allocated or 1
        moments = [moment for moment in self.timeline if moment.time >= warm_up]
        by_site: defaultdict[str, Counter[str]] = defaultdict(Counter)
        for moment in moments:
            for site, cores in moment.cores.items():
                by_site[site].update(cores)
        pool = sum(moment.allocated for moment in moments) or 1
        everywhere = sum(by_site.values(), Counter[str]())
        return Report(
            seed=seed,
            seconds=now,
            core_hours=self.allocated / HOUR,
            useful=self.spent[None] / total,
            idle=1 - (sum(self.spent.values()) + self.unfinished) / total,
            lost=self.spent[Reason.EVICTED] / total,
            overrun=self.spent[Reason.TTL] / total,
            unfinished=self.unfinished / total,
            work=self.work / total,
            done=self.attempts[None],
            cut_off=self.attempts[Reason.EVICTED],
            failed=dict(self.failed),
            refused=refused,
            left_out=left_out,
            waits={label: _summary(sorted(waits)) for label, waits in self.waits.items()},
            shares={who: cores / pool for who, cores in everywhere.most_common()},
            site_cores={
                site: {who: cores / len(moments) for who, cores in used.most_common()}
                for site, used in by_site.items()
            },
            forecasts=self.forecasts,
            timeline=self.timeline,
        )


def _summary(waits: list[float]) -> Waits:
    return Waits(len(waits), waits[len(waits) // 2], waits[int(0.95 * len(waits))], waits[-1])
