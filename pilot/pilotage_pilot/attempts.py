"""Carries one attempt from stage-in to its result, and applies the planner's orders to it."""

import asyncio
import os
import signal
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

from msgspec import structs

from pilotage_common.messages import Finished, Noted
from pilotage_common.results import Ending, OutputFile, Result, StoredFile
from pilotage_common.states import Fault, Reason
from pilotage_pilot import endings
from pilotage_pilot.endings import site_failure
from pilotage_pilot.jobs import Job
from pilotage_pilot.launching import Launcher
from pilotage_pilot.link import Link, TransferError
from pilotage_pilot.node import processes
from pilotage_pilot.node.cgroups import JobGroup
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.tenants import Cause, Phase
from pilotage_pilot.pool import RunnerError, RunnerHandle
from pilotage_pilot.premises import Premises
from pilotage_pilot.runner.clearing import remove_tree
from pilotage_pilot.runner.protocol import Exit, Signal, Terminate
from pilotage_pilot.staging.credentials import expired
from pilotage_pilot.staging.folders import make_readable
from pilotage_pilot.staging.inputs import side_by_side
from pilotage_pilot.staging.outputs import gather
from pilotage_pilot.staging.stager import Stager, StagingError, needs_staging

_UNKILLABLE_SECONDS = 30
_EVICTION_NEWS_SECONDS = 0.25
_SHOWN_PROBLEMS = 5


