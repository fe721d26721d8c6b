"""The commands that steer jobs which have not ended."""

import click

from pilotage import Edit
from pilotage_cli.job_views import status_lines
from pilotage_cli.options import SIZE, TIME, command, id_argument
from pilotage_cli.session import Session

# Linux's numbers, since the worker's count and not those of this machine.
_SIGNALS = {
    "HUP": 1, "INT": 2, "QUIT": 3, "ABRT": 6, "KILL": 9, "USR1": 10, "USR2": 12, "ALRM": 14,
    "TERM": 15, "CONT": 18, "XCPU": 24,
}  # fmt: skip


@command("pilotage hold 17\npilotage hold 17.3")
@id_argument()
def hold(session: Session, id: str) -> None:
    """Keep waiting jobs from starting. Running jobs go on."""
    session.answer(session.client.hold(id), status_lines)


@command("pilotage release 17")
@id_argument()
def release(session: Session, id: str) -> None:
    """Let held jobs, or a paused submission, go on."""
    session.answer(session.client.release(id), status_lines)


@command("pilotage suspend 17\npilotage suspend 17.3")
@id_argument()
def suspend(session: Session, id: str) -> None:
    """Freeze running jobs, and hold the rest.

    A frozen job gives up its cores, keeps its memory, and uses none of its TTL.
    """
    session.answer(session.client.suspend(id), status_lines)


@command("pilotage resume 17")
@id_argument()
def resume(session: Session, id: str) -> None:
    """Let suspended jobs run again, as soon as their nodes have cores free."""
    session.answer(session.client.resume(id), status_lines)


@command("pilotage signal 17.3 USR1")
@id_argument()
@click.argument("name", metavar="SIGNAL")
def signal(session: Session, id: str, name: str) -> None:
    """Send a signal, by name or number, to running jobs."""
    number = int(name) if name.isdecimal() else _SIGNALS.get(name.upper().removeprefix("SIG"), 0)
    if not 1 <= number <= 64:
        raise click.BadParameter(f"{name!r} is not 1 to 64, nor one of {', '.join(_SIGNALS)}")
    session.answer(session.client.signal(id, number), status_lines)


@command("pilotage edit 17 --memory 4GB --priority 5")
@id_argument()
@click.option("--priority", type=int)
@click.option("--cores", type=click.IntRange(1), metavar="N")
@click.option("--memory", type=SIZE)
@click.option("--disk", type=SIZE)
@click.option("--ttl", type=TIME)
@click.option("--site", "sites", multiple=True, metavar="NAME", help="May be repeated; '': any.")
@click.option("--requirements", metavar="EXPRESSION", help="On other.NAME; '': none.")
def edit(
    session: Session,
    id: str,
    priority: int | None,
    cores: int | None,
    memory: int | None,
    disk: int | None,
    ttl: float | None,
    sites: tuple[str, ...],
    requirements: str | None,
) -> None:
    """Change what waiting jobs ask for."""
    places = tuple(filter(None, sites)) if sites else None
    change = Edit(priority, cores, memory, disk, ttl, places, requirements)
    session.answer(session.client.edit(id, change), status_lines)
