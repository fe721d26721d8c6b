"""`run`: a job file on this machine, from reading it to its outputs."""

import signal
from collections.abc import Iterable, Iterator
from functools import cache
from itertools import islice
from pathlib import Path

from msgspec import structs

from pilotage import Client, JobInfo, Needs, Prepared, RefusedError, Status, prepare_file
from pilotage_cli.commands.results import fetched_line, output_option
from pilotage_cli.commands.services import need_linux
from pilotage_cli.commands.submitting import submitted_lines
from pilotage_cli.job_views import job_table, state_counts
from pilotage_cli.options import command, job_file_arguments, size_options
from pilotage_cli.private_grid import PrivateGrid
from pilotage_cli.session import Session
from pilotage_cli.waiting import tell_failures, wait_with_progress

_LISTED_JOBS = 20
_INTERRUPTED = 130

# Fields of `Needs`, with the names that job files give them.
_WHERE_CLAUSES = {
    "sites": "Site",
    "banned_sites": "BannedSites",
    "platforms": "Platform",
    "tags": "Tags",
    "packages": "Packages",
    "requirements": "Requirements",
    "rank": "Rank",
    "partition": "Partition",
    "uses": "Uses",
}


@command("pilotage run job.jdl --output results --cores 4", needs_central=False)
@job_file_arguments
@output_option
@size_options
def run(
    session: Session,
    file: Path,
    arguments: tuple[str, ...],
    dialect: str | None,
    entities: dict[str, str],
    output: Path,
    cores: int | None,
    memory: int | None,
) -> int:
    """Run a job file on this machine, and fetch its outputs.

    It starts a private central and pilot, and ignores what the file says about where to run.
    Exits with 1 unless every job is done.
    """
    need_linux("`run`")
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    flags = [f"--cores={cores}"] if cores else []
    flags += [] if memory is None else [f"--memory={memory}B"]
    with PrivateGrid(flags) as grid:
        connect = cache(grid.connect)
        prepared = prepare_file(file, arguments, dialect=dialect, entities=entities, client=connect)
        session.warn(prepared.warnings)
        prepared = _anywhere(session, prepared)
        client = connect()
        trial = client.submit_prepared(prepared, dry_run=True)
        if trial.explanation and not trial.explanation.can_run:
            causes = " ".join(line.partition(": ")[2] or line for line in trial.explanation.lines)
            raise RefusedError(f"{file} cannot run on this machine: {causes}")
        if prepared.dry_run:
            session.note("\n".join(submitted_lines(trial)))
            session.answer_many([], job_table)
            return 0
        output.mkdir(parents=True, exist_ok=True)  # better to fail before the jobs than after
        status = _see_through(
            session, grid, client, str(client.submit_prepared(prepared).id), output
        )
        if any(part.spec.stored for part in prepared.parts):
            _keep_catalogue(session, client, output / "catalogue")
        return status


def _keep_catalogue(session: Session, client: Client, folder: Path) -> None:
    """The private catalogue goes with the run."""
    entries = list(client.data.find("/"))
    for entry in entries:
        client.data.get(entry, folder / entry.name.lstrip("/"))
    if entries:
        session.note(f"What the jobs stored under catalogue names is in {folder}.")


def _anywhere(session: Session, prepared: Prepared) -> Prepared:
    ignored = [
        name
        for field, name in _WHERE_CLAUSES.items()
        if any(getattr(part.spec.needs, field) for part in prepared.parts)
    ] + (["Group"] if prepared.group else [])
    if not ignored:
        return prepared
    session.note(f"Running on this machine, so ignoring {', '.join(ignored)}.")
    defaults = {field: getattr(Needs(), field) for field in _WHERE_CLAUSES}
    parts = tuple(
        structs.replace(part, spec=structs.replace(part.spec, needs=needs))
        for part in prepared.parts
        for needs in [structs.replace(part.spec.needs, **defaults)]
    )
    return structs.replace(prepared, parts=parts, group=None)


def _see_through(session: Session, grid: PrivateGrid, client: Client, id: str, output: Path) -> int:
    try:
        status = wait_with_progress(session, client, id, check=grid.check)
        exit_status = 0 if status.succeeded else 1
        tell_failures(session, client, status)
        if status.paused:
            session.note("The first jobs all failed, so the rest are not run.")
            status = client.kill(id)
    except KeyboardInterrupt:
        session.note("Stopping the jobs, and keeping their output so far.")
        status, exit_status = client.kill(id), _INTERRUPTED
    fetched = client.fetch(id, output)
    # The private central goes with the run, and so keeps nothing.
    jobs = (structs.replace(job, kept_until=None) for job in client.ps(id))
    session.answer_many(jobs, lambda jobs: _first_jobs(jobs, status))
    session.note(f"{state_counts(status)}. {fetched_line(fetched)}")
    return exit_status


def _first_jobs(jobs: Iterable[JobInfo], status: Status) -> Iterator[str]:
    yield from job_table(islice(jobs, _LISTED_JOBS), retention=False)
    if status.count > _LISTED_JOBS:
        yield f"... and {status.count - _LISTED_JOBS:,} more; --json lists them all."
