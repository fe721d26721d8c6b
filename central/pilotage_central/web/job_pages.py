"""What the pages about submissions and jobs show. Each answer reads a bounded number of rows."""

import asyncio
from heapq import nsmallest
from itertools import islice

from msgspec import Struct

from pilotage_central import queries, views
from pilotage_central.auth.accounts import may_control
from pilotage_central.monitor import job_rows
from pilotage_central.scheduler.records import Hold, SubmissionRecord
from pilotage_central.scheduler.work import Submission
from pilotage_central.service import Central
from pilotage_central.store import layout, loading
from pilotage_central.store.engine import after
from pilotage_common import api
from pilotage_common.api import Role, User
from pilotage_common.errors import NotFoundError
from pilotage_common.ids import Target
from pilotage_common.resources import Needs
from pilotage_common.results import Census, Ending, OutputFile
from pilotage_common.spec import Command
from pilotage_common.states import FINAL_STATES, UNSTARTED, State

ROWS = 50
_SEARCHED = 1000  # submissions or jobs, for one page of matches
_GROUPED_FAILURES = 5000


class SubmissionFilter(Struct, frozen=True):
    text: str = ""  # part of the name, owner or group
    show: str = ""  # "active" or "failed"

    def accepts(self, record: SubmissionRecord) -> bool:
        if self.show == "active" and record.ended_at is not None:
            return False
        if self.show == "failed" and not record.counts[State.FAILED]:
            return False
        return self.text.lower() in f"{record.name} {record.owner} {record.group}".lower()


class SubmissionRow(Struct, frozen=True):
    status: api.Status
    hold: Hold | None


class SubmissionPage(Struct, frozen=True):
    rows: list[SubmissionRow]
    next: int | None  # the `before` at which the search goes on


class Cause(Struct):
    ending: Ending  # of the first such job
    example: str
    jobs: int = 0
    sites: dict[str, int] = {}


class SubmissionView(Struct, frozen=True):
    status: api.Status
    hold: Hold | None
    causes: list[Cause]  # of the first few thousand failures


class Output(Struct, frozen=True):
    name: str
    size: int


class JobView(Struct, frozen=True):
    job: api.JobInfo
    command: Command
    needs: Needs
    events: list[api.Event]
    curve: job_rows.CurvePoints  # of its latest attempt
    outputs: list[Output]
    census: Census | None


async def submissions(
    central: Central, user: User, wanted: SubmissionFilter, before: int
) -> SubmissionPage:
    await central.journal.settled()
    owner = "*" if user.role is Role.ADMIN or user.manages else user.name
    start = layout.newest(owner, before - 1)
    keys = await central.engine.scan(start, after(layout.siblings(start)), _SEARCHED + 1)
    ids, rows = [layout.newest_id(key) for key, _ in keys], list[SubmissionRow]()
    for first in range(0, min(len(ids), _SEARCHED), ROWS):
        heads = (loading.load_head(central.engine, id) for id in ids[first : first + ROWS])
        rows += (
            SubmissionRow(views.status(record, central.settings.retention), record.hold)
            for record in await asyncio.gather(*heads)
            if record and may_control(user, record) and wanted.accepts(record)
        )
        if len(rows) >= ROWS:
            break
    more = ids and first + ROWS < len(ids)
    return SubmissionPage(rows, ids[first + ROWS] + 1 if more else None)


async def submission(central: Central, user: User, id: int) -> SubmissionView:
    found = await central.find(user, Target(id))
    hold, status = found.record.hold, await queries.status(central, user, Target(id))
    return SubmissionView(status, hold, await _causes(central, found))


async def _causes(central: Central, submission: Submission) -> list[Cause]:
    id, causes = submission.record.id, dict[object, Cause]()
    if not submission.record.counts[State.FAILED]:
        return []

    def cause_of(ending: Ending, index: int) -> Cause:
        key = ending.reason, ending.fault, ending.exit_code
        return causes.get(key) or causes.setdefault(key, Cause(ending, f"{id}.{index}"))

    failures = await job_rows.failures(central.engine, id, 0, _GROUPED_FAILURES)
    for index, failure in failures.items():
        cause = cause_of(failure.ending, index)
        cause.jobs += 1
        if site := failure.site:
            cause.sites[site] = cause.sites.get(site, 0) + 1
    for run in submission.runs:
        if (closure := run.record.closure) and closure.state is State.FAILED and run.unrecorded:
            cause_of(closure.ending, run.first + run.record.next).jobs += run.unrecorded
    return sorted(causes.values(), key=lambda cause: -cause.jobs)[:ROWS]


async def jobs(
    central: Central, user: User, id: int, state: State | None, start: int
) -> api.JobPage:
    """With a `state`, a page may be short and yet not the last."""
    if state is None:
        return await queries.jobs(central, user, Target(id), start, ROWS)
    submission = await central.find(user, Target(id))
    if not views.status(submission.record, 0).counts[state]:
        return api.JobPage([], None)
    if state in (State.DONE, State.KILLED):  # no index lists these
        page = await queries.jobs(central, user, Target(id), start, _SEARCHED)
        found = [job for job in page.jobs if job.state is state]
        following = Target.parse(found[ROWS].id).job if len(found) > ROWS else page.next
        return api.JobPage(found[:ROWS], following)
    indexes = nsmallest(ROWS + 1, await _candidates(central, submission, state, start))
    singles = (queries.job_infos(central, submission, index, 1) for index in indexes[:ROWS])
    found = [job for [job] in await asyncio.gather(*singles) if job.state is state]
    return api.JobPage(found, indexes[ROWS] if len(indexes) > ROWS else None)


async def _candidates(
    central: Central, submission: Submission, state: State, start: int
) -> list[int]:
    """Includes the first `ROWS` + 1 jobs in this state from `start` on."""
    states = UNSTARTED if state is State.HELD and submission.record.hold else {state}
    if state in FINAL_STATES:
        await central.journal.settled()
        found = list(await job_rows.failures(central.engine, submission.record.id, start, ROWS + 1))
    else:
        found = [
            n for n, job in submission.live.items() if job.record.state in states and n >= start
        ]
    unrecorded = (
        index
        for run in submission.runs
        if (run.record.closure.state if run.record.closure else State.WAITING) in states
        for index in range(max(start, run.first + run.record.next), run.first + run.part.count)
        if not run.has_record(index)
    )
    return [*found, *islice(unrecorded, ROWS + 1)]


async def job(central: Central, user: User, target: Target) -> JobView:
    submission, index, record = await queries.one_job(central, user, target)
    [info] = await queries.job_infos(central, submission, index, 1)
    spec = submission.run_of(index).spec(index)
    attempts, result = record.attempts, views.latest_result(record)
    live = central.monitor.nodes.curves.get(attempts[-1].token) if attempts else None
    stored = job_rows.load_curve(central.engine, submission.record.id, index, len(attempts))
    curve = await stored or (live.points() if live else [])
    return JobView(
        job=info,
        command=spec.command,
        needs=record.needs or spec.needs,
        events=views.history(submission.record, record),
        curve=curve,
        outputs=[
            Output(x.name, x.size) for x in (result.files if result else ()) if x.name[-1:] != "/"
        ],
        census=result.census if result else None,
    )


async def output(central: Central, user: User, target: Target, name: str) -> OutputFile:
    _, _, record = await queries.one_job(central, user, target)
    result = views.latest_result(record)
    for file in result.files if result else ():
        if file.name == name:
            return file
    raise NotFoundError(f"job {target} has no output {name!r}")
