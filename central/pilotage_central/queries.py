"""What users ask central to show, from memory for unfinished jobs and from the store for others."""

import asyncio
import copy
from collections.abc import Sequence
from pathlib import Path

from msgspec import structs

from pilotage_central import views
from pilotage_central.auth.accounts import may_control
from pilotage_central.scheduler.explain import explain_job
from pilotage_central.scheduler.forecast import forecast
from pilotage_central.scheduler.records import JobRecord
from pilotage_central.scheduler.work import Submission
from pilotage_central.service import Central
from pilotage_central.store import layout, loading
from pilotage_central.store.engine import after, pages
from pilotage_common import api
from pilotage_common.api import Role, User
from pilotage_common.errors import InvalidError, NotFoundError
from pilotage_common.ids import Target
from pilotage_common.results import OutputFile
from pilotage_common.states import FINAL_STATES, UNSTARTED, WITH_PILOT, State
from pilotage_common.units import KB

_FULL_PEEK = 32 * KB  # a pilot that sends less has sent all that it had


async def status(central: Central, user: User, target: Target, wait: float = 0) -> api.Status:
    submission = await central.find(user, target)

    def ended() -> bool:
        if submission.record.paused and not (
            target.job is not None and submission.live_jobs(target.job, WITH_PILOT)
        ):
            return True
        if target.job is None or submission.record.ended_at is not None:
            return submission.record.ended_at is not None
        run = submission.run_of(target.job)
        settled = run.has_record(target.job) or run.record.closure is not None
        return settled and target.job not in submission.live

    await central.watch(target.submission, ended, wait)
    whole = views.status(submission.record, central.settings.retention)
    if target.job is None:
        if not wait and (ahead := forecast(submission, central.scheduler.pilots, central.now())):
            whole = structs.replace(whole, forecast=ahead)
        await central.journal.settled()
        return whole
    return views.job_status(whole, (await job_infos(central, submission, target.job, 1))[0])


async def submissions(central: Central, user: User, before: int, limit: int) -> list[api.Status]:
    """The latest that the user may see, with ids below `before`."""
    await central.journal.settled()
    owner = "*" if user.role is Role.ADMIN or user.manages else user.name
    start = layout.newest(owner, before - 1)
    found: list[api.Status] = []
    async for rows in pages(central.engine, start, after(layout.siblings(start))):
        for key, _ in rows:
            record = await loading.load_head(central.engine, layout.newest_id(key))
            if record and may_control(user, record):
                found.append(views.status(record, central.settings.retention))
            if len(found) >= limit:
                return found
        await asyncio.sleep(0)
    return found


async def jobs(central: Central, user: User, target: Target, start: int, limit: int) -> api.JobPage:
    submission = await central.find(user, target)
    start, count, following = _page(submission, target, start, limit)
    return api.JobPage(await job_infos(central, submission, start, count), following)


