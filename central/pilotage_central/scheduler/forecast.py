"""When a submission will finish, going by the cores that it has and by its fair share.

Run times are taken to be log-normal, and scaled to each job's CPU. The jobs that have finished are
the shorter ones, so the fit also counts the running jobs, as lower bounds.
"""

from collections.abc import Callable, Mapping
from itertools import islice
from math import erfc, exp, log, pi, sqrt
from typing import NamedTuple

from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.records import Attempt, Tally
from pilotage_central.scheduler.shares import Account
from pilotage_central.scheduler.work import Submission
from pilotage_common.control import Forecast
from pilotage_common.states import State

_LEAST_JOBS = 5
_SAMPLED = 64  # running jobs, so that the cost does not grow with the submission
_NEIGHBOURHOODS = 16  # pilots, on which its rivals are looked for
_BRIEF_SECONDS = 1  # jobs that central seldom sees running
_LEAST_SPREAD = 0.02
_DOUBT = 0.2  # for the cores that it will have
_TAIL_DOUBT = 0.3  # of the spread, for the luck of the last job


class _Running(NamedTuple):
    elapsed: float
    slowness: float  # of its CPU,
    doubt: float  # and the variance of that


def forecast(submission: Submission, pilots: Mapping[str, Pilot], now: float) -> Forecast | None:
    """None until some jobs have finished, while none runs, and while some wait for other nodes."""
    record, tally = submission.record, submission.record.tally
    running = record.counts[State.RUNNING]
    waiting = record.counts[State.WAITING] + record.counts[State.ASSIGNED]
    if tally.jobs < _LEAST_JOBS or tally.started_at is None or record.hold:
        return None
    if any(run.unfinished_parents and run.record.unfinished for run in submission.runs):
        return None
    if not running and not record.counts[State.ASSIGNED]:
        return None
    level, spread = _moments(tally.jobs, tally.log_sum, tally.log_squares)
    attempts = [] if exp(level) < _BRIEF_SECONDS else _some_running(submission)
    if attempts:
        cpus = [pilots[each.pilot].cpu for each in attempts]
        mixed = any(cpu is not cpus[0] for cpu in cpus)  # else an error in the factor cancels
        sample = [
            _Running(max(1e-3, now - (each.started_at or now)), cpu.slowness, cpu.variance * mixed)
            for each, cpu in zip(attempts, cpus, strict=True)
        ]
        level, spread = _fit(tally, sample, running / len(sample))
        job_class = pilots[attempts[0].pilot].jobs[attempts[0].token].job_class
        # The last job sets the end, and earlier submissions have shown more of that tail.
        spread = max(spread, min(job_class.workload.spread, 1.5 * spread))
        effective = waiting / _growth(job_class.account, attempts, pilots)
        left = _time_left(sample, running / len(sample), effective, level, spread)
    else:
        ended = record.count - submission.unfinished
        left = (now - tally.started_at) * (running + waiting) / max(1, ended)
    margin = exp(_DOUBT + spread * (_TAIL_DOUBT + 2 / sqrt(tally.jobs)))
    return Forecast(now + left / margin, now + left, now + left * margin)


def _some_running(submission: Submission) -> list[Attempt]:
    spaced = islice(submission.live.values(), 0, None, len(submission.live) // _SAMPLED + 1)
    return [job.attempt for job in spaced if job.record.state is State.RUNNING]


def _growth(mine: Account, attempts: list[Attempt], pilots: Mapping[str, Pilot]) -> float:
    """Its cores from now on, over those it has: half-way to its share among its neighbours."""
    hosts = {pilots[each.pilot] for each in attempts[:: len(attempts) // _NEIGHBOURHOODS + 1]}
    neighbours = {each.job_class.account for host in hosts for each in host.jobs.values()}
    if not mine.held:
        return 1
    due = mine.entitlement([each for each in neighbours if each.parent is mine.parent])
    return sqrt(min(4, max(0.25, due / mine.held)))


def _moments(number: float, total: float, squares: float) -> tuple[float, float]:
    mean = total / number
    return mean, sqrt(max(_LEAST_SPREAD**2, squares / number - mean * mean))


def _above(z: float) -> float:
    """The chance that a standard normal value is above `z`. Never quite 0."""
    return 0.5 * erfc(min(z, 25) / sqrt(2))


def _fit(tally: Tally, sample: list[_Running], weight: float) -> tuple[float, float]:
    """Expectation-maximisation for a normal distribution with values known only as bounds."""
    level, spread = _moments(tally.jobs, tally.log_sum, tally.log_squares)
    for _ in range(25):
        total, squares = tally.log_sum, tally.log_squares
        for elapsed, slowness, _ in sample:
            bound = log(elapsed) - slowness
            z = (bound - level) / spread
            hazard = z if z > 20 else exp(-z * z / 2) / sqrt(2 * pi) / _above(z)
            total += weight * (level + spread * hazard)
            squares += weight * (level**2 + spread**2 + spread * (bound + level) * hazard)
        level, spread = _moments(tally.jobs + weight * len(sample), total, squares)
    return level, min(spread, 3.0)


def _time_left(
    sample: list[_Running], weight: float, waiting: float, level: float, spread: float
) -> float:
    """The time by which, as likely as not, no job is left."""

    def outlasts(job: _Running, seconds: float) -> float:
        return _above((log(seconds) - level - job.slowness) / sqrt(spread**2 + job.doubt))

    def excess(job: _Running, seconds: float) -> float:
        """The mean time that a job there runs beyond `seconds`, over its mean time."""
        own = sqrt(spread**2 + job.doubt)
        z = (log(seconds) - level - job.slowness) / own
        return max(0.0, _above(z - own) - seconds / mean(job) * _above(z))

    def mean(job: _Running) -> float:
        return exp(level + job.slowness + (spread**2 + job.doubt) / 2)

    rest = [mean(job) * excess(job, job.elapsed) / outlasts(job, job.elapsed) for job in sample]
    slots = list(zip(rest, map(mean, sample), strict=True))
    last_start = _solve(
        lambda t: waiting - weight * sum(max(0, (t - first) / each + 0.5) for first, each in slots),
        exp(level),
    )
    refilled = min(1.0, waiting / (weight * len(sample)))

    def unfinished(t: float) -> float:
        old = sum(outlasts(job, job.elapsed + t) / outlasts(job, job.elapsed) for job in sample)
        new = sum(excess(job, max(1e-3, t - last_start)) for job in sample) if waiting else 0
        return weight * (old + refilled * new) - log(2)

    return _solve(unfinished, exp(level))


def _solve(falling: Callable[[float], float], scale: float) -> float:
    """Where a falling function of time reaches 0."""
    low, high = 0.0, scale
    while falling(high) > 0 and high < 1e10:
        low, high = high, high * 4
    for _ in range(10):
        middle = (low + high) / 2
        low, high = (middle, high) if falling(middle) > 0 else (low, middle)
    return high
