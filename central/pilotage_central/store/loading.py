"""Rows back into the scheduler's state."""

import logging
from collections.abc import AsyncIterator, Callable
from typing import TypeVar

from msgspec import DecodeError
from msgspec.msgpack import Decoder, encode

from pilotage_central.scheduler.records import (
    Fact,
    JobRecord,
    PartRecord,
    PilotRecord,
    SubmissionRecord,
)
from pilotage_central.scheduler.work import Job, Submission
from pilotage_central.store import layout
from pilotage_central.store.engine import Batch, Engine, pages
from pilotage_common.errors import RefusedError
from pilotage_common.parts import Part
from pilotage_common.states import WITH_PILOT, State

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_head = Decoder(SubmissionRecord).decode
_parts = Decoder(list[Part]).decode
_progress = Decoder(PartRecord).decode
_job = Decoder(JobRecord).decode
_pilot = Decoder(PilotRecord).decode
_fact: Callable[[bytes], Fact] = Decoder(Fact).decode


class DamagedError(RefusedError):
    def __init__(self, key: bytes, value: bytes, cause: Exception) -> None:
        super().__init__(f"the stored row {key.decode()} is damaged ({cause}): tell the operator")
        self.key, self.value = key, value


def _decoded(decode: Callable[[bytes], _T], key: bytes, value: bytes | None) -> _T:
    try:
        return decode(value or b"")
    except (DecodeError, UnicodeError) as error:
        raise DamagedError(key, value or b"", error) from None


async def load_head(engine: Engine, id: int) -> SubmissionRecord | None:
    row = await engine.get(key := layout.head(id))
    return None if row is None else _decoded(_head, key, row)


async def load_submission(engine: Engine, record: SubmissionRecord) -> Submission:
    """Loads all but its jobs."""
    parts = _decoded(_parts, key := layout.parts(record.id), await engine.get(key))
    progress = [PartRecord(unfinished=part.count) for part in parts]
    async for rows in pages(engine, layout.siblings(layout.progress(record.id, 0))):
        for key, value in rows:
            progress[layout.number(key)] = _decoded(_progress, key, value)
    return Submission(record, parts, progress)


async def ended_jobs(
    engine: Engine, id: int, start: int, stop: int
) -> AsyncIterator[tuple[int, JobRecord]]:
    async for rows in pages(engine, layout.ended_job(id, start), layout.ended_job(id, stop)):
        for key, value in rows:
            yield layout.number(key), _decoded(_job, key, value)


async def load_unfinished(engine: Engine) -> tuple[list[PilotRecord], list[Submission]]:
    """A row that will not decode costs at most its submission, and not the whole queue."""
    pilots = {record.id: record for record in await _load_all(engine, layout.PILOTS, _pilot)}
    submissions = []
    async for rows in pages(engine, layout.OPEN):
        for key, _ in rows:
            try:
                submissions.append(await _load_with_jobs(engine, layout.number(key), pilots))
            except DamagedError as error:
                await _set_aside(engine, error, {key: None})
    return list(pilots.values()), submissions


async def load_facts(engine: Engine) -> list[Fact]:
    return await _load_all(engine, layout.FACTS, _fact)


async def _load_all(engine: Engine, prefix: bytes, decode: Callable[[bytes], _T]) -> list[_T]:
    records = []
    async for rows in pages(engine, prefix):
        for key, value in rows:
            try:
                records.append(_decoded(decode, key, value))
            except DamagedError as error:
                await _set_aside(engine, error, {key: None})
    return records


async def _load_with_jobs(engine: Engine, id: int, pilots: dict[str, PilotRecord]) -> Submission:
    head = _decoded(_head, key := layout.head(id), await engine.get(key))
    submission = await load_submission(engine, head)
    async for rows in pages(engine, layout.siblings(layout.live_job(id, 0))):
        for key, value in rows:
            try:
                record = _decoded(_job, key, value)
            except DamagedError as error:
                record = JobRecord(State.WAITING)  # it loses its history, and runs again
                await _set_aside(engine, error, {key: encode(record)})
            index = layout.number(key)
            job = submission.live[index] = Job(submission.run_of(index), index, record)
            if record.state in WITH_PILOT and job.attempt.pilot not in pilots:
                pilots[job.attempt.pilot] = PilotRecord.unknown(job.attempt)
    if submission.live:
        submission.recount()
    return submission


async def _set_aside(engine: Engine, error: DamagedError, repair: Batch) -> None:
    log.error("%s; it is set aside", error)
    await engine.commit({**repair, layout.DAMAGED + error.key: error.value})
