"""Records as users see them. No I/O."""

from msgspec import structs

from pilotage_central.scheduler.advice import advice
from pilotage_central.scheduler.records import JobRecord, SubmissionRecord
from pilotage_central.scheduler.work import Run
from pilotage_common.api import Event, JobInfo, Status
from pilotage_common.messages import Tier
from pilotage_common.results import Ending, Result
from pilotage_common.states import State
from pilotage_common.units import counted, format_duration, format_size

_TIERS = {Tier.FREE: "", Tier.AHEAD: ", fetched ahead", Tier.GUEST: ", as a guest"}


def status(record: SubmissionRecord, retention: float) -> Status:
    counts = dict(record.counts)
    if record.hold:
        counts[State.HELD] += counts[State.WAITING]
        counts[State.WAITING] = 0
    return Status(
        id=str(record.id),
        name=record.name,
        owner=record.owner,
        group=record.group,
        count=record.count,
        counts=counts,
        submitted_at=record.submitted_at,
        ended_at=record.ended_at,
        kept_until=None if record.ended_at is None else record.ended_at + retention,
        paused=record.paused,
        notes=((record.hold.message,) if record.hold else ()) + advice(record),
    )


def job_status(whole: Status, info: JobInfo) -> Status:
    counts = dict.fromkeys(State, 0) | {info.state: 1}
    paused = whole.paused if info.state is State.HELD else None
    return structs.replace(whole, id=info.id, name=info.name, count=1, counts=counts, paused=paused)


def unrecorded(run: Run) -> JobRecord:
    """Stands in for a job to which nothing has happened alone."""
    if closure := run.record.closure:
        event = Event(closure.time, closure.state, closure.ending.message)
        return JobRecord(closure.state, ending=closure.ending, events=[event])
    return JobRecord(State.WAITING)


def latest_result(record: JobRecord) -> Result | None:
    """Passes over attempts that were lost, since they brought nothing back."""
    results = (attempt.result for attempt in reversed(record.attempts))
    return next((result for result in results if result and result.files), None)


def job_info(
    run: Run, index: int, record: JobRecord, now: float, kept_until: float | None
) -> JobInfo:
    submission, part = run.submission.record, run.part
    name = part.spec.name or part.name or submission.name
    if part.variables:
        name = part.filler(index - run.first, submission.id, run.first)(name)
    ending = record.ending or Ending()
    info = JobInfo(
        f"{submission.id}.{index}",
        name,
        State.HELD if submission.hold and record.state is State.WAITING else record.state,
        ending.reason,
        ending.fault,
        ending.message,
        ending.exit_code,
        len(record.attempts),
        kept_until=kept_until,
    )
    if not record.attempts:
        return info
    attempt = record.attempts[-1]
    given = attempt.resources
    info = structs.replace(
        info,
        site=attempt.site,
        pilot=attempt.pilot,
        guest=attempt.tier is Tier.GUEST,
        cores=given.cores,
        memory_bytes=given.memory,
        disk_bytes=given.disk,
    )
    if usage := attempt.result.usage if attempt.result else record.usage:
        core_seconds = usage.wall_seconds * given.cores
        efficiency = round(usage.cpu_seconds / core_seconds, 4) if core_seconds else None
        info = structs.replace(info, cpu_efficiency=efficiency, **structs.asdict(usage))
    if attempt.started_at is not None and not attempt.result:
        info = structs.replace(info, wall_seconds=now - attempt.started_at)
    return info


def history(submission: SubmissionRecord, record: JobRecord) -> list[Event]:
    events = [Event(submission.submitted_at, "submitted", f"by {submission.owner}")]
    for number, attempt in enumerate(record.attempts, 1):
        given, where = attempt.resources, (number, attempt.pilot)
        terms = f"{counted(given.cores, 'core')} and {format_size(given.memory)} at {attempt.site}"
        events.append(Event(attempt.assigned_at, "assigned", terms + _TIERS[attempt.tier], *where))
        if attempt.started_at is not None:
            events.append(Event(attempt.started_at, "running", "", *where))
        if attempt.ended_at is not None and attempt.result:
            events.append(Event(attempt.ended_at, *_outcome(attempt.result), *where))
    return sorted(events + record.events, key=lambda event: event.time)


def _outcome(result: Result) -> tuple[str, str]:
    ending, usage = result.ending, result.usage
    if ending.reason:
        whose = f" ({ending.fault.phrase})" if ending.fault else ""
        return "ended", f"{ending.reason}{whose}: {ending.message}"
    wall, cpu = format_duration(usage.wall_seconds), format_duration(usage.cpu_seconds)
    return State.DONE, f"in {wall}, with {cpu} of CPU time"
