"""What a runner's report means: how the attempt ended, and what it used."""

import signal

import msgspec

from pilotage_common.messages import Requeue
from pilotage_common.results import Census, Ending, Program, Usage
from pilotage_common.states import Fault, Reason
from pilotage_common.units import counted, format_size
from pilotage_pilot.jobs import Job
from pilotage_pilot.planner.tenants import Cause
from pilotage_pilot.runner.protocol import LEAVE_SIGNALS, Exit

_SUCCESS = Cause(Ending(exit_code=0))
_STEP_REASONS = {"prologue": Reason.START, "validation": Reason.VALIDATION}


def site_failure(reason: Reason, message: str) -> Cause:
    return Cause(Ending(reason, Fault.SITE, message))


def cause_of(job: Job, exit: Exit) -> Cause:
    """The pilot's own reason for a stop wins, unless the job had succeeded before it arrived."""
    if not (exit.status or exit.error or exit.interrupted):
        return _SUCCESS
    if cause := job.tenant.cause or _kernel_kill(job, exit):
        return cause
    if exit.error:
        fault = Fault.SITE if exit.site_error else Fault.JOB
        return Cause(Ending(Reason.START, fault, f"Could not start {exit.error}."))
    reason = _STEP_REASONS.get(exit.step)
    if exit.status < 0:
        message = f"The {exit.step} was ended by signal {-exit.status} ({_name(-exit.status)})."
        return Cause(Ending(reason or Reason.SIGNAL, Fault.JOB, message))
    message = f"The {exit.step} exited with code {exit.status}."
    return Cause(Ending(reason or Reason.EXIT_CODE, Fault.JOB, message, exit.status))


def looks_evicted(exit: Exit) -> bool:
    """A batch system signals the whole slot, so a job may die just before its pilot hears."""
    return -exit.status in (*LEAVE_SIGNALS, signal.SIGKILL) or exit.status - 128 in LEAVE_SIGNALS


def usage_of(job: Job, exit: Exit) -> Usage:
    tenant = job.tenant
    cpu_seconds = job.group.cpu_seconds() if job.group else exit.cpu_seconds
    return Usage(
        exit.wall_seconds,
        max(cpu_seconds, exit.cpu_seconds),
        _peak_memory(job, exit),
        tenant.peak_disk,
        exit.read_bytes,
        exit.written_bytes,
    )


def census_of(job: Job, exit: Exit) -> Census | None:
    if exit.census is None:
        return None
    if "refused" in exit.census:
        return Census(
            unseen=f"No program could be named, since this node refuses perf events "
            f"({exit.census['refused']}). The job's totals still count every process."
        )
    lost = exit.census["lost_records"]
    unseen = (
        f"The kernel dropped {counted(lost, 'record')}, so the figures are low." if lost else ""
    )
    if not set(job.tenant.cpus) <= set(exit.census["cpus"]):
        unseen += " The job was moved to other CPUs, where nothing was recorded."
    return Census(msgspec.convert(exit.census["programs"], tuple[Program, ...]), unseen.strip())


def _peak_memory(job: Job, exit: Exit) -> int:
    """The kernel's mark catches a peak between two samples, but counts mapped files too."""
    return max(job.tenant.peak_memory, exit.largest_process - job.mapped_files)


def _kernel_kill(job: Job, exit: Exit) -> Cause | None:
    killed, at_own_limit = job.group.memory_events() if job.group else (False, False)
    if not killed:
        return None
    tenant = job.tenant
    if at_own_limit and (limit := tenant.needs.memory_limit):
        message = f"Stopped on reaching its MemoryLimit of {format_size(limit)}."
        return Cause(Ending(Reason.MEMORY, Fault.JOB, message))
    used, request = _peak_memory(job, exit), tenant.resources.memory
    message = (
        f"Killed by the kernel when the node's memory ran out, while using {format_size(used)} "
        f"against a request of {format_size(request)}."
    )
    if used > request:
        return Cause(Ending(Reason.MEMORY, Fault.JOB, message), Requeue.MORE_MEMORY)
    return site_failure(Reason.EVICTED, message)


def _name(number: int) -> str:
    return signal.strsignal(number) or "unknown"
