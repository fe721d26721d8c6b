"""The scheduler's changes as rows, with the indexes that describe them."""

from collections.abc import Iterable, Mapping

from msgspec.msgpack import encode

from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.scheduler.work import Changes, Submission
from pilotage_central.store import layout
from pilotage_central.store.journal import Writes
from pilotage_common.parts import Part
from pilotage_common.states import FINAL_STATES


def input_digests(parts: Iterable[Part]) -> set[str]:
    lists = (
        each for part in parts for each in (part.spec.inputs, *(x.inputs for x in part.extras))
    )
    return {file.digest for inputs in lists for file in inputs if file.digest}


def index_keys(record: SubmissionRecord) -> list[bytes]:
    return [
        layout.newest(record.owner, record.id),
        layout.newest("*", record.id),
        layout.request(record.owner, record.key),
    ]


def save(changes: Changes, pilots: Mapping[str, Pilot], batch: Writes) -> None:
    for submission in changes.created:
        _save_new(submission, batch)
    for submission in changes.submissions:
        record = submission.record
        batch[layout.head(record.id)] = encode(record)
        batch[layout.open_submission(record.id)] = b"" if record.ended_at is None else None
        if record.ended_at is not None:
            batch[layout.ended_submission(record.ended_at, record.id)] = record.owner.encode()
    for run in changes.runs:
        batch[layout.progress(run.submission.record.id, run.position)] = encode(run.record)
    for job in changes.jobs:
        id = job.submission.record.id
        if job.record.state in FINAL_STATES:
            batch[layout.ended_job(id, job.index)] = encode(job.record)
            batch[layout.live_job(id, job.index)] = None
        else:
            batch[layout.live_job(id, job.index)] = encode(job.record)
    for pilot_id in changes.pilots:
        pilot = pilots.get(pilot_id)
        batch[layout.PILOTS + pilot_id.encode()] = encode(pilot.record) if pilot else None
    for key, fact in changes.facts.items():
        batch[layout.FACTS + key.encode()] = None if fact is None else encode(fact)


def _save_new(submission: Submission, batch: Writes) -> None:
    record, parts = submission.record, [run.part for run in submission.runs]
    batch[layout.parts(record.id)] = encode(parts)
    batch.update(dict.fromkeys([layout.LAST_ID, *index_keys(record)], b"%d" % record.id))
    batch.update(file_uses(record, input_digests(parts)))


def file_uses(record: SubmissionRecord, digests: Iterable[str]) -> Writes:
    """The rows that keep these files for as long as the submission is kept."""
    rows: Writes = {}
    for digest in digests:
        rows[layout.use(record.id, digest)] = b""
        rows[layout.user_of_file(record.owner, digest, record.id)] = b""
    return rows
