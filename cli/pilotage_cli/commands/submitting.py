"""The commands that read a job file for a grid."""

import shlex
from collections.abc import Iterator
from pathlib import Path

import click

import pilotage
from pilotage import Checked, CheckedJob, Submitted
from pilotage_cli.commands.controlling import wait_and_answer
from pilotage_cli.options import command, job_file_arguments
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, duration, shortened, size, table
from pilotage_common.units import counted

_LISTED_JOBS = 10


@command("pilotage check job.jdl", needs_central=False)
@job_file_arguments
def check(
    session: Session,
    file: Path,
    arguments: tuple[str, ...],
    dialect: str | None,
    entities: dict[str, str],
) -> None:
    """Show what a job file means, offline."""
    checked = pilotage.check(file, arguments, dialect=dialect, entities=entities)
    session.warn(checked.warnings)
    session.answer(checked, _checked_lines)


@command("pilotage submit job.jdl --wait")
@job_file_arguments
@click.option(
    "--wait", is_flag=True, help="Wait for the jobs, and exit with 1 unless all are done."
)
@click.option("--dry-run", is_flag=True, help="Queue nothing: say where it could run, and when.")
@click.option("--mail", metavar="ADDRESS", help="Send a mail there when it ends or is paused.")
def submit(
    session: Session,
    file: Path,
    arguments: tuple[str, ...],
    dialect: str | None,
    entities: dict[str, str],
    wait: bool,
    dry_run: bool,
    mail: str | None,
) -> int:
    """Queue a job file, with its input files."""
    if mail:
        from pilotage.monitoring import mail_request

        mail_request(mail)  # a wrong address must queue nothing
    prepared = pilotage.prepare_file(
        file, arguments, dialect=dialect, entities=entities, client=lambda: session.client
    )
    submitted = session.client.submit_prepared(prepared, dry_run=dry_run)
    session.warn(submitted.warnings)
    if mail and submitted.id:
        try:
            session.client.monitoring.mail(submitted.id, mail)
        except pilotage.PilotageError as error:
            session.warn([f"it is queued, but no mail will come: {error}"])
    if wait and submitted.id:
        session.note("\n".join(submitted_lines(submitted)))
        return wait_and_answer(session, submitted.id)
    session.answer(submitted, submitted_lines)
    return 0


def submitted_lines(submitted: Submitted) -> Iterator[str]:
    jobs = counted(submitted.count, "job")
    yield f"Submitted {submitted.id}: {jobs}." if submitted.id else f"Would submit {jobs}."
    yield from submitted.explanation.lines if submitted.explanation else ()


def _cores(job: CheckedJob) -> str:
    needs = job.spec.needs
    return "all" if needs.whole_node else f"{job.cores}-{needs.max_cores or ''}".rstrip("-")


def _command_line(job: CheckedJob) -> str:
    arguments = job.arguments if isinstance(job.arguments, str) else shlex.join(job.arguments)
    return shortened(f"{job.executable} {arguments}".strip(), 100)


_COLUMNS: Columns[CheckedJob] = {
    "JOB": lambda job: job.index,
    "NAME": lambda job: shortened(job.name, 24),
    "CORES": _cores,
    "MEMORY": lambda job: "its share" if job.memory_bytes is None else size(job.memory_bytes),
    "DISK": lambda job: size(job.disk_bytes),
    "TTL": lambda job: duration(job.ttl_seconds),
    "COMMAND": _command_line,
}


def _checked_lines(checked: Checked) -> Iterator[str]:
    jobs = "its jobs depend on data" if checked.count is None else counted(checked.count, "job")
    yield f"{checked.name}: {jobs}, in the {checked.dialect} dialect."
    yield from table(checked.jobs[:_LISTED_JOBS], _COLUMNS)
    if (others := (checked.count or 0) - _LISTED_JOBS) > 0:
        yield f"... and {others:,} more."
    for job in checked.jobs[:1]:
        spec, needs = job.spec, job.spec.needs
        details = {
            "inputs": [
                *spec.sandbox,
                *(f.name for f in spec.inputs),
                *(d.source for d in spec.data),
            ],
            "outputs": [spec.stdout, spec.stderr, *spec.outputs, *(s.to for s in spec.stored)],
            "sites": needs.sites,
            "requirements": [needs.requirements],
        }
        for label, values in details.items():
            if shown := ", ".join(dict.fromkeys(values)):
                yield f"Job {job.index}'s {label}: {shortened(shown, 200)}"
    if checked.unsupported:
        yield f"`submit` would refuse it: Pilotage has no {'; '.join(checked.unsupported)}."
