"""The routes that users call."""

import asyncio
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pilotage_central import commands, queries
from pilotage_central.api.edge import PEOPLE, Call, Route
from pilotage_common import api
from pilotage_common.errors import InvalidError
from pilotage_common.identities import Scope
from pilotage_common.spec import Digest

_Natural = Annotated[int, Meta(ge=0, lt=10**9)]
_Limit = Annotated[int, Meta(ge=1, le=api.PAGE_SIZE)]


class _Wait(Struct):
    wait: Annotated[float, Meta(ge=0, le=api.MAX_WAIT_SECONDS)] = 0


class _Latest(Struct):
    before: Annotated[int, Meta(ge=1, le=10**12)] = 10**12
    limit: _Limit = 20


class _Page(Struct):
    start: _Natural = 0
    limit: _Limit = api.PAGE_SIZE


class _Log(Struct):
    attempt: _Natural = 0  # 0: the latest
    stream: Literal["stdout", "stderr"] = "stdout"
    offset: Annotated[int, Meta(ge=0, le=2**62)] = 0


class _File(Struct):
    digest: Digest


async def submit(call: Call) -> api.Submitted:
    return await commands.submit(call.central, call.user, await call.body(api.SubmitRequest))


async def submissions(call: Call) -> list[api.Status]:
    query = call.query(_Latest)
    return await queries.submissions(call.central, call.user, query.before, query.limit)


async def status(call: Call) -> api.Status:
    return await queries.status(call.central, call.user, call.target, call.query(_Wait).wait)


async def kill(call: Call) -> api.Status:
    await commands.kill(call.central, call.user, call.target)
    return await status(call)


async def resubmit(call: Call) -> api.Status:
    request = await call.body(api.ResubmitRequest)
    await commands.resubmit(call.central, call.user, call.target, request)
    return await status(call)


async def jobs(call: Call) -> api.JobPage:
    page = call.query(_Page)
    return await queries.jobs(call.central, call.user, call.target, page.start, page.limit)


async def files(call: Call) -> api.FilesPage:
    return await queries.files(call.central, call.user, call.target, call.query(_Page).start)


async def download(call: Call) -> Path:
    digests = [call.query(_File).digest]
    return (await queries.file_paths(call.central, call.user, call.target, digests))[0]


async def download_bundle(call: Call) -> api.Bundle:
    digests = (await call.body(api.Digests)).digests
    if len(digests) > api.MAX_BUNDLE_FILES:
        raise InvalidError(f"a bundle holds at most {api.MAX_BUNDLE_FILES} files")
    paths = await queries.file_paths(call.central, call.user, call.target, digests)
    return api.Bundle(await asyncio.to_thread(lambda: list(map(_read_small, paths))))


def _read_small(path: Path) -> bytes:
    if path.stat().st_size > api.MAX_BUNDLED_FILE:
        raise InvalidError(f"the file {path.name} is too large for a bundle")
    return path.read_bytes()


async def log(call: Call) -> api.LogChunk:
    query = call.query(_Log)
    stderr = query.stream == "stderr"
    return await queries.log(
        call.central, call.user, call.target, query.attempt, stderr, query.offset
    )


async def trace(call: Call) -> list[api.Event]:
    return await queries.trace(call.central, call.user, call.target)


async def why(call: Call) -> api.Explanation:
    return await queries.why(call.central, call.user, call.target)


async def profile(call: Call) -> api.JobProfile:
    return await queries.profile(call.central, call.user, call.target)


async def pilots(call: Call) -> list[api.PilotStatus]:
    return queries.pilots(call.central)


async def missing_files(call: Call) -> api.Digests:
    digests = (await call.body(api.Digests)).digests
    return api.Digests(await call.central.files.missing(call.user.name, digests))


async def upload(call: Call) -> None:
    digest = call.query(_File).digest
    await call.central.files.put(call.user.name, digest, call.request.content.iter_any())


async def upload_bundle(call: Call) -> None:
    contents = (await call.body(api.Bundle)).contents
    await call.central.files.put_many(call.user.name, contents)


ROUTES = [
    Route("POST", "/submissions", PEOPLE, submit, Scope.CREATE),
    Route("GET", "/submissions", PEOPLE, submissions),
    # {id} is a submission or one job.
    Route("GET", "/submissions/{id}", PEOPLE, status),
    Route("POST", "/submissions/{id}/kill", PEOPLE, kill, Scope.CANCEL),
    Route("POST", "/submissions/{id}/resubmit", PEOPLE, resubmit, Scope.MODIFY),
    Route("GET", "/submissions/{id}/jobs", PEOPLE, jobs),
    Route("GET", "/submissions/{id}/files", PEOPLE, files),
    Route("POST", "/submissions/{id}/files", PEOPLE, download_bundle, Scope.READ),
    Route("GET", "/submissions/{id}/files/{digest}", PEOPLE, download),
    Route("GET", "/submissions/{id}/log", PEOPLE, log),
    Route("GET", "/submissions/{id}/trace", PEOPLE, trace),
    Route("GET", "/submissions/{id}/why", PEOPLE, why),
    Route("GET", "/submissions/{id}/profile", PEOPLE, profile),
    Route("GET", "/pilots", PEOPLE, pilots),
    Route("POST", "/files/missing", PEOPLE, missing_files, Scope.CREATE),
    Route("POST", "/files", PEOPLE, upload_bundle, Scope.CREATE),
    Route("PUT", "/files/{digest}", PEOPLE, upload, Scope.CREATE),
]
