"""Tells users where they ask for far more than their jobs use."""

from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_common.units import GB, HOUR, counted, format_duration, format_size

_ENOUGH_JOBS = 5
_FAR = 4  # times what was used


def advice(record: SubmissionRecord) -> tuple[str, ...]:
    tally, lines = record.tally, []
    if tally.jobs < min(_ENOUGH_JOBS, record.count):
        return ()
    jobs = counted(tally.jobs, "finished job")
    memory, ttl = tally.asked_memory or 0, tally.asked_ttl or 0
    if memory >= GB and memory > _FAR * tally.peak_memory:
        lines.append(
            f"Memory is {format_size(memory)}, but {jobs} used at most "
            f"{format_size(tally.peak_memory)}. Asking for less starts jobs sooner and costs less."
        )
    if ttl >= HOUR and ttl > 2 * _FAR * tally.longest:  # a TTL must also suit the slowest CPU
        lines.append(
            f"TTL is {format_duration(ttl)}, but {jobs} took at most "
            f"{format_duration(tally.longest)}. With a shorter one, more pilots can take them."
        )
    used = tally.most_cores * tally.cpu_seconds / (tally.core_seconds or 1)
    if tally.longest >= 10 and tally.most_cores > _FAR * max(used, 0.25):
        lines.append(
            f"CPUCores is {tally.most_cores}, but {jobs} kept {used:.1f} busy on average. "
            "Asking for fewer starts jobs sooner and costs less."
        )
    return tuple(lines)
