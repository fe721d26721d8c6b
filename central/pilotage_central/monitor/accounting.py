"""Daily totals by user, group and site. They are never deleted.

An attempt is booked on the UTC day on which it ends, in the commit that stores its result.
"""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Collection, Mapping
from datetime import UTC, date, datetime
from functools import lru_cache
from typing import NamedTuple

from msgspec.msgpack import Decoder, encode

from pilotage_central.scheduler.records import Attempt
from pilotage_central.scheduler.work import Submission
from pilotage_central.store.engine import Engine, after, pages
from pilotage_central.store.journal import Writes
from pilotage_common.api import Role, User
from pilotage_common.monitoring import FeatureUse, Period, Report, ReportRow, Totals
from pilotage_common.parts import Part
from pilotage_common.units import DAY

# Keys go on with the day, the user, the group and then a site or a feature, parted by NUL.
_TOTALS, _FEATURES = b"account/1/", b"feature/1/"
_DIALECT = "dialect "
_PARTS_LOOKED_AT = 100

_decode_totals, _decode_use = Decoder(Totals).decode, Decoder(FeatureUse).decode

Payer = tuple[str, str, str]  # user, group, site

_FEATURE_TESTS: dict[str, Callable[[Part], object]] = {
    "array": lambda part: part.count > 1,
    "dependencies": lambda part: part.after,
    "input sandbox": lambda part: part.spec.inputs,
    "output sandbox": lambda part: part.spec.outputs,
    "input data": lambda part: part.spec.data or part.spec.data_list,
    "stored outputs": lambda part: part.spec.stored,
    "container": lambda part: part.spec.container,
    "profile": lambda part: part.spec.profile,
    "retries": lambda part: part.spec.retries,
    "validation": lambda part: part.spec.validation,
    "several cores": lambda part: part.spec.needs.cores > 1 or part.spec.needs.max_cores,
    "whole node": lambda part: part.spec.needs.whole_node,
    "GPUs": lambda part: part.spec.needs.gpus,
    "TTL": lambda part: part.spec.needs.ttl,
    "requirements": lambda part: part.spec.needs.requirements,
    "rank": lambda part: part.spec.needs.rank,
    "named sites": lambda part: part.spec.needs.sites,
}


class Question(NamedTuple):
    by: Collection[str] = ("user",)
    period: Period = "all"
    since: date = date.min  # both days are included
    until: date = date.max
    user: str | None = None
    group: str | None = None
    site: str | None = None


def wall_seconds(attempt: Attempt) -> float:
    """A lost attempt reported nothing, but it held its cores until central gave up on it."""
    if attempt.result and attempt.result.usage.wall_seconds:
        return attempt.result.usage.wall_seconds
    started, ended = attempt.started_at, attempt.ended_at
    return 0 if started is None or ended is None else ended - started


