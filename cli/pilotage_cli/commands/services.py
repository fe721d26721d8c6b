"""The commands that run central and pilots. Their packages load only when they are called."""

import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pilotage_cli.options import FILE, FOLDER, SIZE, TIME, command, size_options, together
from pilotage_cli.session import Session
from pilotage_cli.text import duration, size, table
from pilotage_common.errors import InvalidError
from pilotage_common.units import counted

if TYPE_CHECKING:
    from pilotage_pilot.doctor import Report

_slot_options = together(
    size_options,
    click.option("--disk", type=SIZE, help="Use at most this much disk."),
    click.option("--gpus", type=click.IntRange(0), metavar="N", help="Use at most N GPUs."),
    click.option("--lifetime", type=TIME, help="Be gone after this long, like 48h."),
    click.option("--workdir", type=FOLDER, metavar="DIR", help="Where jobs' folders go."),
    click.option(
        "--cgroup", type=FOLDER, metavar="DIR", help="A cgroup v2 that the pilot may use."
    ),
    click.option("--config", type=FILE, help="The site's settings, in TOML."),
)


def need_linux(what: str) -> None:
    if sys.platform != "linux":
        raise InvalidError(f"{what} needs Linux; here you can submit to a central elsewhere")


@command(
    "pilotage central --home /srv/pilotage --listen 0.0.0.0:8470 --advertise grid.example.org",
    needs_central=False,
)
@click.option("--home", type=FOLDER, required=True, metavar="DIR", help="Holds all of its state.")
@click.option("--listen", metavar="HOST:PORT", help="Default: 127.0.0.1:8470.")
@click.option("--advertise", multiple=True, metavar="URL", help="Its address for others.")
@click.option("--store", metavar="URL", help="Like redis://HOST:PORT. Default: SQLite in DIR.")
def central(
    session: Session, home: Path, listen: str | None, advertise: tuple[str, ...], store: str | None
) -> None:
    """Serve the queue.

    The first start makes a CA and the profiles DIR/admin.toml and DIR/pilot.toml. Settings are
    read from DIR/config.toml. With --json, the document is printed once it serves.
    """
    from pilotage_central.serving import run_central
    from pilotage_common.logs import log_to_stderr

    def ready(urls: Sequence[str]) -> None:
        profiles = {role: str(home.resolve() / f"{role}.toml") for role in ("admin", "pilot")}
        session.answer({"urls": urls, "profiles": profiles}, _next_steps)

    log_to_stderr()
    run_central(home, listen, advertise, store, ready)


def _next_steps(serving: dict[str, Any]) -> Iterator[str]:
    yield f"Central serves at {', '.join(serving['urls'])}"
    yield f"  Start a pilot:  pilotage pilot --profile {serving['profiles']['pilot']}"
    yield f"  Submit a job:   pilotage submit --profile {serving['profiles']['admin']} FILE"


@command("pilotage pilot --profile pilot.toml --cores 8 --memory 16GB --lifetime 48h")
@_slot_options
@click.option("--site", metavar="NAME", help="The name that jobs' `Site` is matched against.")
@click.option(
    "--idle-timeout", type=TIME, default="10m", show_default=True, help="Leave when idle this long."
)
@click.option("--own-jobs", is_flag=True, hidden=True)
def pilot(
    session: Session,
    workdir: Path | None,
    cgroup: Path | None,
    config: Path | None,
    site: str | None,
    idle_timeout: float,
    own_jobs: bool,
    **limits: Any,
) -> None:
    """Pull jobs from central and run them here.

    It finds the limits that are not given. On SIGTERM it hands its jobs back.
    """
    need_linux("a pilot")
    from pilotage.locations import profile_path
    from pilotage_common.logs import log_to_stderr
    from pilotage_pilot.main import run_pilot
    from pilotage_pilot.node.limits import Limits
    from pilotage_pilot.options import PilotOptions

    log_to_stderr()
    options = PilotOptions(
        profile=profile_path(session.profile),
        limits=Limits(**limits),
        site=site,
        workdir=workdir,
        idle_timeout=idle_timeout,
        cgroup=cgroup,
        config=config,
        own_jobs=own_jobs,
    )
    session.answer(
        run_pilot(options),
        lambda end: [f"Pilot {end.pilot} ran {counted(end.jobs, 'job')}: {end.left_because}"],
    )


@command("pilotage doctor --workdir /scratch", needs_central=False)
@_slot_options
def doctor(
    session: Session, workdir: Path | None, cgroup: Path | None, config: Path | None, **limits: Any
) -> None:
    """Show what a pilot would find on this node."""
    need_linux("a pilot")
    from pilotage_pilot.doctor import examine
    from pilotage_pilot.node.limits import Limits

    report = examine(Limits(**limits), workdir, cgroup, config)
    session.warn(report.warnings)
    session.answer(report, _report_lines)


def _figure(name: str, value: float | None) -> str:
    formats: dict[str, Callable[[float], str]] = {
        "memory": size,
        "disk": size,
        "lifetime": duration,
    }
    return "no limit" if value is None else formats.get(name, "{:g}".format)(value)


def _report_lines(report: "Report") -> Iterator[str]:
    figures = report.figures
    yield from table(
        figures,
        {
            "SLOT": str,
            "FIGURE": lambda name: _figure(name, figures[name].value),
            "SET BY": lambda name: figures[name].winner,
            "ALSO ALLOWED": lambda name: ", ".join(
                f"{_figure(name, value)} by {source}"
                for source, value in figures[name].sources.items()
                if source != figures[name].winner
            ),
        },
    )
    yield from ("", f"Mode: {report.mode}", "")
    yield from table(
        report.abilities,
        {
            "ABILITY": lambda ability: ability.name,
            "HERE": lambda ability: "yes" if ability.available else "no",
            "DETAIL": lambda ability: ability.detail,
        },
    )
    if advice := [f"  {each.name}: {each.advice}" for each in report.abilities if each.advice]:
        yield from ("", "To offer more:", *advice)
    yield from ("", "Advertised to Requirements:")
    for name, value in report.attributes.items():
        yield f"  {name} = {' '.join(value) if isinstance(value, tuple) else value}".rstrip()
