"""The routes that a running job may call, which reach nothing but its own inputs."""

from pathlib import Path

from msgspec import Struct

from pilotage_central.api.edge import Call, Route
from pilotage_central.auth.jobs import calling_job
from pilotage_central.catalogue.locating import locate
from pilotage_central.scheduler.work import Job
from pilotage_common import job_tokens
from pilotage_common.api import Role
from pilotage_common.catalogue import Located
from pilotage_common.errors import NotFoundError
from pilotage_common.spec import Digest

JOBS = frozenset({Role.JOB})


class _File(Struct):
    digest: Digest


def _job(call: Call) -> Job:
    if not call.token.startswith(job_tokens.PREFIX):
        raise NotFoundError("this credential belongs to no job")
    return calling_job(call.central, call.token)


async def inputs(call: Call) -> list[Located]:
    """The job's input data, with every place that has a copy."""
    return await locate(call.central, _job(call))


async def content(call: Call) -> Path:
    """An input of the job that central holds, by its SHA-256."""
    central, job, digest = call.central, _job(call), call.query(_File).digest
    owner: str | None = job.submission.record.owner
    if digest not in job.input_digests:
        if (attempt := job.attempt.token) not in central.data.readable:
            await locate(central, job)
        owner = central.data.readable.get(attempt, {}).get(digest)
    if owner is None:
        raise NotFoundError("the job has no such input")
    return await central.files.fetch(owner, digest)


ROUTES = [
    Route("GET", "/job/inputs", JOBS, inputs),
    Route("GET", "/job/inputs/{digest}", JOBS, content),
]
