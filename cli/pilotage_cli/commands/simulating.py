"""`simulate`: try a policy on a virtual grid."""

from collections.abc import Callable, Iterator
from functools import partial
from operator import attrgetter, itemgetter
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Any

import click
from msgspec import structs

from pilotage_cli.options import FILE, TIME, command
from pilotage_cli.session import Session
from pilotage_cli.text import duration, table

if TYPE_CHECKING:
    from pilotage_simulator.report import Report

_SHOWN_SHARES = 10

_Figure = Callable[["Report"], float | None]


@command(
    "pilotage simulate pool.toml --policy config.toml --baseline --plot use.svg\n"
    "pilotage simulate trace.swf.gz --pilots 64 --cores 64",
    needs_central=False,
)
@click.argument("file", type=FILE)
@click.option("--policy", type=FILE, help="Take [policy] from this file, such as config.toml.")
@click.option("--cpus", type=FILE, metavar="CSV", help="Draw CPUs from this HEPScore table.")
@click.option("--pilots", type=click.IntRange(1), metavar="N", help="At each site. Default: 100.")
@click.option("--cores", type=click.IntRange(1), metavar="N", help="Of each pilot. Default: 8.")
@click.option("--lifetime", type=TIME, help="Of each pilot. Default: no end.")
@click.option("--seeds", type=click.IntRange(1), default=1, metavar="N", help="Run N times.")
@click.option("--baseline", is_flag=True, help="Also run priority, then age, with static TTLs.")
@click.option("--plot", type=FILE, metavar="SVG", help="Draw the cores in use over time.")
def simulate(
    session: Session,
    file: Path,
    policy: Path | None,
    cpus: Path | None,
    seeds: int,
    baseline: bool,
    plot: Path | None,
    **pool: float | None,
) -> None:
    """Run the real scheduler and planner on a virtual clock.

    FILE is a scenario in TOML, or a trace in the Standard Workload Format.
    """
    from pilotage_central.scheduler.policy import BASELINE
    from pilotage_simulator import plots, simulation
    from pilotage_simulator.scenario import read_policy, read_scenario

    scenario = read_scenario(file)
    given = {name: value for name, value in pool.items() if value}
    sites = tuple(structs.replace(site, **given) for site in scenario.sites)
    scenario = structs.replace(scenario, sites=sites, cpus=str(cpus) if cpus else scenario.cpus)
    policies = {"policy": read_policy(policy) if policy else scenario.policy}
    policies |= {"baseline": BASELINE} if baseline else {}
    arms = {
        name: [simulation.simulate(structs.replace(scenario, policy=each), n) for n in range(seeds)]
        for name, each in policies.items()
    }
    if plot:
        plot.write_text(plots.plot({name: runs[0] for name, runs in arms.items()}), "utf-8")
    session.answer({"simulated": True, "runs": arms}, _lines)


def _lines(answer: dict[str, Any]) -> Iterator[str]:
    arms: dict[str, list[Report]] = answer["runs"]
    if len(arms["policy"]) > 1:
        yield f"Median (least to most) over {len(arms['policy'])} seeds."
    rows = [
        {"SIMULATED": label}
        | {arm.upper(): _cell(runs, figure, shown) for arm, runs in arms.items()}
        for label, figure, shown in _figures(arms["policy"][0])
    ]
    yield from table(rows, {heading: itemgetter(heading) for heading in rows[0]})


def _cell(runs: list["Report"], figure: _Figure, shown: Callable[[float], str]) -> str:
    values = [value for value in map(figure, runs) if value is not None]
    if not values or min(values) == max(values):
        return shown(values[0]) if values else ""
    return f"{shown(median(values))} ({shown(min(values))} to {shown(max(values))})"


def _figures(first: "Report") -> Iterator[tuple[str, _Figure, Callable[[float], str]]]:
    whole, part = "{:,.0f}".format, "{:.1%}".format
    yield "Time", attrgetter("seconds"), duration
    yield "Core-hours allocated", attrgetter("core_hours"), whole
    yield "  in jobs that finished", attrgetter("useful"), part
    yield "  in jobs still running", attrgetter("unfinished"), part
    yield "  idle", attrgetter("idle"), part
    yield "  lost at pilots' ends", attrgetter("lost"), "{:.2%}".format
    yield "  lost at jobs' TTLs", attrgetter("overrun"), "{:.2%}".format
    yield "Work for each core-hour", attrgetter("work"), "{:.3f}".format
    yield "Jobs done", attrgetter("done"), whole
    yield "Jobs failed", lambda report: sum(report.failed.values()), whole
    yield "Jobs refused or left out", lambda report: report.refused + report.left_out, whole
    yield "Forecasts' median error", _forecast_error, part
    for name in first.waits:
        yield f"Median wait of {name}", partial(_wait, name, "median"), duration
        yield f"Longest wait of {name}", partial(_wait, name, "longest"), duration
    for name in list(first.shares)[:_SHOWN_SHARES]:
        yield f"Share of {name}", partial(_share, name), part
        for site in first.site_cores if len(first.site_cores) > 1 else ():
            yield f"  cores at {site}", partial(_cores, name, site), whole


def _forecast_error(report: "Report") -> float | None:
    return median(each.error for each in report.forecasts) if report.forecasts else None


def _wait(workload: str, kind: str, report: "Report") -> float | None:
    return getattr(report.waits.get(workload), kind, None)


def _share(name: str, report: "Report") -> float:
    return report.shares.get(name, 0)


def _cores(name: str, site: str, report: "Report") -> float:
    return report.site_cores.get(site, {}).get(name, 0)
