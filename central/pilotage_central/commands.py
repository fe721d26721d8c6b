"""What users ask central to change: submit, kill and resubmit."""

import asyncio
import logging
from collections.abc import Sequence
from weakref import WeakValueDictionary

from msgspec import structs

from pilotage_central.auth.accounts import charged_group
from pilotage_central.scheduler.admission import check_quotas, check_submission
from pilotage_central.scheduler.explain import explain_parts
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.service import Central
from pilotage_central.store import layout, loading
from pilotage_central.store.saving import input_digests
from pilotage_common.api import ResubmitRequest, SubmitRequest, Submitted, User
from pilotage_common.checks import check_addresses_reachable, check_parts
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.ids import Target
from pilotage_common.parts import Part
from pilotage_common.states import State
from pilotage_common.units import counted
from pilotage_jdl.expressions import compile_expression

log = logging.getLogger(__name__)

_QUICK_TO_CHECK = 100  # parts, listed values and inputs

_requests: WeakValueDictionary[bytes, asyncio.Lock] = WeakValueDictionary()


async def submit(central: Central, user: User, request: SubmitRequest) -> Submitted:
    parts, group = tuple(map(_with_implied_tags, request.parts)), charged_group(user, request.group)
    if sum(map(_checking_effort, parts)) > _QUICK_TO_CHECK:
        await asyncio.to_thread(_check, parts)
    else:
        _check(parts)
    count = sum(part.count for part in parts)
    scheduler = central.scheduler
    placed = await central.data.admit(user, parts)
    if request.dry_run:
        check_submission(scheduler, user.name, group, parts)
        explanation = explain_parts(scheduler, user.name, group, parts, central.now(), dry_run=True)
        return Submitted(None, count, (), explanation)
    key = layout.request(user.name, request.key)
    async with _requests.setdefault(key, asyncio.Lock()):
        if earlier := await central.engine.get(key):
            submission = await central.find(user, Target(int(earlier)))
            return Submitted(earlier.decode(), submission.record.count)
        missing = await central.files.missing(user.name, input_digests(parts))
        check_submission(scheduler, user.name, group, parts)
        if missing:
            raise RefusedError(f"{counted(len(missing), 'input file')} must be uploaded first")
        central.last_id += 1
        counts = dict.fromkeys(State, 0) | {State.WAITING: count}
        record = SubmissionRecord(
            id=central.last_id,
            key=request.key,
            owner=user.name,
            group=group,
            name=request.name or parts[0].spec.name,
            dialect=request.dialect,
            count=count,
            counts=counts,
            submitted_at=central.now(),
        )
        record.hold = central.data.renewals.hold_for(user.name, central.now())
        central.scheduler.submit(record, placed)
        await central.journal.settled()
    central.metrics.submitted.inc(count)
    log.info("submission=%d owner=%s jobs=%d queued", record.id, user.name, count)
    return Submitted(str(record.id), count, _warnings(central, user, record, parts))


async def kill(central: Central, user: User, target: Target) -> None:
    submission = await central.find(user, target)
    if submission is central.scheduler.workflow.submissions.get(target.submission):
        central.scheduler.kill(submission, target.job, user.name, central.now())
        log.info("job=%s killed by=%s", target, user.name)
    await central.journal.settled()


async def resubmit(central: Central, user: User, target: Target, request: ResubmitRequest) -> None:
    async with central.archive_lock:
        submission = await central.find(user, target)
        record = submission.record
        if record.resubmit_key != request.key:
            # Only jobs that have ended by now count, whatever ends while their rows are read.
            unfinished = set(submission.live)
            submission.generation += 1
            await central.journal.settled()
            start, stop = (0, record.count) if target.job is None else (target.job, target.job + 1)
            ended = [
                (index, job)
                async for index, job in loading.ended_jobs(central.engine, record.id, start, stop)
                if index not in unfinished and not (request.failed_only and job.succeeded)
            ]
            unrecorded = sum(run.unrecorded for run in submission.runs if run.record.closure)
            again = len(ended) + (unrecorded if target.job is None else 0)
            check_quotas(central.scheduler, record.owner, record.group, again)
            record.resubmit_key = request.key
            central.scheduler.workflow.resubmit(
                submission, target.job, ended, request.failed_only, user.name, central.now()
            )
            log.info("job=%s resubmitted by=%s", target, user.name)
        await central.journal.settled()


def _with_implied_tags(part: Part) -> Part:
    spec, needs = part.spec, part.spec.needs
    if not spec.container or "apptainer" in needs.tags:
        return part
    needs = structs.replace(needs, tags=(*needs.tags, "apptainer"))
    return structs.replace(part, spec=structs.replace(spec, needs=needs))


def _checking_effort(part: Part) -> int:
    listed = part.extras or any(hasattr(each, "values") for each in part.variables.values())
    return (part.count if listed else 1) * (1 + len(part.spec.inputs) + len(part.spec.data))


def _check(parts: Sequence[Part]) -> None:
    check_parts(parts)
    check_addresses_reachable(parts)
    for part in parts:
        if part.spec.sandbox:
            raise InvalidError("`sandbox` names files that only the client can see: send `inputs`")
        for text in filter(None, (part.spec.needs.requirements, part.spec.needs.rank)):
            compile_expression(text)


def _warnings(
    central: Central, user: User, record: SubmissionRecord, parts: Sequence[Part]
) -> tuple[str, ...]:
    if record.hold:
        return (record.hold.message,)
    if record.counts[State.WAITING] < record.count:
        return ()
    explanation = explain_parts(central.scheduler, user.name, record.group, parts, central.now())
    return () if explanation.can_run else ("It will wait. " + " ".join(explanation.lines),)
