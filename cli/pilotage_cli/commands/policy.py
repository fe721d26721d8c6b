"""The `admin` commands that close pilots to work and show the scheduling policy at work."""

from collections.abc import Iterator
from pathlib import Path

import click

from pilotage_cli.options import FILE, command
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, percent, table
from pilotage_common.control import Closed, CpuFactor, Extent, ShareUse

_CLOSED: Columns[Closed] = {
    "KIND": lambda each: each.extent,
    "NAME": lambda each: each.name,
    "PILOTS": lambda each: each.pilots,
    "STATE": lambda each: f"in quarantine until {date(each.until)}" if each.until else "drained",
    "REASON": lambda each: each.reason,
}
_CPUS: Columns[CpuFactor] = {
    "MODEL": lambda cpu: cpu.model,
    "FACTOR": lambda cpu: f"{cpu.factor:.2f}",
    "UNCERTAINTY": lambda cpu: percent(cpu.uncertainty),
    "JOBS": lambda cpu: cpu.jobs,
    "HEPSCORE": lambda cpu: cpu.score,
}
_SHARES: Columns[ShareUse] = {
    "ACCOUNT": lambda use: use.account,
    "CORES NOW": lambda use: f"{use.cores:,.1f}",
    "CORES LATELY": lambda use: f"{use.recent_cores:,.3f}",
}
_extent = click.argument("extent", type=click.Choice([extent.value for extent in Extent]))


def _closed_lines(rows: list[Closed]) -> Iterator[str]:
    return table(rows, _CLOSED, "Nothing is drained or in quarantine.")


@command("pilotage admin drain site CERN --reason 'power cut at noon'")
@_extent
@click.argument("name")
@click.option("--reason", default="", metavar="TEXT", help="Shown by `why`.")
def drain(session: Session, extent: str, name: str, reason: str) -> None:
    """Let a pilot, or those of a host or site, finish their jobs and leave.

    A host or site stays closed to new pilots until `undrain`.
    """
    session.answer(session.client.admin.drain(Extent(extent), name, reason), _closed_lines)


@command("pilotage admin undrain host node17.example.org")
@_extent
@click.argument("name")
def undrain(session: Session, extent: str, name: str) -> None:
    """End a drain or a quarantine."""
    session.answer(session.client.admin.undrain(Extent(extent), name), _closed_lines)


@command("pilotage admin closed")
def closed(session: Session) -> None:
    """List what is drained or in quarantine."""
    session.answer(session.client.admin.closed(), _closed_lines)


@command("pilotage admin cpus\npilotage admin cpus --seed hs23.csv")
@click.option("--seed", type=FILE, metavar="CSV", help="First take factors from a HEPScore table.")
def cpus(session: Session, seed: Path | None) -> None:
    """List each CPU model's speed factor, the fastest first."""
    admin = session.client.admin
    factors = admin.seed_cpus(seed) if seed else admin.cpus()
    session.answer(factors, lambda rows: table(rows, _CPUS, "No CPU model is known yet."))


@command("pilotage admin shares")
def shares(session: Session) -> None:
    """List what each user and group is charged by fair share."""
    rows = session.client.admin.shares()
    session.answer(rows, lambda rows: table(rows, _SHARES, "Nobody has run a job."))


@command("pilotage admin reload")
def reload(session: Session) -> None:
    """Apply [policy] in central's config.toml now, or show what is wrong with it.

    Central also does so by itself, a second or two after the file changes.
    """
    session.answer(
        {"changed": session.client.admin.reload()},
        lambda data: [
            "Applied the new policy." if data["changed"] else "The policy is up to date."
        ],
    )


COMMANDS = (drain, undrain, closed, cpus, shares, reload)
