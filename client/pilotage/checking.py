"""What a job file means, worked out offline."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path

from msgspec import Struct

from pilotage.locations import AnyPath
from pilotage_common.addresses import is_reachable, scheme
from pilotage_common.checks import addresses
from pilotage_common.parts import Part
from pilotage_common.spec import JobSpec

SHOWN_JOBS = 100


class CheckedJob(Struct, frozen=True):
    index: int
    name: str
    executable: str
    arguments: tuple[str, ...] | str
    cores: int
    memory_bytes: int | None  # None: its cores' share of the slot
    disk_bytes: int
    ttl_seconds: float | None
    spec: JobSpec


class Checked(Struct, frozen=True):
    dialect: str
    name: str
    count: int | None  # None: it depends on data
    warnings: tuple[str, ...]
    unsupported: tuple[str, ...]  # features that `submit` would refuse
    jobs: tuple[CheckedJob, ...]  # the first `SHOWN_JOBS`


def check(
    file: AnyPath,
    arguments: Sequence[str] = (),
    *,
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
) -> Checked:
    """Needs no profile, and opens no input file."""
    from pilotage_jdl.reading import read_job_file

    read = read_job_file(Path(file), arguments, dialect=dialect, entities=entities)
    jobs = tuple(islice(_jobs(read.parts, read.name), SHOWN_JOBS))
    return Checked(
        read.dialect, read.name, read.count, read.warnings, _unsupported(read.parts), jobs
    )


def _unsupported(parts: Sequence[Part]) -> tuple[str, ...]:
    from pilotage.resolving import resolver

    # What stands for a query or a glob has no scheme.
    named = (each for part in parts for each in addresses(part) if "://" in each)
    schemes = {scheme(each) for each in named if not is_reachable(each)}
    return tuple(f"transfers by {each}" for each in sorted(schemes) if not resolver(each))


def _jobs(parts: Sequence[Part], name: str) -> Iterator[CheckedJob]:
    first = 0
    for part in parts:
        for index in range(part.count):
            spec = part.job(index, first=first)
            yield CheckedJob(
                index=first + index,
                name=spec.name or part.name or name,
                executable=spec.command.executable,
                arguments=spec.command.arguments,
                cores=spec.needs.cores,
                memory_bytes=spec.needs.memory,
                disk_bytes=spec.needs.disk,
                ttl_seconds=spec.needs.ttl,
                spec=spec,
            )
        first += part.count
