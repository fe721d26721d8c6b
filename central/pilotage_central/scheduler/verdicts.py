"""What becomes of a job when an attempt ends: a final state, or another try."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec import structs

from pilotage_central.scheduler.work import Job
from pilotage_common.messages import Finished, Requeue
from pilotage_common.resources import MAX_SECONDS, Resources
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason, State
from pilotage_common.units import counted, format_duration, format_size

_GROWTH = 1.5  # of what a preempted job had reached
_MAX_GUEST_EVICTIONS = 3
# A job that outgrew this much of the largest slot would outgrow all of it.
_NEARLY_ALL = 0.8
EXCUSE = "at no cost, since its node is in quarantine"


class Verdict(NamedTuple):
    state: State
    ending: Ending  # if the job waits again, the message says on what terms


def killed_by(name: str, exit_code: int | None = None) -> Ending:
    return Ending(Reason.KILLED, Fault.JOB, f"Killed by {name}.", exit_code)


def judge(job: Job, report: Finished, slots: Iterable[Resources], site_retries: int) -> Verdict:
    """Also charges the attempt to the job's counters, and corrects its needs."""
    record, spec, ending = job.record, job.run.part.spec, report.result.ending
    if ending.reason is None:
        return Verdict(State.DONE, ending)
    if record.killed_by:
        return Verdict(State.KILLED, killed_by(record.killed_by, ending.exit_code))
    if report.requeue:
        return _free_retry(job, report, slots)
    if ending.fault is not Fault.JOB:
        record.site_failures += 1
        if record.site_failures <= site_retries:
            return _again(f"site failure {record.site_failures} of {site_retries} allowed")
        tries = counted(record.site_failures, "attempt")
        return _failed(ending, f"Gave up after {tries} that failed through no fault of the job.")
    if report.before_command and record.start_failures < spec.start_retries:
        record.start_failures += 1
        return _again(f"shallow retry {record.start_failures} of {spec.start_retries}")
    if record.job_failures < spec.retries:
        record.job_failures += 1
        return _again(f"retry {record.job_failures} of {spec.retries}")
    return Verdict(State.FAILED, ending)


def _free_retry(job: Job, report: Finished, slots: Iterable[Resources]) -> Verdict:
    record, usage = job.record, report.result.usage
    if report.requeue is Requeue.MORE_MEMORY:
        return _enlarge(job, report.result.ending, "memory", usage.peak_memory_bytes, slots)
    if report.requeue is Requeue.MORE_DISK:
        return _enlarge(job, report.result.ending, "disk", usage.peak_disk_bytes, slots)
    if report.requeue is Requeue.MORE_TIME:
        # With a TTL it started on an estimate, which is not trusted again.
        needed = job.needs.ttl or min(MAX_SECONDS, max(job.needs.min_time, 2 * usage.wall_seconds))
        record.needs = structs.replace(job.needs, min_time=needed)
        return _again(f"at no cost, for a pilot with {format_duration(needed)} left")
    record.guest_evictions += 1
    if record.guest_evictions < _MAX_GUEST_EVICTIONS:
        return _again("at no cost")
    record.needs = structs.replace(job.needs, oversubscribe=False)
    return _again("at no cost, and not as a guest again")


def _enlarge(job: Job, ending: Ending, kind: str, used: int, slots: Iterable[Resources]) -> Verdict:
    had: int = getattr(job.attempt.resources, kind)
    largest: int = max((getattr(slot, kind) for slot in slots), default=0)
    limit = job.needs.memory_limit if kind == "memory" else None
    wanted = min(int(max(used, had) * _GROWTH) + 1, largest, limit or largest)
    if wanted <= had or used >= _NEARLY_ALL * largest:
        return _failed(ending, f"No pilot could hold it: the largest has {format_size(largest)}.")
    job.record.needs = structs.replace(job.needs, **{kind: wanted})
    return _again(f"at no cost, asking for {format_size(wanted)} of {kind}")


def _again(terms: str) -> Verdict:
    return Verdict(State.WAITING, Ending(message=terms))


def _failed(ending: Ending, addition: str) -> Verdict:
    return Verdict(State.FAILED, structs.replace(ending, message=f"{ending.message} {addition}"))
