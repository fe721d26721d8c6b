"""Why a job waits, and where and when it could run, in sentences with the numbers."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from itertools import islice
from math import ceil, inf
from typing import cast

from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.fit import Misfit, Rule, fit
from pilotage_central.scheduler.meters import Kind, Meter
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.records import HoldKind, JobRecord
from pilotage_central.scheduler.reservations import forecast_room
from pilotage_central.scheduler.shares import Claim
from pilotage_central.scheduler.work import Job, Run, Submission
from pilotage_common.api import Explanation
from pilotage_common.parts import MAX_PARTS, Part
from pilotage_common.resources import Resources
from pilotage_common.states import State
from pilotage_common.units import counted, format_duration, format_size

_SHOWN = 5
_SAMPLED = 200  # pilots, for a guess at the start
# How many pairs of distinct needs and pilots are tried: for a warning, and for a dry run.
_WARNING_FITS, _DRY_RUN_FITS = 2_000, MAX_PARTS
_AMOUNTS: dict[Rule, Callable[[float], str]] = {
    Rule.CORES: lambda number: counted(int(number), "core"),
    Rule.GPUS: lambda number: counted(int(number), "GPU"),
    Rule.MEMORY: lambda size: f"{format_size(size)} of memory",
    Rule.DISK: lambda size: f"{format_size(size)} of disk",
    Rule.TIME: lambda seconds: f"{format_duration(seconds)} of time",
    Rule.ESTIMATE: lambda seconds: f"{format_duration(seconds)} of time",
}


def explain_job(
    scheduler: Scheduler, submission: Submission, index: int, record: JobRecord, now: float
) -> Explanation:
    head, run = submission.record, submission.run_of(index)
    id = f"{head.id}.{index}"
    if record.state is State.HELD:
        return Explanation(id, (f"It is held. To go on, `pilotage release {id}`.",), can_run=True)
    if record.state is not State.WAITING:
        return Explanation(id, tuple(_not_waiting(record)), can_run=True)
    if hold := head.hold:
        verb = "resume" if hold.kind is HoldKind.SUSPENDED else "release"
        hint = "" if hold.kind is HoldKind.PAUSED else f" To go on, `pilotage {verb} {head.id}`."
        return Explanation(id, (hold.message + hint,), can_run=True)
    if run.unfinished_parents:
        return Explanation(id, (_parents(run),), can_run=True)
    job_class = scheduler.queue.class_of(Job(run, index, record))
    explanation = _explain_class(scheduler, job_class, now)
    lines = [*explanation.lines]
    if explanation.can_run:
        lines += _rivals(scheduler, job_class, head.id)
    elif scheduler.pilots:
        left = max(0.0, head.tally.active_at + scheduler.policy.max_wait - now)
        lines.append(
            f"If none of its submission's jobs runs, it expires in {format_duration(left)}."
        )
    return Explanation(id, tuple(lines), explanation.can_run)


def explain_parts(
    scheduler: Scheduler,
    owner: str,
    group: str,
    parts: Sequence[Part],
    now: float,
    dry_run: bool = False,
) -> Explanation:
    """Explains the first part that no pilot could take, or else the last that was tried."""
    fits = _DRY_RUN_FITS if dry_run else _WARNING_FITS
    distinct = {part.spec.needs: part.spec for part in parts}
    for needs, spec in islice(distinct.items(), 1 + fits // max(1, len(scheduler.pilots))):
        job_class = scheduler.queue.classify(owner, group, 0, spec, needs)
        if not (explanation := _explain_class(scheduler, job_class, now)).can_run:
            break
    outlook = _outlook(scheduler, job_class, sum(part.count for part in parts), now)
    return Explanation(
        None, (*explanation.lines, *(outlook if dry_run else ())), explanation.can_run
    )


def _explain_class(scheduler: Scheduler, job_class: JobClass, now: float) -> Explanation:
    connected = [pilot for pilot in scheduler.pilots.values() if pilot.connected]
    if not connected:
        return Explanation(None, ("No pilot is connected.",), can_run=False)
    never: list[Misfit] = []
    busy: list[Misfit] = []
    barred: Counter[str] = Counter()
    for pilot in connected:
        if isinstance(misfit := fit(job_class, pilot, pilot.record.info.capacity, now), Misfit):
            never.append(misfit)
        elif meter := scheduler.meters.blocker(job_class, pilot.site):
            barred[_limit(job_class, meter)] += 1
        elif isinstance(misfit := fit(job_class, pilot, pilot.offer.free, now), Misfit):
            busy.append(misfit)
        elif cause := _kept_for_others(scheduler, job_class, pilot, misfit, now):
            barred[cause] += 1
    ready = len(connected) - len(never) - len(busy) - barred.total()
    lines = [f"{counted(ready, 'pilot')} can start it now."] if ready else []
    lines += (
        f"{counted(n, 'pilot')} could run it later: {why}." for why, n in barred.most_common()
    )
    lines += _sentences(busy, "could run it later", "the most that is free is")
    lines += _sentences(never, "cannot run it", "the most on offer is")
    lines += _own_reservations(scheduler, job_class, now)
    if job_class.needs.memory is None and (memory := job_class.workload.memory):
        lines.append(f"It is given {format_size(memory)} of memory, learned from earlier jobs.")
    return Explanation(None, tuple(lines), can_run=len(never) < len(connected))


def _outlook(scheduler: Scheduler, job_class: JobClass, jobs: int, now: float) -> Iterator[str]:
    """For a dry run: where such jobs could run, and about when."""
    places = {
        pilot: given
        for pilot in scheduler.pilots.values()
        if pilot.connected
        and not isinstance(given := fit(job_class, pilot, pilot.record.info.capacity, now), Misfit)
    }
    if not places:
        return
    cores: Counter[str] = Counter()
    for pilot in places:
        cores[pilot.record.info.site] += pilot.record.info.capacity.cores
    sites = [f"{site} ({counted(number, 'core')})" for site, number in cores.most_common()]
    yield f"It could run at {_some(sites)}."
    rooms = (forecast_room(job_class, pilot, now) for pilot in islice(places, _SAMPLED))
    wait = min(room.due for room in rooms if room) - now
    if wait == inf:
        yield "When it would start is unknown: the jobs in its way have no TTL and no history."
        return
    before = _waiting_before(job_class, inf)
    behind = f", but {counted(before, 'job')} in its queue would go first" if before else ""
    yield f"There is room {f'in about {format_duration(wait)}' if wait else 'now'}{behind}."
    rivals = sum(1 for each in scheduler.shares.root.active if each not in job_class.account.chain)
    slots = sum(p.record.info.capacity.cores // given.cores for p, given in places.items())
    slots = max(1, slots // (1 + rivals))
    typical = sum(job_class.workload.typical(pilot.cpu) for pilot in places) / len(places)
    if (each := min(typical, job_class.needs.ttl or inf)) < inf:
        basis = "as earlier jobs took" if each == typical else "its TTL"
        yield (
            f"With {slots:,} running at a time for {format_duration(each)} each ({basis}), "
            f"it would end in about {format_duration(wait + ceil((before + jobs) / slots) * each)}."
        )


def _not_waiting(record: JobRecord) -> Iterator[str]:
    yield f"It is not waiting: it is {record.state}."
    if record.ending and record.ending.message:
        yield record.ending.message
    elif record.state is State.SUSPENDED and record.attempts[-1].preempted:
        yield "It has made room for urgent work, and will resume by itself."


def _parents(run: Run) -> str:
    parents = (run.submission.runs[dependency.part] for dependency in run.part.after)
    names = [each.part.name or str(each.position) for each in parents if each.record.unfinished]
    return f"It waits for these nodes to end: {_some(names)}."


def _limit(job_class: JobClass, meter: Meter) -> str:
    workload, limit = job_class.workload, f"{meter.limit:,.10g}"
    if meter.kind is Kind.RESOURCE:
        amount, where = dict(job_class.needs.uses)[meter.name], meter.site and f" at {meter.site}"
        return f"it uses {amount:g} of {meter.name}, and {meter.used:g} of {limit} is taken" + (
            where or ""
        )
    if meter.kind is Kind.SHORT_JOBS:
        seconds = format_duration(workload.median_seconds)
        return f"its jobs take only {seconds}, so at most {limit} of them start in a minute"
    if meter.kind is Kind.LOW_EFFICIENCY:
        return f"its jobs use {workload.efficiency or 0:.0%} of their CPU, so at most {limit} run"
    whose = "user" if meter.kind is Kind.USER else "group"
    return f"the {whose} {meter.name} has reached the quota of {limit} running jobs"


def _kept_for_others(
    scheduler: Scheduler, job_class: JobClass, pilot: Pilot, given: Resources, now: float
) -> str | None:
    if pilot.preempted and not job_class.urgent:
        return "free cores go first to jobs that were suspended for urgent work"
    reservation = scheduler.matcher.reservations.held.get(pilot)
    if reservation is None or reservation.admits(job_class, pilot, given, now):
        return None
    size = (
        f"{counted(reservation.wanted.cores, 'core')} and {format_size(reservation.wanted.memory)}"
    )
    return f"the room is reserved for a job of {size}, which this job might delay"


def _own_reservations(scheduler: Scheduler, job_class: JobClass, now: float) -> Iterator[str]:
    held = scheduler.matcher.reservations.held.values()
    if dues := [each.due for each in held if each.job_class is job_class]:
        wait = max(0.0, min(dues) - now)
        when = "as running jobs end" if wait == inf else f"in about {format_duration(wait)}"
        yield f"Room is reserved for it on {counted(len(dues), 'pilot')}, and will be there {when}."


def _rivals(scheduler: Scheduler, job_class: JobClass, submission: int) -> Iterator[str]:
    shares, chain = scheduler.shares, job_class.account.chain
    claims = (*shares.urgent_claims(), *shares.claims(+shares.cores_at))
    for claim in islice((each for each in claims if _concerns(each, job_class)), _SHOWN):
        if any(group in chain for group in claim.groups):
            break
        yield _claim(claim)
    for account in reversed(chain):
        siblings = account.parent.active if account.parent else {}
        if ahead := [each for each in siblings if each.standing()[:2] < account.standing()[:2]]:
            yield (
                f"By fair share, {_some([each.name for each in ahead])} would go first: "
                f"{account.name} holds {account.held:,.1f} cores and lately used "
                f"{account.history:,.1f}, for a share of {account.share:g}."
            )
    if before := _waiting_before(job_class, submission):
        yield f"In its own queue, {counted(before, 'job')} would go first, by priority or age."


def _concerns(claim: Claim, job_class: JobClass) -> bool:
    sites = [site.lower() for site in job_class.needs.sites]
    here = claim.site is None or not sites or claim.site in sites
    return here and any(group.active for group in claim.groups)


def _claim(claim: Claim) -> str:
    group = claim.groups[0]
    if claim.cores == inf:
        names = _some([each.name for each in claim.groups if each.active])
        return f"The waiting jobs of {names} go first, by its `{claim.rule}` setting."
    where = f" at {claim.site}" if claim.site else ""
    return (
        f"The {group.name} goes first{where}: it holds {group.held_at(claim.site):,.0f} cores, "
        f"and its `{claim.rule}` comes to {claim.cores:,.0f}."
    )


def _waiting_before(job_class: JobClass, submission: float) -> int:
    mine = (-job_class.needs.priority, submission)
    return sum(
        entry.unrecorded if isinstance(entry, Run) else 1
        for place, each in job_class.account.order
        if place[:2] < mine
        for ticket in each.tickets
        if (entry := ticket[-1]).ticket is ticket and (place[0], ticket[0]) < mine
    )


def _sentences(misfits: list[Misfit], verdict: str, most: str) -> Iterator[str]:
    groups: dict[object, list[Misfit]] = defaultdict(list)
    for misfit in misfits:
        groups[misfit.wanted if misfit.rule is Rule.REQUIREMENTS else misfit.rule].append(misfit)
    for group in sorted(groups.values(), key=len, reverse=True):
        yield f"{counted(len(group), 'pilot')} {verdict}: {_cause(group, most)}."


def _cause(group: list[Misfit], most: str) -> str:
    rule, wanted, _ = group[0]
    if rule is Rule.OWNER:
        return "without isolation a pilot serves one owner, and these serve someone else"
    if not isinstance(wanted, tuple):
        amounts = [cast(tuple[float, float], (each.offered, each.wanted)) for each in group]
        offered, wanted = max(amounts)
        basis = "going by earlier jobs and the CPU's speed, " if rule is Rule.ESTIMATE else ""
        return f"{basis}it needs {_AMOUNTS[rule](wanted)}, and {most} {_AMOUNTS[rule](offered)}"
    names = {name for each in group if isinstance(each.offered, tuple) for name in each.offered}
    seen = _some(sorted(names)).rstrip(".")
    if rule is Rule.REQUIREMENTS:
        return f"Requirements needs {wanted[0]}, which is not true" + (seen and f" for {seen}")
    if rule is Rule.DRAINED:
        return f"drained {seen}"
    if rule is Rule.QUARANTINE:
        return f"in quarantine, since {seen}"
    if rule is Rule.PARTITION:
        own = f"not in the partition {wanted[0]}"
        return own if wanted[0] else f"set aside for the partition {seen}"
    return f"its {rule} is {_some(wanted)}, and the pilots have {seen or 'none'}"


def _some(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[:_SHOWN])
    return shown if len(names) <= _SHOWN else f"{shown} and {len(names) - _SHOWN:,} more"
