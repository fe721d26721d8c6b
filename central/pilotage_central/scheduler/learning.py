"""Learns, from finished jobs, how fast each CPU model is and what each workload needs.

    log(run time) = the workload's own level + the CPU's slowness + noise

A workload keeps its latest run times as measured, so they improve as the CPUs become better known.
Each CPU has a Kalman filter on its slowness, fed by how a job there compares with the same
workload on other CPUs. A noisy workload thus teaches little, and a little-known CPU gets a margin.
"""

import re
from collections import deque
from collections.abc import Collection, Iterable, Mapping
from hashlib import blake2b
from math import ceil, exp, inf, log, sqrt
from zlib import crc32

from pilotage_central.scheduler.policy import SAMPLE_WINDOW, Policy
from pilotage_central.scheduler.records import CpuRecord, WorkloadRecord
from pilotage_common.messages import PilotInfo
from pilotage_common.results import Usage
from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import DAY, MB

REFERENCE_SCORE = 10  # HEPScore for each logical CPU, of a CPU whose factor is 1

_UNKNOWN_VARIANCE, _SEEDED_VARIANCE = 0.5**2, 0.15**2
_DRIFT = 2e-5  # variance added with each job, so that a factor never stops adapting
_LEAST_SPREAD = 0.15  # the first jobs to end look more alike than the workload is
_MARGIN = 2  # standard deviations of doubt about a CPU
# A job that is shorter, or mostly waits, says nothing of the CPU's speed or of its own memory.
_TELLING_SECONDS, _TELLING_EFFICIENCY = 0.5, 0.5
_LEAST_PEERS = 3  # jobs on other CPUs
_MEMORY_MARGIN, _MEMORY_STEP = 1.1, 256 * MB
_KEPT_SECONDS = 30 * DAY
_INTERPRETER = re.compile(r"(?:^|/)(?:(?:ba|da|t?c|k|z)?sh|python[0-9.]*|perl|env|root)$")
_NO_DIGITS = dict.fromkeys(b"0123456789")


def cpu_name(model: str, smt: bool) -> str:
    return f"{' '.join(model.split())[:200] or 'unknown'}, SMT {'on' if smt else 'off'}"


def _cpu_id(name: str) -> int:
    return crc32(name.lower().encode())


def _program(command: Command) -> str:
    """An interpreter runs anything, so its script names the work, whatever numbers it holds."""
    if not _INTERPRETER.search(command.executable):
        return command.executable
    arguments = command.arguments
    words = arguments[:200].split() if isinstance(arguments, str) else arguments
    script = next((word for word in words if not word.startswith("-")), "")
    return f"{command.executable} {script[:200].translate(_NO_DIGITS)}"


class Workload:
    """One owner's jobs with the same program, cores and TTL, or with the same `Workload`."""

    def __init__(self, record: WorkloadRecord) -> None:
        self.id, self.used_at = record.id, record.used_at
        self.times = deque(record.times, SAMPLE_WINDOW)
        self.memories = deque(record.memories, SAMPLE_WINDOW)
        self.efficiency = record.efficiency
        self.stale = True
        self.fitted_at, self.unfitted = -inf, 0
        # These are logarithms of seconds on the reference CPU.
        self.level: float | None = None
        self.spread = 0.0
        self.high = inf  # the policy's quantile
        self.announced = inf  # `high`, when its waiting jobs were last tried again
        self.median_seconds = inf  # as measured
        self.memory: int | None = None
        self.peers: dict[int, tuple[int, float]] = {}  # by CPU: jobs elsewhere, and their level
        self.complete = 0
        self.mean = 0.0
        # Since its last success. See `health.py`.
        self.failing_on: set[str] = set()
        self.fails_everywhere = False

    def bound(self, cpu: CpuRecord) -> float:
        """Seconds within which a job very likely ends on this CPU."""
        if self.high == inf:
            return inf
        # An error in the CPU's factor cancels, as far as the workload was measured on that CPU.
        elsewhere = self.peers[cpu.id][0] / self.complete if cpu.id in self.peers else 1
        doubt = sqrt(self.spread**2 + cpu.variance * elsewhere**2) - self.spread
        return exp(self.high + cpu.slowness + _MARGIN * doubt)

    def typical(self, cpu: CpuRecord) -> float:
        return inf if self.level is None else exp(self.level + cpu.slowness)

    def record(self) -> WorkloadRecord:
        times, memories = list(self.times), list(self.memories)
        return WorkloadRecord(self.id, self.used_at, times, memories, self.efficiency)