async def files(central: Central, user: User, target: Target, start: int) -> api.FilesPage:
    submission = await central.find(user, target)
    start, count, following = _page(submission, target, start, api.PAGE_SIZE // 4)
    records = enumerate(await _records(central, submission, start, count), start)
    results = ((index, views.latest_result(record)) for index, record in records)
    return api.FilesPage([api.JobFiles(n, each.files) for n, each in results if each], following)


async def file_paths(
    central: Central, user: User, target: Target, digests: Sequence[str]
) -> list[Path]:
    await central.journal.settled()
    record = await loading.load_head(central.engine, target.submission)
    keys = (layout.use(target.submission, digest) for digest in digests)
    uses = await asyncio.gather(*map(central.engine.get, keys))
    if not (record and may_control(user, record)) or None in uses:
        raise NotFoundError(f"{target} has no such file")
    return await asyncio.gather(*(central.files.fetch(record.owner, each) for each in digests))


async def trace(central: Central, user: User, target: Target) -> list[api.Event]:
    submission, _, record = await one_job(central, user, target)
    return views.history(submission.record, record)


async def profile(central: Central, user: User, target: Target) -> api.JobProfile:
    submission, index, record = await one_job(central, user, target)
    result = record.attempts[-1].result if record.attempts else None
    [info] = await job_infos(central, submission, index, 1)
    return api.JobProfile(info, result.census if result else None)


async def why(central: Central, user: User, target: Target) -> api.Explanation:
    """For a submission, explains a waiting job, by preference one that is not held by a parent."""
    submission = await central.find(user, target)
    index = _a_waiting_job(submission) if target.job is None else target.job
    if index is None:
        counts = submission.record.counts.items()
        summary = ", ".join(f"{number:,} {state}" for state, number in counts if number)
        await central.journal.settled()
        return api.Explanation(str(target), (f"No job is waiting: {summary}.",), can_run=True)
    [record] = await _records(central, submission, index, 1)
    return explain_job(central.scheduler, submission, index, record, central.now())


async def log(
    central: Central, user: User, target: Target, number: int, stderr: bool, offset: int
) -> api.LogChunk:
    """`offset` counts what the job wrote, so it stays valid when the stream is capped."""
    submission, index, record = await one_job(central, user, target)
    attempts = record.attempts
    if number > len(attempts):
        raise NotFoundError(f"job {target} has no attempt {number}: it has had {len(attempts)}")
    number = number or len(attempts)
    final = record.state in FINAL_STATES and number == len(attempts)
    attempt = attempts[number - 1] if number else None
    spec = submission.run_of(index).spec(index)
    # Streams that share a file are shown once, as stdout.
    name = spec.stdout if not stderr else "" if spec.stderr == spec.stdout else spec.stderr
    if attempt and attempt.result:
        file = next((each for each in attempt.result.files if each.name == name), OutputFile(name))
        data, offset = await _read_stream(central, submission.record.owner, file, offset)
        more = bool(data) and offset < file.size + file.dropped
        return api.LogChunk(data, offset, number, not more, final, more)
    if attempt is None or attempt.started_at is None:
        # The assignment may yet be undone, so it is no attempt for the caller to stay with.
        return api.LogChunk(b"", offset, 0, final, final)
    link = central.links.get(attempt.pilot)
    if name and link and (peeked := await link.peek(attempt.token, stderr, offset)):
        more = len(peeked.data) >= _FULL_PEEK
        return api.LogChunk(peeked.data, peeked.next_offset, number, False, False, more)
    return api.LogChunk(b"", offset, number, False, False)


def pilots(central: Central) -> list[api.PilotStatus]:
    return [
        api.PilotStatus(
            id=pilot.record.id,
            site=pilot.record.info.site,
            host=str(pilot.attributes.get("host", "")),
            mode=pilot.record.info.mode,
            connected=pilot.connected,
            cores=capacity.cores,
            memory_bytes=capacity.memory,
            disk_bytes=capacity.disk,
            gpus=capacity.gpus,
            jobs=len(pilot.jobs),
            time_left=pilot.time_left(central.now()),
        )
        for pilot in central.scheduler.pilots.values()
        for capacity in [pilot.record.info.capacity]
    ]


async def _read_stream(
    central: Central, owner: str, file: OutputFile, offset: int
) -> tuple[bytes, int]:
    start, stop, shift = offset, file.head, 0
    if offset >= file.head:
        start, stop, shift = max(file.head, offset - file.dropped), file.size, file.dropped
    length = max(0, min(api.LOG_CHUNK, stop - start))
    data = file.content[start : start + length]
    if file.digest and length:
        with (await central.files.fetch(owner, file.digest)).open("rb") as stored:
            stored.seek(start)
            data = stored.read(length)
    return data, start + len(data) + shift


def _a_waiting_job(submission: Submission) -> int | None:
    candidates = [
        (job.run.unfinished_parents > 0 or job.record.state is State.HELD, job.index)
        for job in submission.live_jobs(None, UNSTARTED)
    ] + [
        (run.unfinished_parents > 0, run.first + run.record.next)
        for run in submission.runs
        if run.unrecorded and not run.record.closure
    ]
    return min(candidates)[1] if candidates else None


def _page(
    submission: Submission, target: Target, start: int, limit: int
) -> tuple[int, int, int | None]:
    if target.job is not None:
        return target.job, 1, None
    left = max(0, submission.record.count - start)
    return start, min(limit, left), start + limit if limit < left else None


async def one_job(
    central: Central, user: User, target: Target
) -> tuple[Submission, int, JobRecord]:
    submission = await central.find(user, target)
    if target.job is None and submission.record.count > 1:
        last = submission.record.count - 1
        raise InvalidError(f"{target} has many jobs: name one of {target}.0 to {target}.{last}")
    index = target.job or 0
    return submission, index, (await _records(central, submission, index, 1))[0]


async def job_infos(
    central: Central, submission: Submission, start: int, n: int
) -> list[api.JobInfo]:
    records, now = await _records(central, submission, start, n), central.now()
    kept_until = views.status(submission.record, central.settings.retention).kept_until
    return [
        views.job_info(submission.run_of(index), index, record, now, kept_until)
        for index, record in enumerate(records, start)
    ]


async def _records(central: Central, submission: Submission, start: int, n: int) -> list[JobRecord]:
    """Returns records as they were at one moment, once that moment is durable."""
    records: dict[int, JobRecord] = {}
    for index in range(start, start + n):
        if job := submission.live.get(index):
            records[index] = record = copy.copy(job.record)
            record.attempts = list(map(copy.copy, record.attempts))
            record.events = record.events.copy()
        elif not (run := submission.run_of(index)).has_record(index):
            records[index] = views.unrecorded(run)
    await central.journal.settled()
    if len(records) < n:
        stored = loading.ended_jobs(central.engine, submission.record.id, start, start + n)
        records = {index: record async for index, record in stored} | records
    if len(records) < n:
        raise NotFoundError(f"submission {submission.record.id} has passed its retention")
    return [records[index] for index in range(start, start + n)]
