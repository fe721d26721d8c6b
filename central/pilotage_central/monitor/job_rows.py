"""Rows that the dashboard needs about single jobs. They go when their submission does."""

from collections.abc import Iterable

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

from pilotage_central.scheduler.work import Job
from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, after
from pilotage_central.store.journal import Writes
from pilotage_common.results import Ending
from pilotage_common.states import State

_MESSAGE_LENGTH = 400

CurvePoints = list[tuple[float, float, float]]  # wall time, CPU time, memory


class Failure(Struct, frozen=True):
    """An entry of the index of failed jobs."""

    ending: Ending
    site: str | None


_decode_failure, _decode_curve = Decoder(Failure).decode, Decoder(CurvePoints).decode


def _failure_key(id: int, index: int) -> bytes:
    return layout.submission(id) + b"failed/1/%09d" % index


def _curve_key(id: int, index: int, attempt: int) -> bytes:
    return layout.submission(id) + b"curve/1/%09d/%d" % (index, attempt)


def index_failures(jobs: Iterable[Job], batch: Writes) -> list[Job]:
    """Returns those that have failed."""
    failed = []
    for job in jobs:
        record = job.record
        if record.state is State.FAILED and (ending := record.ending):
            brief = Ending(
                ending.reason, ending.fault, ending.message[:_MESSAGE_LENGTH], ending.exit_code
            )
            site = job.attempt.site if record.attempts else None
            batch[_failure_key(job.submission.record.id, job.index)] = encode(Failure(brief, site))
            failed.append(job)
        elif record.events:  # every way back from a failure leaves an event
            batch[_failure_key(job.submission.record.id, job.index)] = None
    return failed


async def failures(engine: Engine, id: int, start: int, limit: int) -> dict[int, Failure]:
    first = _failure_key(id, start)
    rows = await engine.scan(first, after(layout.siblings(first)), limit)
    return {layout.number(key): _decode_failure(value) for key, value in rows}


def save_curve(job: Job, attempt: int, points: CurvePoints, batch: Writes) -> None:
    batch[_curve_key(job.submission.record.id, job.index, attempt)] = encode(points)


async def load_curve(engine: Engine, id: int, index: int, attempt: int) -> CurvePoints:
    row = await engine.get(_curve_key(id, index, attempt))
    return _decode_curve(row) if row else []
