"""The commands that list jobs, events and pilots."""

from collections.abc import Iterator

import click

from pilotage import Event, JobInfo, PilotStatus, State
from pilotage_cli.job_views import job_table
from pilotage_cli.options import command, id_argument
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, duration, size, table

_LATEST_SUBMISSIONS = 20
_JOBS_OF_EACH = 100

_EVENTS: Columns[Event] = {
    "TIME": lambda event: date(event.time),
    "EVENT": lambda event: event.event,
    "ATTEMPT": lambda event: event.attempt,
    "PILOT": lambda event: event.pilot,
    "DETAIL": lambda event: event.detail,
}
_PILOTS: Columns[PilotStatus] = {
    "PILOT": lambda pilot: pilot.id,
    "SITE": lambda pilot: pilot.site,
    "HOST": lambda pilot: pilot.host,
    "LINK": lambda pilot: "up" if pilot.connected else "down",
    "JOBS": lambda pilot: pilot.jobs,
    "CORES": lambda pilot: pilot.cores,
    "MEMORY": lambda pilot: size(pilot.memory_bytes),
    "DISK": lambda pilot: size(pilot.disk_bytes),
    "GPUS": lambda pilot: pilot.gpus,
    "TIME LEFT": lambda pilot: duration(pilot.time_left),
    "MODE": lambda pilot: pilot.mode,
}


@command("pilotage ps\npilotage ps 17 --state failed")
@id_argument(required=False)
@click.option(
    "--state",
    "states",
    type=click.Choice([state.value for state in State]),
    multiple=True,
    help="Only jobs in this state. May be repeated.",
)
def ps(session: Session, id: str | None, states: tuple[str, ...]) -> None:
    """List jobs, with their use against their request.

    With an ID it lists all of its jobs. Without, the first 100 of each of the latest 20
    submissions.
    """
    jobs = session.client.ps(id) if id else _latest_jobs(session)
    session.answer_many((job for job in jobs if not states or job.state in states), job_table)


def _latest_jobs(session: Session) -> Iterator[JobInfo]:
    for each in reversed(session.client.submissions(_LATEST_SUBMISSIONS)):
        yield from session.client.ps(each.id, _JOBS_OF_EACH)
        if each.count > _JOBS_OF_EACH:
            session.note(f"{each.id} has {each.count:,} jobs: `pilotage ps {each.id}` lists all.")


@command("pilotage trace 17.3")
@id_argument()
def trace(session: Session, id: str) -> None:
    """Show a job's history."""
    session.answer(session.client.trace(id), lambda events: table(events, _EVENTS))


@command("pilotage why 17")
@id_argument()
def why(session: Session, id: str) -> None:
    """Say why a job waits, with the numbers."""
    session.answer(
        session.client.why(id), lambda answer: [f"{answer.id}: {line}" for line in answer.lines]
    )


@command("pilotage pilots")
def pilots(session: Session) -> None:
    """List the pilots that central knows."""
    session.answer(session.client.pilots(), lambda rows: table(rows, _PILOTS, "No pilots."))
