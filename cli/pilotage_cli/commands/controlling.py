"""The commands that answer with a submission's counts."""

import click

from pilotage_cli.job_views import status_lines
from pilotage_cli.options import TIME, command, id_argument
from pilotage_cli.session import Session
from pilotage_cli.waiting import tell_failures, wait_with_progress
from pilotage_common.units import counted


@command("pilotage status 17")
@id_argument()
def status(session: Session, id: str) -> None:
    """Count a submission's jobs by state, and forecast its end."""
    session.answer(session.client.status(id), status_lines)


@command("pilotage wait 17 && pilotage fetch 17 --output results")
@id_argument()
@click.option("--timeout", type=TIME, help="Give up after this long, like 10m.")
def wait(session: Session, id: str, timeout: float | None) -> int:
    """Wait for a submission or a job to end.

    Exits with 1 unless every job is done. It keeps waiting while central restarts.
    """
    return wait_and_answer(session, id, timeout)


def wait_and_answer(session: Session, id: str, timeout: float | None = None) -> int:
    latest = wait_with_progress(session, session.client, id, timeout)
    tell_failures(session, session.client, latest)
    if not latest.finished and not latest.paused:
        session.note(f"Gave up with {counted(latest.count - latest.ended, 'job')} unfinished.")
    session.answer(latest, status_lines)
    return 0 if latest.succeeded else 1


@command("pilotage kill 17\npilotage kill 17.3")
@id_argument()
def kill(session: Session, id: str) -> None:
    """Stop a submission or a job.

    Waits up to 15 seconds for running jobs to end. Their output so far is kept.
    """
    latest = session.client.kill(id)
    if not latest.finished:
        session.note(f"Some jobs are still being stopped: `pilotage wait {id}` sees them end.")
    session.answer(latest, status_lines)


@command("pilotage resubmit 17 --failed")
@id_argument()
@click.option("--failed", is_flag=True, help="Only the jobs that did not succeed.")
def resubmit(session: Session, id: str, failed: bool) -> None:
    """Run ended jobs again, under the same ids."""
    session.answer(session.client.resubmit(id, failed=failed), status_lines)
