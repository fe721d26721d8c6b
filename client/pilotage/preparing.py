"""Everything that a submission needs before central is asked: read, resolved and checked."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from pilotage.locations import AnyPath
from pilotage_common.checks import check_addresses_reachable, check_parts
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Part
from pilotage_common.spec import JobSpec

# Loaded on use, since most commands read no job file and hash nothing.
if TYPE_CHECKING:
    from pilotage.client import Client
    from pilotage.sandbox import LocalFile
    from pilotage_common.data import Catalogue
    from pilotage_jdl.description import Description

Jobs = JobSpec | Part | Sequence[JobSpec | Part]


class Prepared(Struct, frozen=True):
    parts: tuple[Part, ...]
    files: "Mapping[str, LocalFile]"  # by digest
    name: str = ""
    group: str | None = None
    dialect: str = "pilotage"
    warnings: tuple[str, ...] = ()
    dry_run: bool = False  # the job file itself asks that nothing be queued


def prepare_file(
    file: AnyPath,
    arguments: Sequence[str] = (),
    *,
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
    client: "Callable[[], Client] | None" = None,
) -> Prepared:
    """`client` is called only if the file has questions for the catalogue."""
    from pilotage_jdl.reading import read_job_file

    path = Path(file)
    description = read_job_file(
        path, arguments, dialect=dialect, entities=entities, catalogue=_sources(client)
    )
    return _from_description(description, path)


def prepare_text(
    text: str,
    arguments: Sequence[str] = (),
    *,
    name: str = "job.jdl",
    folder: AnyPath = ".",
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
    client: "Callable[[], Client] | None" = None,
) -> Prepared:
    """Reads `text` as if it were the file `name` in `folder`."""
    from pilotage_jdl.reading import read_job_text

    path = Path(folder, name)
    description = read_job_text(
        text, str(path), arguments, dialect=dialect, entities=entities, catalogue=_sources(client)
    )
    return _from_description(description, path)


def prepare_jobs(
    jobs: Jobs, *, name: str = "", group: str | None = None, folder: AnyPath = "."
) -> Prepared:
    """Sandbox paths are relative to `folder`."""
    from pilotage.resolving import resolved
    from pilotage.sandbox import Sandbox

    listed = [jobs] if isinstance(jobs, JobSpec | Part) else jobs
    sandbox = Sandbox(Path(folder))
    parts = tuple(sandbox.resolve(Part(job) if isinstance(job, JobSpec) else job) for job in listed)
    parts = tuple(map(resolved, parts))
    check_parts(parts)
    check_addresses_reachable(parts)
    return Prepared(parts, sandbox.files, name, group)


def _sources(client: "Callable[[], Client] | None") -> "Catalogue | None":
    from pilotage.resolving import Sources

    return Sources(lambda: client().data) if client else None


def _from_description(description: "Description", path: Path) -> Prepared:
    try:
        if description.needs_catalogue:
            raise InvalidError("its jobs depend on the catalogue: prepare it with a `client`")
        jobs = prepare_jobs(description.parts, folder=path.parent)
    except InvalidError as error:
        raise InvalidError(f"{path}: {error}") from None
    return Prepared(
        jobs.parts,
        jobs.files,
        description.name,
        description.group,
        description.dialect,
        description.warnings,
        description.dry_run,
    )