class Ledger:
    """Holds today's rows, so that adding to one needs no read."""

    def __init__(self) -> None:
        self._day = 0
        self._totals: dict[bytes, Totals] = {}
        self._uses: dict[bytes, FeatureUse] = {}

    async def load(self, engine: Engine, now: float) -> None:
        """Also takes later days, in case the last leader's clock was ahead."""
        self._day = int(now // DAY)
        async for rows in pages(engine, _TOTALS + _day_text(self._day), after(_TOTALS)):
            self._totals |= {key: _decode_totals(value) for key, value in rows}
        async for rows in pages(engine, _FEATURES + _day_text(self._day), after(_FEATURES)):
            self._uses |= {key: _decode_use(value) for key, value in rows}

    def turn_to(self, now: float) -> None:
        if (day := int(now // DAY)) > self._day:
            self._day, text = day, _day_text(day)
            self._totals = {k: v for k, v in self._totals.items() if k >= _TOTALS + text}
            self._uses = {k: v for k, v in self._uses.items() if k >= _FEATURES + text}

    def book(self, amounts: Mapping[Payer, Totals], batch: Writes) -> None:
        for payer, amount in amounts.items():
            key = self._key(_TOTALS, payer)
            if totals := self._totals.get(key):
                totals.add(amount)
            else:
                totals = self._totals[key] = amount
            batch[key] = encode(totals)

    def book_submission(self, submission: Submission, batch: Writes) -> None:
        record, parts = submission.record, [run.part for run in submission.runs[:_PARTS_LOOKED_AT]]
        used = {name for part in parts for name, test in _FEATURE_TESTS.items() if test(part)}
        for name in (_DIALECT + record.dialect, *used):
            key = self._key(_FEATURES, (record.owner, record.group, name))
            use = self._uses.setdefault(key, FeatureUse(name))
            use.submissions += 1
            use.jobs += record.count
            batch[key] = encode(use)

    def _key(self, prefix: bytes, names: Payer) -> bytes:
        user, group, last = names
        return prefix + _day_text(self._day) + "\0".join(("", user, _plain(group), last)).encode()


def _plain(name: str) -> str:
    return name.replace("\0", " ")


@lru_cache(4)
def _day_text(day: int) -> bytes:
    return datetime.fromtimestamp(day * DAY, UTC).date().isoformat().encode()


async def report(engine: Engine, reader: User, question: Question) -> Report:
    """Covers the reader's own jobs and the groups that they manage; for an admin, all."""
    rows: dict[tuple[str | None, ...], ReportRow] = {}
    by_user, by_group, by_site = (name in question.by for name in ("user", "group", "site"))
    async for day, user, group, site, value in _visible(engine, _TOTALS, reader, question):
        if question.site is None or question.site.lower() == site.lower():
            key = (
                _period_of(day, question.period),
                user if by_user else None,
                group if by_group else None,
                site if by_site else None,
            )
            if key not in rows:
                rows[key] = ReportRow(period=key[0], user=key[1], group=key[2], site=key[3])
            rows[key].add(_decode_totals(value))
    total = ReportRow()
    for row in rows.values():
        total.add(row)
    for row in (*rows.values(), total):
        row.efficiency = row.cpu_seconds / row.core_seconds if row.core_seconds else None
    ordered = sorted(rows.values(), key=lambda row: (row.period or "", -row.core_seconds))
    return Report(ordered, total, *await _uses(engine, reader, question))


async def _uses(
    engine: Engine, reader: User, question: Question
) -> tuple[list[FeatureUse], list[FeatureUse]]:
    sums: dict[str, list[int]] = defaultdict(lambda: [0, 0])
    async for *_, value in _visible(engine, _FEATURES, reader, question):
        use = _decode_use(value)
        sums[use.name][0] += use.submissions
        sums[use.name][1] += use.jobs
    dialects, features = list[FeatureUse](), list[FeatureUse]()
    for name, counts in sorted(sums.items(), key=lambda each: (-each[1][1], each[0])):
        kind = dialects if name.startswith(_DIALECT) else features
        kind.append(FeatureUse(name.removeprefix(_DIALECT), *counts))
    return dialects, features


async def _visible(
    engine: Engine, prefix: bytes, reader: User, question: Question
) -> AsyncIterator[tuple[str, str, str, str, bytes]]:
    first, last = (prefix + day.isoformat().encode() for day in (question.since, question.until))
    everything = reader.role is Role.ADMIN
    async for rows in pages(engine, first, after(last)):
        for key, value in rows:
            day, user, group, name = key[len(prefix) :].decode().split("\0", 3)
            allowed = everything or user == reader.name or group in reader.manages
            if allowed and question.user in (None, user) and question.group in (None, group):
                yield day, user, group, name, value
        await asyncio.sleep(0.001)  # long enough for a round of matching and its commit


@lru_cache(1024)
def _period_of(day: str, period: Period) -> str | None:
    if period == "week":
        year, week, _ = date.fromisoformat(day).isocalendar()
        return f"{year}-W{week:02}"
    return {"day": day, "month": day[:7], "year": day[:4]}.get(period)
