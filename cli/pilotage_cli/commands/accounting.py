"""`report`: who used what, where and when."""

import csv
import sys
from collections.abc import Iterator, Sequence
from datetime import datetime
from operator import attrgetter
from typing import get_args

import click

from pilotage_cli.options import command
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, percent, table
from pilotage_common.monitoring import DIMENSIONS, FeatureUse, Period, Report, ReportRow, Totals
from pilotage_common.units import HOUR

_DAY = click.DateTime(["%Y-%m-%d"])


def _hours(seconds: float) -> str:
    return f"{seconds / HOUR:,.{4 if seconds < HOUR else 1}f}"


_FIGURES: Columns[ReportRow] = {
    "JOBS": lambda row: f"{row.jobs:,}",
    "ATTEMPTS": lambda row: f"{row.attempts:,}",
    "CORE-HOURS": lambda row: _hours(row.core_seconds),
    "CPU-HOURS": lambda row: _hours(row.cpu_seconds),
    "NORMALISED": lambda row: _hours(row.normalised_seconds),
    "EFFICIENCY": lambda row: percent(row.efficiency),
    "WASTED": lambda row: _hours(row.wasted_core_seconds),
}


def _dimensions(_: click.Context, option: click.Parameter, given: Sequence[str]) -> list[str]:
    names = [name.strip() for each in given for name in each.split(",")]
    if unknown := set(names) - set(DIMENSIONS):
        raise click.BadParameter(f"{unknown.pop()!r} is not one of {', '.join(DIMENSIONS)}.")
    return list(dict.fromkeys(names))


@command("pilotage report\npilotage report --by group,site --period month --since 2026-01-01 --csv")
@click.option(
    "--by",
    multiple=True,
    default=["user"],
    callback=_dimensions,
    metavar="WHAT",
    help="Split by user (the default), group or site, or by several.",
)
@click.option(
    "--period", type=click.Choice(get_args(Period)), default="all", help="Split by period too."
)
@click.option("--since", type=_DAY, metavar="DAY", help="The first UTC day, like 2026-01-31.")
@click.option("--until", type=_DAY, metavar="DAY", help="The last UTC day.")
@click.option("--user", metavar="NAME", help="Only this user's jobs.")
@click.option("--group", metavar="NAME", help="Only this group's jobs.")
@click.option("--site", metavar="NAME", help="Only attempts at this site.")
@click.option("--features", is_flag=True, help="List the dialects and features in use instead.")
@click.option("--csv", "as_csv", is_flag=True, help="Print CSV, in seconds and with no total.")
def report(
    session: Session,
    by: list[str],
    period: Period,
    since: datetime | None,
    until: datetime | None,
    features: bool,
    as_csv: bool,
    **filters: str | None,
) -> None:
    """Sum up the use of the grid, retries and preempted attempts included.

    Normalised hours are core-hours times the core's benchmark score. Wasted hours are the
    core-hours of attempts that did not succeed. Users see their own jobs and those of the groups
    that they manage.
    """
    if as_csv and session.as_json:
        raise click.UsageError("Choose --csv or --json.")
    first, last = (day.date() if day else None for day in (since, until))
    answer = session.client.monitoring.report(by, period, since=first, until=last, **filters)
    keys = by if period == "all" else ["period", *by]
    if as_csv:
        _write_csv(_feature_cells(answer) if features else _row_cells(answer, keys))
    else:
        session.answer(answer, _feature_lines if features else lambda each: _lines(each, keys))


def _lines(report: Report, keys: Sequence[str]) -> Iterator[str]:
    columns = {key.upper(): attrgetter(key) for key in keys}
    named = {keys[0].upper(): lambda row: "total" if row is report.total else getattr(row, keys[0])}
    rows = [*report.rows, report.total] if report.rows else []
    return table(rows, {**columns, **named, **_FIGURES}, "No attempt has ended in this period.")


def _feature_lines(report: Report) -> Iterator[str]:
    for heading, uses in (("DIALECT", report.dialects), ("FEATURE", report.features)):
        columns: Columns[FeatureUse] = {
            heading: lambda use: use.name,
            "SUBMISSIONS": lambda use: f"{use.submissions:,}",
            "JOBS": lambda use: f"{use.jobs:,}",
        }
        yield from (*table(uses, columns, f"No {heading.lower()} was used in this period."), "")


def _row_cells(report: Report, keys: Sequence[str]) -> Iterator[Sequence[object]]:
    yield (names := [*keys, *Totals.__struct_fields__, "efficiency"])
    yield from map(attrgetter(*names), report.rows)


def _feature_cells(report: Report) -> Iterator[Sequence[object]]:
    yield "kind", "name", "submissions", "jobs"
    for kind, uses in (("dialect", report.dialects), ("feature", report.features)):
        yield from ((kind, use.name, use.submissions, use.jobs) for use in uses)


def _write_csv(rows: Iterator[Sequence[object]]) -> None:
    csv.writer(sys.stdout).writerows(map(_no_formula, row) for row in rows)


def _no_formula(cell: object) -> object:
    """A site names itself, and a spreadsheet would run a name such as "=1+1"."""
    risky = isinstance(cell, str) and cell.lstrip(" ").startswith(("=", "+", "-", "@", "\t", "\r"))
    return f"'{cell}" if risky else cell
