"""Measures the running jobs for the planner, as cheaply as their risk allows.

Between full looks it glances at two figures for the whole machine, memory in use and free disk.
Only when one of them has moved by a good part of the room that is left does it look early.
Folders are walked apart from the looks, so that a job with many files cannot blind the watch.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from typing import NamedTuple

from pilotage_common.units import GB, MB
from pilotage_pilot.jobs import Job
from pilotage_pilot.node import processes
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.tenants import NodeSample, Sample, Tenant
from pilotage_pilot.premises import Premises
from pilotage_pilot.staging import streams
from pilotage_pilot.staging.folders import disk_use

_FASTEST_GROWTH = 4 * GB  # a second
_MIN_GLANCE, _MAX_GLANCE = 0.01, 1.0
_SIGNIFICANT = 0.25  # of the room that is left
_NOISE = 4 * MB
_TOO_YOUNG = 0.02
# Routine work rests this many times as long as it took, which keeps it under 1% of a core.
_LOOK_REST, _WALK_REST, _EXACT_REST = 200, 1000, 500
_MAX_REST = 5.0
_MIN_WALK_SECONDS = 5.0
_STREAM_SLACK = 256 * MB  # that may be written before streams are trimmed


class _Target(NamedTuple):
    job: Job
    runner: int
    reaped_before: float


class Watch:
    def __init__(self, premises: Premises, planner: Planner, jobs: Collection[Job]) -> None:
        self._premises, self._planner, self._jobs = premises, planner, jobs
        self._sessions_count = "cpu" not in premises.controllers and processes.sessions_share_cpu()
        self._alarm = asyncio.Event()
        self._waking_at = 0.0
        self._rest_until = self._next_walk = 0.0
        self._least_memory = self._most_disk = 0  # since the last look, and the last walk
        self._strays: list[Job] = []
        # Threads of their own, since the shared ones may all be busy copying files.
        self._looker, self._walker = ThreadPoolExecutor(1, "look"), ThreadPoolExecutor(1, "walk")
        self._walk: asyncio.Future[dict[Job, int]] | None = None

    def notice(self) -> None:
        """Call it when the planner may want a look sooner than it did."""
        if self._planner.next_look < self._waking_at:
            self._waking_at = 0
            self._alarm.set()

    async def run(self, after_look: Callable[[], None]) -> None:
        planner = self._planner
        while True:
            memory, _ = processes.machine_memory()
            self._least_memory = min(self._least_memory, memory)
            disk = shutil.disk_usage(self._premises.folder).free
            self._most_disk = max(self._most_disk, disk)
            grown = memory - self._least_memory > max(_NOISE, _SIGNIFICANT * planner.memory_room)
            allowance = min(_STREAM_SLACK, _SIGNIFICANT * planner.disk_room)
            filled = self._most_disk - disk > max(_NOISE, allowance)
            now = time.monotonic()
            if (filled or now >= self._next_walk) and not self._walk:
                self._most_disk = disk
                self._begin_walk(now)
            walked = self._walk and self._walk.done()
            if grown or walked or now >= max(planner.next_look, self._rest_until):
                self._least_memory = memory
                await self.look()
                after_look()
            await self._sleep()

    async def look(self) -> None:
        disks: dict[Job, int] = {}
        if self._walk and self._walk.done():
            disks, self._walk = self._walk.result(), None
        samples: dict[Tenant, Sample] = {}
        if targets := self._targets(time.monotonic()):
            loop = asyncio.get_running_loop()
            samples = await loop.run_in_executor(self._looker, self._measure, targets, disks)
        disk_free = shutil.disk_usage(self._premises.folder).free
        while self._strays:
            if (job := self._strays.pop()).runner:
                processes.pin(job.runner.pid, job.tenant.cpus)
        ceiling, (_, available) = self._premises.memory_ceiling(), processes.machine_memory()
        self._planner.observe(samples, NodeSample(ceiling, available, disk_free), time.monotonic())

    async def _sleep(self) -> None:
        planner, now = self._planner, time.monotonic()
        room = min(planner.memory_room, planner.disk_room) if planner.tenants else inf
        glance = min(_MAX_GLANCE, max(_MIN_GLANCE, _SIGNIFICANT * room / _FASTEST_GROWTH))
        self._waking_at = min(now + glance, max(planner.next_look, self._rest_until))
        self._alarm.clear()
        with suppress(TimeoutError):
            async with asyncio.timeout(max(0.001, self._waking_at - now)):
                await self._alarm.wait()

    def _targets(self, now: float) -> list[_Target]:
        return [
            _Target(job, job.runner.pid, job.runner.reaped_seconds)
            for job in self._jobs
            if job.runner and now - job.tenant.since > _TOO_YOUNG
        ]

    def _begin_walk(self, now: float) -> None:
        if targets := self._targets(now):
            loop = asyncio.get_running_loop()
            self._walk = loop.run_in_executor(self._walker, self._measure_disks, targets)
            self._walk.add_done_callback(lambda _: self._alarm.set())

    def _measure(self, targets: list[_Target], disks: dict[Job, int]) -> dict[Tenant, Sample]:
        began = time.thread_time()
        samples = {each.job.tenant: self._sample(each, disks.get(each.job)) for each in targets}
        rest = min(_MAX_REST, _LOOK_REST * (time.thread_time() - began))
        self._rest_until = time.monotonic() + rest
        return samples

    def _measure_disks(self, targets: list[_Target]) -> dict[Job, int]:
        began, disks = time.thread_time(), {}
        device = self._premises.folder.stat().st_dev
        for job, runner, _ in targets:
            if folder := job.folder:
                for name in {job.spec.stdout, job.spec.stderr}:
                    streams.trim(folder, name, int(self._premises.settings.max_stream))
                disks[job] = disk_use(folder) + processes.deleted_files_size(runner, device)
        rest = max(_MIN_WALK_SECONDS, _WALK_REST * (time.thread_time() - began))
        self._next_walk = time.monotonic() + rest
        return disks

    def _sample(self, target: _Target, disk: int | None) -> Sample:
        job, controllers = target.job, self._premises.controllers
        tenant, group, tree = job.tenant, job.group, processes.read_tree(target.runner)
        if (
            tenant.cpus
            and "cpuset" not in controllers
            and processes.has_left(tree.threads, tenant.cpus)
        ):
            self._strays.append(job)
        job.mapped_files = max(job.mapped_files, tree.mapped_files)
        lifted = job.spawned_idle and tenant.idle_priority and tree.normal_priority
        return Sample(
            group.cpu_seconds() if group else tree.cpu_seconds - target.reaped_before,
            group.memory() if group and "memory" in controllers else self._memory(job, tree),
            tree.runnable,
            disk,
            lifted or (self._sessions_count and tree.other_session),
        )

    def _memory(self, job: Job, tree: processes.Tree) -> int:
        """Pays for an exact reading only where the quick one could mislead."""
        pids, quick = tree.pids, tree.resident
        if len(pids) < 2 or quick < 16 * _NOISE:
            return quick
        exact, quick_then, fresh_until = job.shared_memory
        now, change = time.monotonic(), quick - quick_then
        # Writing to a shared page takes memory that the quick reading has counted all along.
        could_matter = quick - exact > _SIGNIFICANT * self._planner.memory_room
        if could_matter or now >= fresh_until or abs(change) > quick_then / 10:
            began = time.thread_time()
            exact, change = sum(map(processes.proportional_memory, pids)), 0
            job.shared_memory = exact, quick, now + _EXACT_REST * (time.thread_time() - began)
        return min(quick, exact + max(0, change))
