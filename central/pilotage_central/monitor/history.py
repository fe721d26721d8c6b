"""The last day in figures: every survey of the last minutes, and one stored point a minute."""

from collections import Counter, deque
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct, structs
from msgspec.msgpack import Decoder, encode

from pilotage_central.monitor.survey import Survey
from pilotage_central.store.engine import Engine, pages
from pilotage_central.store.journal import Journal
from pilotage_common.states import Fault, Reason, State
from pilotage_common.units import DAY, HOUR, MINUTE

_PREFIX = b"history/1/"  # then the minute of the day, so that a row replaces yesterday's
_FINE_SECONDS = 15 * MINUTE
_SHOWN_POINTS = 180

Outcome = tuple[Reason | None, Fault | None, str]  # with the site


class Point(Struct, frozen=True):
    time: float
    offered: float
    allocated: float
    used: float
    guests: float
    waiting: float
    running: float
    succeeded: float  # attempts a minute
    failed: float


class History:
    def __init__(self, journal: Journal) -> None:
        self.outcomes: Counter[Outcome] = Counter()  # since the last survey
        self._journal = journal
        self._fine: deque[Point] = deque()
        self._minutes: deque[Point] = deque(maxlen=DAY // MINUTE)
        self._counts: deque[tuple[float, int, int]] = deque()  # time, succeeded, ended
        self._recent_outcomes: dict[int, Counter[Outcome]] = {}  # by minute

    async def load(self, engine: Engine) -> None:
        decode = Decoder(Point).decode
        points = [decode(row) async for rows in pages(engine, _PREFIX) for _, row in rows]
        self._minutes.extend(sorted(points, key=lambda point: point.time))

    def add(self, survey: Survey) -> None:
        fine, now, minute = self._fine, survey.time, int(survey.time // MINUTE)
        outcomes, self.outcomes = self.outcomes, Counter()
        self._recent_outcomes.setdefault(minute, Counter()).update(outcomes)
        for old in [each for each in self._recent_outcomes if each <= minute - HOUR // MINUTE]:
            del self._recent_outcomes[old]
        if fine and (last := int(fine[-1].time // MINUTE)) < minute:
            self._minutes.append(mean := _mean([p for p in fine if p.time >= last * MINUTE]))
            self._journal.write({_PREFIX + b"%04d" % (last % (DAY // MINUTE)): encode(mean)})
        rates = self._rates(outcomes, now)
        total, jobs = survey.total, (survey.jobs[State.WAITING], survey.jobs[State.RUNNING])
        cores = total.offered, total.allocated, total.used, total.guests
        fine.append(Point(now, *cores, *jobs, *rates))
        while fine[0].time < now - _FINE_SECONDS:
            fine.popleft()

    def _rates(self, outcomes: Counter[Outcome], now: float) -> tuple[float, float]:
        """Over the last minute or so, since single surveys see jobs end in bursts."""
        counts = self._counts
        _, succeeded, ended = counts[-1] if counts else (now, 0, 0)
        succeeded += sum(number for (reason, _, _), number in outcomes.items() if reason is None)
        counts.append((now, succeeded, ended := ended + outcomes.total()))
        while len(counts) > 1 and counts[1][0] <= now - MINUTE:
            counts.popleft()
        then, succeeded_then, ended_then = counts[0]
        minutes, succeeded = max(1.0, (now - then) / MINUTE), succeeded - succeeded_then
        return succeeded / minutes, (ended - ended_then - succeeded) / minutes

    def last_hour(self) -> Counter[Outcome]:
        total = self.outcomes.copy()
        for outcomes in self._recent_outcomes.values():
            total.update(outcomes)
        return total

    def points(self, span: float, now: float) -> list[Point]:
        """Evenly thinned: each is the mean of its stretch of time."""
        fine_from = self._fine[0].time if self._fine else now
        chosen = [each for each in self._minutes if each.time < fine_from] + list(self._fine)
        stretches: dict[int, list[Point]] = {}
        for point in chosen:
            if point.time >= now - span:
                stretches.setdefault(int(point.time * _SHOWN_POINTS // span), []).append(point)
        return list(map(_mean, stretches.values()))


def _mean(points: Sequence[Point]) -> Point:
    columns = zip(*map(structs.astuple, points), strict=True)
    return Point(*(round(fmean(column), 2) for column in columns))
