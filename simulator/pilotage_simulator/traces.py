"""Reads job traces in the Standard Workload Format, plain or gzipped."""

import gzip
import zlib
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from pilotage_common.errors import InvalidError

_FIELDS = 14
_numbers = itemgetter(1, 3, 4, 7, 8)


class TraceJob(NamedTuple):
    submitted: float
    seconds: float
    cores: int
    ttl: float | None
    owner: str
    executable: str


def read_trace(path: Path) -> list[TraceJob]:
    """In order, with the first at time 0. Memory is not read: traces disagree on its unit."""
    jobs = []
    try:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rt", errors="replace") as file:
            for number, line in enumerate(file, 1):
                if (fields := line.split(None, _FIELDS)) and not fields[0].startswith(";"):
                    jobs.append(_job(fields, f"{path}:{number}"))
    except (OSError, EOFError, zlib.error) as error:
        raise InvalidError(f"cannot read {path}: {error}") from None
    jobs = sorted((job for job in jobs if job.seconds >= 0), key=lambda job: job.submitted)
    if not jobs:
        raise InvalidError(f"{path} holds no job that ran")
    return [TraceJob(job.submitted - jobs[0].submitted, *job[1:]) for job in jobs]


def _job(fields: list[str], place: str) -> TraceJob:
    try:
        submitted, seconds, used, asked, ttl = map(int, map(float, _numbers(fields)))
        cores = max(1, asked if asked > 0 else used)
        return TraceJob(submitted, seconds, cores, ttl if ttl > 0 else None, fields[11], fields[13])
    except (ValueError, IndexError, OverflowError):
        raise InvalidError(f"{place}: this is not a line of the Standard Workload Format") from None
