"""The dashboard's pages and `/metrics` on a large grid, and what they do to matching."""

import asyncio
import gc
import resource
import statistics
import time
from itertools import pairwise

import aiohttp
import uvloop
from msgspec.msgpack import encode

from crowd import SimulatedPilot
from pilotage import Command, JobSpec, Part
from pilotage_central.monitor import job_rows
from pilotage_central.monitor.accounting import Ledger
from pilotage_central.scheduler.records import Attempt, JobRecord, PartRecord, SubmissionRecord
from pilotage_central.scheduler.work import Changes, Job, Submission
from pilotage_central.store import layout
from pilotage_central.store.saving import save
from pilotage_central.store.sqlite import SqliteEngine
from pilotage_common.messages import Tier
from pilotage_common.monitoring import Totals
from pilotage_common.profiles import read_profile
from pilotage_common.resources import Resources
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.states import Fault, Reason, State
from pilotage_common.units import DAY, GB
from queueing import OWNERS, SITES, fill
from support.grid import Grid

FINISHED = [500] * 1000 + [500_000]  # the submissions' sizes; one job in ten has failed
PILOTS, IDLE_PILOTS, ROUNDS = 10_000, 1000, 5
LARGE, WAITING = len(FINISHED), len(FINISHED) + 1

PAGES = {  # with the calls that each makes
    "Overview": ["/overview", "/history?span=86400"],
    "Sites": ["/overview", "/pages/pilots?text=a"],
    "A pilot": ["/pages/pilots/{pilot}"],
    "Submissions, with no match": ["/pages/submissions?text=absent"],
    "500,000 ended jobs": [
        f"/pages/submissions/{LARGE}",
        f"/pages/submissions/{LARGE}/jobs?state=failed&start=400000",
    ],
    "A waiting submission": [
        f"/pages/submissions/{WAITING}",
        f"/pages/submissions/{WAITING}/jobs?state=waiting",
        f"/submissions/{WAITING}/why",
    ],
    "A job": [f"/pages/jobs/{LARGE}.400000", f"/submissions/{LARGE}.400000/log"],
    "Shares": ["/pages/shares"],
    "CPU models": ["/pages/cpus"],
    "Accounting": ["/report"],
    "/metrics": ["/../../metrics"],
}


def _ended(state, ending):
    now, result = time.time(), Result(ending, Usage(3600, 3000))
    attempt = Attempt(1, "pilot", SITES[0], Resources(1, GB, GB), Tier.FREE, now, now, now, result)
    return JobRecord(state, [attempt], ending=ending)


async def _store_the_past(path):
    """Writes the rows that a month of jobs leaves, since running them would take minutes."""
    engine, ledger, now = SqliteEngine(path), Ledger(), time.time()
    await engine.lead()
    done = encode(_ended(State.DONE, Ending()))
    failed = _ended(State.FAILED, Ending(Reason.EXIT_CODE, Fault.JOB, "It exited with 1.", 1))
    for id, size in enumerate(FINISHED, 1):
        counts = dict.fromkeys(State, 0) | {State.DONE: size * 9 // 10, State.FAILED: size // 10}
        record = SubmissionRecord(
            id, f"{id}", "admin", "default", "past", "", size, counts, now, now
        )
        past = Submission(record, [Part(JobSpec(Command("true")), size)], [PartRecord(next=size)])
        changes, batch = Changes(), {layout.ended_job(id, n): done for n in range(size)}
        changes.created, changes.submissions, changes.runs = [past], {past}, set(past.runs)
        changes.jobs = {Job(past.runs[0], index, failed) for index in range(0, size, 10)}
        save(changes, {}, batch)
        job_rows.index_failures(changes.jobs, batch)
        await engine.commit(batch)
    payers = [(f"user{number}", "default", site) for number in range(OWNERS) for site in SITES]
    for days_ago in range(30, 0, -1):
        ledger.turn_to(now - days_ago * DAY)
        ledger.book({payer: Totals(167, 167, core_seconds=6e5) for payer in payers}, batch := {})
        await engine.commit(batch)
    await engine.close()


class _Crowd:
    """Its pilots keep their first job, unless it is `restless`."""

    def __init__(self, token, restless):
        self.token, self._restless, self.matched_at = token, restless, []

    def count_match(self):
        self.matched_at.append(time.perf_counter())
        return self._restless


async def _connect(grid):
    """Returns one more pilot, which will ask for jobs without a pause, and when it gets them."""
    profile, loop = read_profile(grid.pilot_profile), asyncio.get_running_loop()
    crowd, probe, tls = (
        _Crowd(profile.token, False),
        _Crowd(profile.token, True),
        profile.tls_context(),
    )
    sites = ["Unwanted"] * IDLE_PILOTS + SITES * ((PILOTS - IDLE_PILOTS) // len(SITES))
    pilots = [*(SimulatedPilot(crowd, site) for site in sites), SimulatedPilot(probe, SITES[0])]
    for start in range(0, len(pilots), 100):
        group = pilots[start : start + 100]
        await asyncio.gather(
            *(loop.create_connection(lambda p=p: p, "127.0.0.1", grid.port, ssl=tls) for p in group)
        )
    await asyncio.gather(*(pilot.welcomed for pilot in pilots))
    for pilot in pilots[:-1]:
        pilot.ask()
    gc.freeze()  # or this process's own pauses would be taken for central's
    return pilots[-1], probe.matched_at


async def _measure(grid):
    (probe, matched_at), admin, rows = await _connect(grid), read_profile(grid.admin), []
    probe.ask()
    headers = {"Authorization": f"Bearer {admin.token}"}
    async with aiohttp.ClientSession(headers=headers, raise_for_status=True) as http:

        async def get(path):
            async with http.get(f"{admin.urls[0]}/api/v1{path}", ssl=tls) as answer:
                return await (answer.text() if "metrics" in path else answer.json())

        async def timed(load):
            first, began = len(matched_at) - 1, time.perf_counter()
            await load
            seconds = time.perf_counter() - began
            async with asyncio.timeout(10):
                while matched_at[-1] < began + seconds + 0.05:
                    await asyncio.sleep(0.01)
            return 1000 * seconds, 1000 * max(b - a for a, b in pairwise(matched_at[first:]))

        tls = admin.tls_context()
        while (await get("/overview"))["total"]["allocated"] < PILOTS - IDLE_PILOTS:
            await asyncio.sleep(0.5)
        pilot = (await get("/pages/pilots?state=busy"))["rows"][0]["id"]
        for name, paths in {"No page": [], **PAGES}.items():
            calls = [path.format(pilot=pilot) for path in paths]
            figures = [await timed(asyncio.gather(*map(get, calls))) for _ in range(ROUNDS)]
            times, gaps = zip(*figures, strict=True)
            ours = f"{statistics.median(times):.0f} ms, at worst {max(times):.0f}"
            rows.append((name, ours, f"matching paused {statistics.median(gaps):.0f} ms", ""))
    return rows


def pages_at_scale():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with Grid(lease="1h") as grid:
        grid.central.stop()
        uvloop.run(_store_the_past(grid.home / "private" / "store.sqlite"))
        grid.start_central()
        variants = [{"ttl": 3600, "requirements": f"other.memory > {100 * n}"} for n in range(10)]
        fill(grid, 1_020_000, variants)
        rows = uvloop.run(_measure(grid))
        grid.central.crash()
    return rows


BENCHMARKS = [pages_at_scale]
