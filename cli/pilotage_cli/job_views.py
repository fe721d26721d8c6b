"""Submissions and jobs as lines for people."""

from collections.abc import Iterable, Iterator

from pilotage import JobInfo, Status
from pilotage_cli.text import Columns, date, duration, percent, shortened, size, table
from pilotage_common.units import counted

_NAME_WIDTH = 24


def _used_of(used: int | None, reserved: int | None) -> str | None:
    return None if reserved is None else f"{size(used)}/{size(reserved)}"


def _cpu(job: JobInfo) -> str | None:
    return None if job.cores is None else f"{percent(job.cpu_efficiency)} of {job.cores}"


_COLUMNS: Columns[JobInfo] = {
    "ID": lambda job: job.id,
    "NAME": lambda job: shortened(job.name, _NAME_WIDTH),
    "STATE": lambda job: job.state,
    "REASON": lambda job: job.reason,
    "EXIT": lambda job: job.exit_code,
    "TRIES": lambda job: job.attempts,
    "WALL": lambda job: duration(job.wall_seconds),
    "CORES USED": _cpu,
    "MEMORY": lambda job: _used_of(job.peak_memory_bytes, job.memory_bytes),
    "DISK": lambda job: _used_of(job.peak_disk_bytes, job.disk_bytes),
}
_RETENTION: Columns[JobInfo] = {"KEPT UNTIL": lambda job: date(job.kept_until, "%Y-%m-%d")}


def job_table(jobs: Iterable[JobInfo], *, retention: bool = True) -> Iterator[str]:
    return table(jobs, {**_COLUMNS, **(_RETENTION if retention else {})}, "No jobs.")


def state_counts(status: Status) -> str:
    return ", ".join(f"{number:,} {state}" for state, number in status.counts.items() if number)


def status_lines(status: Status) -> Iterator[str]:
    name = f" ({status.name})" if status.name else ""
    yield f"{status.id}{name}: {counted(status.count, 'job')}, {state_counts(status)}"
    yield f"Submitted {date(status.submitted_at)} by {status.owner}, in the group {status.group}."
    if status.ended_at is not None:
        yield f"Ended {date(status.ended_at)}, and kept until {date(status.kept_until)}."
    if ahead := status.forecast:
        earliest, likely, latest = date(ahead.earliest), date(ahead.likely), date(ahead.latest)
        yield f"Likely to end {likely}: between {earliest} and {latest}."
    yield from status.notes