class Learning:
    def __init__(self, policy: Policy) -> None:
        self.cpus: dict[int, CpuRecord] = {}
        self.workloads: dict[str, Workload] = {}
        self.improved: set[Workload] = set()  # their jobs may now fit where they did not
        self._unsaved_cpus: set[int] = set()
        self._unsaved: set[Workload] = set()
        self._policy = policy

    def reset(self, policy: Policy) -> None:
        self._policy = policy
        for workload in self.workloads.values():
            workload.stale = True

    def remember(self, cpus: Iterable[CpuRecord], workloads: Iterable[WorkloadRecord]) -> None:
        self.cpus = {cpu.id: cpu for cpu in cpus}
        self.workloads = {record.id: Workload(record) for record in workloads}

    def cpu(self, info: PilotInfo) -> CpuRecord:
        attributes = info.attributes
        name = cpu_name(str(attributes.get("cpumodel", "")), bool(attributes.get("smt")))
        return self._cpu(name, log(REFERENCE_SCORE / min(max(info.speed, 0.01), 10_000)))

    def workload(self, owner: str, spec: JobSpec) -> Workload:
        needs = spec.needs
        kind = needs.workload or (_program(spec.command), float(needs.ttl or 0))
        key = repr((owner, kind, needs.cores, needs.max_cores, needs.whole_node))
        id = blake2b(key.encode(), digest_size=12).hexdigest()
        if (workload := self.workloads.get(id)) is None:
            workload = self.workloads[id] = Workload(WorkloadRecord(id))
        if workload.stale:
            self._fit(workload)
        return workload

    def learn(
        self, workload: Workload, cpu: CpuRecord, usage: Usage, cores: int, whole: bool, now: float
    ) -> None:
        """A job that was not `whole` was cut short, so its time is a lower bound."""
        seconds = max(usage.wall_seconds, 1e-3)
        workload.times.append((cpu.id, log(seconds), whole))
        if seconds >= _TELLING_SECONDS:
            if usage.peak_memory_bytes:
                workload.memories.append(usage.peak_memory_bytes)
            efficiency = usage.cpu_seconds / seconds / cores
            known = efficiency if workload.efficiency is None else workload.efficiency
            workload.efficiency = known + (efficiency - known) / min(len(workload.times), 32)
            if whole and efficiency >= _TELLING_EFFICIENCY:
                self._learn_speed(cpu, workload, log(seconds))
        workload.used_at = now
        workload.unfitted += 1
        self._unsaved.add(workload)
        samples = len(workload.times)
        if samples <= self._policy.min_samples or (
            workload.unfitted * 8 >= samples
            and (samples < SAMPLE_WINDOW or now - workload.fitted_at >= 1)
        ):
            workload.fitted_at = now
            self._fit(workload)

    def seed(self, scores: Mapping[str, float]) -> None:
        """Takes HEPScores by `cpu_name`. A factor that jobs have already shown is kept."""
        seeds = {name: log(REFERENCE_SCORE / score) for name, score in scores.items()}
        cpus = {name: self._cpu(name, slowness) for name, slowness in seeds.items()}
        # Only ratios were learned, so they move as one onto the table's scale.
        weights = {name: 1 / cpu.variance for name, cpu in cpus.items() if cpu.jobs}
        gaps = (weight * (seeds[name] - cpus[name].slowness) for name, weight in weights.items())
        shift = sum(gaps) / (sum(weights.values()) or 1)
        for cpu in self.cpus.values():
            if cpu.jobs:
                cpu.slowness += shift
                self._unsaved_cpus.add(cpu.id)
        for name, cpu in cpus.items():
            cpu.score = scores[name]
            if not cpu.jobs or cpu.variance >= _SEEDED_VARIANCE:
                cpu.slowness, cpu.variance = seeds[name], _SEEDED_VARIANCE
            self._unsaved_cpus.add(cpu.id)
        # Estimates are refitted now only where a job may be waiting on them.
        for workload in [each for each in self.workloads.values() if not each.stale]:
            self._fit(workload)

    def take_unsaved(self) -> list[CpuRecord | WorkloadRecord]:
        records: list[CpuRecord | WorkloadRecord] = [self.cpus[id] for id in self._unsaved_cpus]
        records += [workload.record() for workload in self._unsaved]
        self._unsaved_cpus.clear()
        self._unsaved.clear()
        return records

    def forget(self, in_use: Collection[Workload], now: float) -> list[WorkloadRecord]:
        """Drops workloads that have long run no job, and returns those that were stored."""
        old = [
            workload
            for workload in self.workloads.values()
            if workload not in in_use
            and (not workload.times or now - workload.used_at > _KEPT_SECONDS)
        ]
        for workload in old:
            del self.workloads[workload.id]
        return [WorkloadRecord(workload.id) for workload in old if workload.times]

    def _cpu(self, name: str, slowness: float) -> CpuRecord:
        id = _cpu_id(name)
        return self.cpus.setdefault(id, CpuRecord(id, name, slowness, _UNKNOWN_VARIANCE))

    def _learn_speed(self, cpu: CpuRecord, workload: Workload, measured: float) -> None:
        cpu.jobs += 1
        self._unsaved_cpus.add(cpu.id)
        peers, level = workload.peers.get(cpu.id, (workload.complete, workload.mean))
        if peers < _LEAST_PEERS:
            return
        noise = max(workload.spread, _LEAST_SPREAD) ** 2 * (1 + _LEAST_PEERS / peers)
        gain, outlier = cpu.variance / (cpu.variance + noise), 3 * sqrt(cpu.variance + noise)
        cpu.slowness += gain * max(-outlier, min(outlier, measured - level - cpu.slowness))
        cpu.variance = (1 - gain) * cpu.variance + _DRIFT

    def _fit(self, workload: Workload) -> None:
        policy, cpus = self._policy, self.cpus
        workload.stale, workload.unfitted = False, 0
        scaled = [
            (measured - (cpus[id].slowness if id in cpus else 0), not whole, id)
            for id, measured, whole in workload.times
        ]
        _fit_moments(workload, [(id, value) for value, cut, id in scaled if not cut])
        workload.level, workload.high, workload.median_seconds = None, inf, inf
        if workload.complete >= policy.min_samples:
            measured = sorted(value for _, value, whole in workload.times if whole)
            workload.level = workload.mean
            workload.median_seconds = exp(measured[len(measured) // 2])
            if policy.learn_time:
                workload.high = _censored_quantile(sorted(scaled), policy.quantile)
        memory, workload.memory = workload.memory, None
        if policy.learn_memory and len(workload.memories) >= policy.min_samples:
            peaks = sorted(workload.memories)
            peak = peaks[min(len(peaks) - 1, int(policy.quantile * len(peaks)))]
            workload.memory = ceil(peak * _MEMORY_MARGIN / _MEMORY_STEP) * _MEMORY_STEP
        if workload.high < workload.announced - 0.05 or workload.memory != memory:
            workload.announced = workload.high
            self.improved.add(workload)
        workload.announced = max(workload.announced, workload.high)


def _fit_moments(workload: Workload, complete: list[tuple[int, float]]) -> None:
    workload.complete = number = len(complete)
    by_cpu: dict[int, list[float]] = {}
    for id, value in complete:
        by_cpu.setdefault(id, []).append(value)
    total = sum(value for _, value in complete)
    workload.mean = mean = total / (number or 1)
    workload.spread = sqrt(sum((value - mean) ** 2 for _, value in complete) / max(1, number - 1))
    workload.peers = {
        id: (number - len(own), (total - sum(own)) / max(1, number - len(own)))
        for id, own in by_cpu.items()
    }


def _censored_quantile(ordered: list[tuple[float, bool, int]], quantile: float) -> float:
    """Kaplan and Meier's estimate. Infinite if the longest jobs were all cut short."""
    surviving = 1.0
    for position, (value, cut, _) in enumerate(ordered):
        if not cut:
            surviving *= 1 - 1 / (len(ordered) - position)
            if surviving < 1 - quantile - 1e-9:
                return value
    return inf
