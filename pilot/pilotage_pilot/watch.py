"""Measures the running jobs for the planner, as cheaply as their risk allows.

Between full looks it glances at two figures for the whole machine, memory in use and free disk.
Only when one of them has moved by a good part of the room that is left does it look early.
"""

import asyncio
import shutil
import time
from collections.abc import Callable, Collection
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
_LOOK_REST, _WALK_REST, _EXACT_REST = 150, 500, 500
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
            if grown or filled or now >= max(planner.next_look, self._rest_until):
                self._least_memory = memory
                await self.look(walk=filled or now >= self._next_walk)
                after_look()
            await self._sleep()

    async def look(self, walk: bool) -> None:
        now = time.monotonic()
        targets = [
            _Target(job, job.runner.pid, job.runner.reaped_seconds)
            for job in self._jobs
            if job.runner and now - job.tenant.since > _TOO_YOUNG
        ]
        samples: dict[Tenant, Sample] = {}
        disk_free = shutil.disk_usage(self._premises.folder).free
        if walk:
            self._most_disk = disk_free
        if targets:
            samples = await asyncio.to_thread(self._measure, targets, walk)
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

    def _measure(self, targets: list[_Target], walk: bool) -> dict[Tenant, Sample]:
        """Runs in a thread. Disk comes first, so that memory is fresh when the planner gets it."""
        began = time.thread_time()
        disks = {each.job: self._disk(each.job) for each in targets} if walk else {}
        walked = time.thread_time()
        samples = {each.job.tenant: self._sample(each, disks.get(each.job)) for each in targets}
        now = time.monotonic()
        self._rest_until = now + min(_MAX_REST, _LOOK_REST * (time.thread_time() - walked))
        if walk:
            self._next_walk = now + max(_MIN_WALK_SECONDS, _WALK_REST * (walked - began))
        return samples

    def _disk(self, job: Job) -> int | None:
        if (folder := job.folder) is None:
            return None
        for name in {job.spec.stdout, job.spec.stderr}:
            streams.trim(folder, name, int(self._premises.settings.max_stream))
        return disk_use(folder)

    def _sample(self, target: _Target, disk: int | None) -> Sample:
        job, controllers = target.job, self._premises.controllers
        tenant, group, tree = job.tenant, job.group, processes.read_tree(target.runner)
        if (
            tenant.cpus
            and "cpuset" not in controllers
            and processes.has_left(tree.pids, tenant.cpus)
        ):
            self._strays.append(job)
        lifted = job.spawned_idle and tenant.idle_priority and tree.normal_priority
        return Sample(
            group.cpu_seconds() if group else tree.cpu_seconds - target.reaped_before,
            group.memory() if group and "memory" in controllers else self._memory(job, tree.pids),
            tree.runnable,
            disk,
            lifted or (self._sessions_count and tree.other_session),
        )

    def _memory(self, job: Job, pids: list[int]) -> int:
        """Pays for an exact reading only where the quick one could mislead."""
        quick = sum(map(processes.resident_memory, pids))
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