class Attempts:
    def __init__(
        self,
        premises: Premises,
        planner: Planner,
        launcher: Launcher,
        link: Link,
        on_launch: Callable[[Job], None],
        on_broken_node: Callable[[str], None],
        tell: Callable[[Noted], None],
    ) -> None:
        self._premises, self._planner, self._launcher, self._link = (
            premises,
            planner,
            launcher,
            link,
        )
        self._on_launch, self._on_broken_node = on_launch, on_broken_node
        self._stager = Stager(premises, link, planner.capacity.disk, tell)
        # No job can reach this folder, so none can plant a link while files go in or out.
        self._transit = premises.folder / "transit"

    async def run(self, job: Job) -> Finished:
        tenant = job.tenant
        try:
            cause = await self._stage_in(job) if needs_staging(job) else None
            if cause := tenant.cause or cause:
                return Finished(tenant.token, Result(cause.ending), cause.requeue, True)
            return await self._execute(job, await self._premises.pool.take(job.owner))
        except (OSError, RunnerError) as error:
            self._on_broken_node(str(error))
            cause = site_failure(Reason.START, f"The node could not run the job: {error}.")
            return Finished(tenant.token, Result(cause.ending))
        finally:
            job.close_credential_files()
            if job.group:
                job.group.remove()
            if job.transit:
                await asyncio.to_thread(remove_tree, str(job.transit))

    def stop(self, job: Job, grace: float) -> None:
        if job.runner:
            job.runner.send(Terminate(grace))
            if job.group:
                with suppress(OSError):
                    job.group.wake()
                    if not grace:
                        job.group.kill()
            loop = asyncio.get_running_loop()
            loop.call_later(grace + _UNKILLABLE_SECONDS, self._give_up_on, job)
        elif job.transfer:
            job.transfer.cancel()

    def adjust(self, job: Job) -> None:
        tenant, runner, premises = job.tenant, job.runner, self._premises
        if not runner or tenant.cause:
            return
        if job.group:
            with suppress(OSError):
                job.group.adjust(tenant)
        elif tenant.paused != job.stopped_by_signal:
            job.stopped_by_signal = tenant.paused
            runner.send(Signal(signal.SIGSTOP if tenant.paused else signal.SIGCONT))
        processes.pin(runner.pid, tenant.cpus or premises.all_cpus)
        if job.spawned_idle and not tenant.idle_priority:
            processes.restore_priority(runner.pid)

    def _transit_for(self, job: Job) -> Path:
        self._transit.mkdir(0o700, exist_ok=True)  # a cleaner of /tmp may take it while it is empty
        return self._transit / str(job.tenant.token)

    async def _stage_in(self, job: Job) -> Cause | None:
        room = max(job.tenant.resources.disk, self._planner.disk_room / 2)  # cached, and copied
        job.transit = self._transit_for(job)
        try:
            whole = await _interruptible(job, self._stager.stage_in(job, job.transit, room))
        except StagingError as error:
            return error.cause
        return None if whole else site_failure(Reason.EVICTED, "Its inputs were cut short.")

    async def _execute(self, job: Job, runner: RunnerHandle) -> Finished:
        tenant, pool = job.tenant, self._premises.pool
        exit = None
        try:
            exit = Exit(interrupted=True) if tenant.cause else await self._launch(job, runner)
            job.runner = None
            self._planner.exited(tenant, time.monotonic())
            if exit is None or (exit.streams is None and exit.step):
                job.transit = self._transit_for(job)
                _move(runner.folder / job.folder_name, job.transit)
        finally:
            job.runner = None
            if exit and exit.tidy:
                pool.give_back(runner)
            else:
                pool.retire(runner)
        if job.transit and (job.spec.outputs or job.spec.stored):
            await asyncio.to_thread(make_readable, job.transit, runner.folder / job.folder_name)
        if exit is None:
            exit = Exit(interrupted=True, wall_seconds=time.monotonic() - tenant.since)
            lost = site_failure(Reason.LOST, "The process that watched over the job was killed.")
            tenant.cause = tenant.cause or lost
        elif endings.looks_evicted(exit) and not tenant.cause:
            await asyncio.sleep(_EVICTION_NEWS_SECONDS)
            tenant.cause = self._planner.vacating
        return await self._conclude(job, exit)

    def _launch(self, job: Job, runner: RunnerHandle) -> Awaitable[Exit | None]:
        tenant, premises = job.tenant, self._premises
        if job.transit:
            self._stager.write_list(job, job.transit, runner.folder / job.folder_name)
            os.rename(job.transit, runner.folder / job.folder_name)
        if cgroups := premises.cgroups:
            path = cgroups.jobs / f"{job.folder_name}-{job.grant.attempt}"
            job.group = JobGroup(path, tenant, premises.settings)
        job.runner = runner
        launch = self._launcher.launch(job)
        job.spawned_idle = launch.idle_priority
        exit = runner.run(launch)
        self._planner.launched(tenant, time.monotonic())
        if tenant.paused:
            self.adjust(job)
        self._on_launch(job)
        return exit

    async def _conclude(self, job: Job, exit: Exit) -> Finished:
        ending, requeue = endings.cause_of(job, exit)
        if job.credentials:
            job.close_credential_files()
            if ending.reason is Reason.EXIT_CODE and (cause := expired(job.credentials)):
                ending = Ending(Reason.EVICTED, Fault.SITE, f"{ending.message} But {cause}.")
        stored: tuple[StoredFile, ...] = ()
        files: tuple[OutputFile, ...] = ()
        if exit.streams is not None:
            streams = zip((job.spec.stdout, job.spec.stderr), exit.streams, strict=False)
            files = tuple([OutputFile(name, len(content), content) for name, content in streams])
        elif job.transit and not job.dropped:
            files, problem = await self._stage_out(job, job.transit)
            if problem and ending.reason is None:
                ending = structs.replace(problem, exit_code=ending.exit_code)
            if job.spec.stored and not requeue:
                stored, ending = await self._store(job, job.transit, ending)
        result = Result(
            ending, endings.usage_of(job, exit), files, endings.census_of(job, exit), stored
        )
        return Finished(job.tenant.token, result, requeue, before_command=exit.step == "prologue")

    async def _stage_out(
        self, job: Job, folder: Path
    ) -> tuple[tuple[OutputFile, ...], Ending | None]:
        tenant, cap = job.tenant, int(self._premises.settings.max_stream)
        files, problems, disk = await asyncio.to_thread(gather, folder, job.spec, cap)
        tenant.peak_disk = max(tenant.peak_disk, disk)
        names = {file.digest: file.name for file in files if file.digest}
        uploads = (self._link.upload(tenant.token, each, folder, names[each]) for each in names)
        failure = None
        try:
            if names and not await _interruptible(job, side_by_side(uploads)):
                failure = "the pilot ran out of time"
        except TransferError as error:
            failure = str(error)
        if failure:
            ending = Ending(Reason.OUTPUT, Fault.SITE, f"Could not send the outputs: {failure}.")
            return tuple(file for file in files if not file.digest), ending
        if problems:
            more = f", and {len(problems) - _SHOWN_PROBLEMS:,} more" * (
                len(problems) > _SHOWN_PROBLEMS
            )
            message = f"Could not return {', '.join(problems[:_SHOWN_PROBLEMS])}{more}."
            return tuple(files), Ending(Reason.OUTPUT, Fault.JOB, message)
        return tuple(files), None

    async def _store(
        self, job: Job, folder: Path, ending: Ending
    ) -> tuple[tuple[StoredFile, ...], Ending]:
        """A job that has failed keeps its own reason, whatever becomes of its outputs."""
        failed, stored = ending.reason is not None, list[StoredFile]()
        outputs = [each for each in job.spec.stored if each.after_failure == failed]
        if not outputs or ending.reason is Reason.KILLED or ending.fault not in (None, Fault.JOB):
            return (), ending

        async def store() -> None:
            stored.extend(await self._stager.store(job, folder, outputs))

        try:
            if await _interruptible(job, store()):
                return tuple(stored), ending
            problem = Ending(Reason.OUTPUT, Fault.SITE, "Storing its outputs was cut short.")
        except StagingError as error:
            problem = error.cause.ending
        if failed:
            return (), structs.replace(ending, message=f"{ending.message} {problem.message}")
        return (), structs.replace(problem, exit_code=ending.exit_code)

    def _give_up_on(self, job: Job) -> None:
        if job.runner and job.tenant.phase is Phase.RUNNING:
            self._on_broken_node(f"a process of job {job.id} survives SIGKILL")
            job.runner.abandon()


async def _interruptible(job: Job, transfer: Awaitable[object]) -> bool:
    """Returns False if the transfer was cut short."""
    job.transfer = task = asyncio.ensure_future(transfer)
    try:
        await asyncio.wait([task])
    finally:
        job.transfer = None
        task.cancel()
    if not task.cancelled():
        task.result()
    return not task.cancelled()


def _move(folder: Path, target: Path) -> None:
    """Takes a job's folder away from it, whatever it has done to the folder."""
    if os.geteuid():
        for each in (folder.parent, folder):
            with suppress(OSError):
                if not each.is_symlink():
                    each.chmod(0o700)
    with suppress(FileNotFoundError):
        os.rename(folder, target)
    if target.is_symlink() or not target.is_dir():
        target.unlink(missing_ok=True)
        target.mkdir()
