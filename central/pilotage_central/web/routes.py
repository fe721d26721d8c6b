"""The routes that the dashboard's pages call. They change with the pages."""

import posixpath
from typing import Annotated, Literal
from urllib.parse import quote

from aiohttp import web
from msgspec import Meta, Struct

from pilotage_central import queries
from pilotage_central.api.edge import ADMINS, PEOPLE, Call, Route
from pilotage_central.web import grid_pages, job_files, job_pages
from pilotage_common import api
from pilotage_common.identities import Scope
from pilotage_common.states import State

_Start = Annotated[int, Meta(ge=0, lt=10**9)]


class Viewer(Struct, frozen=True):
    user: api.User
    sends_mail: bool
    now: float


class _Pilots(Struct):
    site: str = ""
    state: str = ""
    text: str = ""
    start: _Start = 0


class _Pilot(Struct):
    pilot: str


class _Submissions(Struct):
    text: str = ""
    show: Literal["", "active", "failed"] = ""
    before: Annotated[int, Meta(ge=1, le=10**12)] = 10**12


class _Jobs(Struct):
    state: State | None = None
    start: _Start = 0


class _Output(Struct):
    name: str


async def viewer(call: Call) -> Viewer:
    return Viewer(call.user, call.central.mailer.settings is not None, call.central.now())


async def pilots(call: Call) -> grid_pages.PilotPage:
    query, survey = call.query(_Pilots), await call.central.monitor.survey()
    return grid_pages.pilots(survey, query.site, query.state, query.text, query.start)


async def node(call: Call) -> grid_pages.NodeView:
    return grid_pages.node(call.central, call.user, call.query(_Pilot).pilot)


async def shares(call: Call) -> list[grid_pages.ShareRow]:
    return grid_pages.shares(call.central.scheduler)


async def cpu_models(call: Call) -> list[grid_pages.CpuRow]:
    return grid_pages.cpus(call.central.scheduler)


async def submissions(call: Call) -> job_pages.SubmissionPage:
    query = call.query(_Submissions)
    wanted = job_pages.SubmissionFilter(query.text, query.show)
    return await job_pages.submissions(call.central, call.user, wanted, query.before)


async def submission(call: Call) -> job_pages.SubmissionView:
    return await job_pages.submission(call.central, call.user, call.target.submission)


async def jobs(call: Call) -> api.JobPage:
    query, id = call.query(_Jobs), call.target.submission
    return await job_pages.jobs(call.central, call.user, id, query.state, query.start)


async def job(call: Call) -> job_pages.JobView:
    return await job_pages.job(call.central, call.user, call.target)


async def output(call: Call) -> web.StreamResponse:
    """One of a job's files, as a download that no browser will show as a page."""
    file = await job_pages.output(call.central, call.user, call.target, call.query(_Output).name)
    name = quote(posixpath.basename(file.name), safe="")
    headers = {
        "Content-Type": "application/octet-stream",
        "Content-Disposition": f"attachment; filename*=UTF-8''{name}",
        "X-Content-Type-Options": "nosniff",
    }
    if file.digest is None:
        return web.Response(body=file.content, headers=headers)
    [path] = await queries.file_paths(call.central, call.user, call.target, [file.digest])
    return web.FileResponse(path, headers=headers)


async def job_file(call: Call) -> job_files.Checked:
    """Reads a job file in any dialect, and submits it unless `check_only` is set."""
    return await job_files.submit(call.central, call.user, await call.body(job_files.JobFile))


ROUTES = [
    Route("GET", "/pages/viewer", PEOPLE, viewer),
    Route("GET", "/pages/pilots", PEOPLE, pilots),
    Route("GET", "/pages/pilots/{pilot}", PEOPLE, node),
    Route("GET", "/pages/shares", ADMINS, shares),
    Route("GET", "/pages/cpus", ADMINS, cpu_models),
    Route("GET", "/pages/submissions", PEOPLE, submissions),
    Route("GET", "/pages/submissions/{id}", PEOPLE, submission),
    Route("GET", "/pages/submissions/{id}/jobs", PEOPLE, jobs),
    Route("GET", "/pages/jobs/{id}", PEOPLE, job),
    Route("GET", "/pages/jobs/{id}/output", PEOPLE, output),
    Route("POST", "/pages/job-files", PEOPLE, job_file, Scope.CREATE),
]
