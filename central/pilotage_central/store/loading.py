"""Rows back into the scheduler's state."""

import logging
from collections.abc import AsyncIterator

from msgspec import DecodeError
from msgspec.msgpack import Decoder

from pilotage_central.scheduler.records import JobRecord, PartRecord, PilotRecord, SubmissionRecord
from pilotage_central.scheduler.work import Job, Submission
from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, pages
from pilotage_common.parts import Part
from pilotage_common.states import State

log = logging.getLogger(__name__)

_head = Decoder(SubmissionRecord).decode
_parts = Decoder(list[Part]).decode
_progress = Decoder(PartRecord).decode
_job = Decoder(JobRecord).decode
_pilot = Decoder(PilotRecord).decode


async def load_head(engine: Engine, id: int) -> SubmissionRecord | None:
    row = await engine.get(layout.head(id))
    return None if row is None else _head(row)


async def load_submission(engine: Engine, record: SubmissionRecord) -> Submission:
    """Loads all but its jobs."""
    parts = _parts(await engine.get(layout.parts(record.id)) or b"")
    progress = [PartRecord(unfinished=part.count) for part in parts]
    async for rows in pages(engine, layout.siblings(layout.progress(record.id, 0))):
        for key, value in rows:
            progress[layout.number(key)] = _progress(value)
    return Submission(record, parts, progress)


async def ended_jobs(
    engine: Engine, id: int, start: int, stop: int
) -> AsyncIterator[tuple[int, JobRecord]]:
    async for rows in pages(engine, layout.ended_job(id, start), layout.ended_job(id, stop)):
        for key, value in rows:
            yield layout.number(key), _job(value)


async def load_unfinished(engine: Engine) -> tuple[list[PilotRecord], list[Submission]]:
    """A row that will not decode costs its pilot or its submission, and not the whole queue."""
    pilots: dict[str, PilotRecord] = {}
    async for rows in pages(engine, layout.PILOTS):
        for key, value in rows:
            try:
                record = _pilot(value)
                pilots[record.id] = record
            except DecodeError as error:
                await _set_aside(engine, key, value, error)
    submissions = []
    async for rows in pages(engine, layout.OPEN):
        for key, value in rows:
            try:
                submissions.append(await _load_with_jobs(engine, layout.number(key), pilots))
            except DecodeError as error:
                await _set_aside(engine, key, value, error)
    return list(pilots.values()), submissions


async def _load_with_jobs(engine: Engine, id: int, pilots: dict[str, PilotRecord]) -> Submission:
    submission = await load_submission(engine, _head(await engine.get(layout.head(id)) or b""))
    async for rows in pages(engine, layout.siblings(layout.live_job(id, 0))):
        for key, value in rows:
            index = layout.number(key)
            job = submission.live[index] = Job(submission.run_of(index), index, _job(value))
            if job.record.state is not State.WAITING and job.attempt.pilot not in pilots:
                pilots[job.attempt.pilot] = PilotRecord.unknown(job.attempt)
    return submission


async def _set_aside(engine: Engine, key: bytes, value: bytes, error: Exception) -> None:
    log.error("setting aside %s, which is damaged: %s", key.decode(), error)
    await engine.commit({key: None, layout.DAMAGED + key: value})
