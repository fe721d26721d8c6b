"""A job on this node, what is measured of it, and what the planner can order for it."""

from dataclasses import dataclass
from enum import Enum, auto
from math import exp
from typing import NamedTuple

from pilotage_common.messages import Requeue
from pilotage_common.resources import Needs, Resources
from pilotage_common.results import Ending
from pilotage_common.spec import Pinning

_SMOOTHING_SECONDS = 0.25
_STARVED_SHARE = 0.05  # of one core


class Phase(Enum):
    QUEUED = auto()
    STAGING = auto()  # it holds its resources from here on
    RUNNING = auto()
    ENDED = auto()  # no process is left, and its outputs are being sent


class Sample(NamedTuple):
    cpu_seconds: float
    memory: int  # that cannot be reclaimed
    runnable: int = 0  # threads that run or wait for a CPU
    disk: int | None = None  # None: not measured this time
    detached: bool = False  # it has left the group within which idle priority counts


class NodeSample(NamedTuple):
    memory_ceiling: int  # the most that all jobs together may use
    memory_available: int  # on the whole machine, which others may share
    disk_free: int


class Cause(NamedTuple):
    """Why the pilot ends a job. It is recorded before the signal, and outranks the exit code."""

    ending: Ending
    requeue: Requeue | None = None


@dataclass(eq=False, slots=True)
class Tenant:
    token: int
    workload: int  # jobs of one submission are taken to behave alike
    resources: Resources
    needs: Needs
    guest: bool = False
    pinning: Pinning | None = None

    phase: Phase = Phase.QUEUED
    since: float = 0  # when the phase began
    cause: Cause | None = None
    own_cpus: tuple[int, ...] = ()  # reserved for it
    cpus: tuple[int, ...] = ()  # where it may run; empty: wherever the pilot may
    gpus: tuple[str, ...] = ()
    idle_priority: bool = False
    paused: bool = False
    suspended: bool = False  # by central, so it holds no cores
    wants_resume: bool = False

    sampled_at: float = 0
    cpu_seconds: float = 0
    use: float = 0  # cores that it gets, smoothed
    load: float = 0  # cores that it wants, smoothed
    waited: float = 0  # for a CPU or while paused, which its TTL does not count
    starved_for: float = 0
    detached: bool = False
    memory: int = 0
    memory_growth: float = 0  # bytes a second
    peak_memory: int = 0
    disk: int = 0
    disk_growth: float = 0
    disk_sampled_at: float = 0
    peak_disk: int = 0

    @property
    def active(self) -> bool:
        return self.phase is Phase.RUNNING and self.cause is None

    def ran_for(self, now: float) -> float:
        return now - self.since - self.waited

    def absorb(self, sample: Sample, now: float) -> None:
        elapsed = now - self.sampled_at
        if elapsed <= 0:
            return
        cores = self.resources.cores
        use = max(0.0, sample.cpu_seconds - self.cpu_seconds) / elapsed
        weight = 1 if self.sampled_at == self.since else 1 - exp(-elapsed / _SMOOTHING_SECONDS)
        wanted = min(cores, sample.runnable)
        self.use += weight * (use - self.use)
        self.load += 0 if self.paused else weight * (wanted - self.load)
        if self.paused:
            self.waited += elapsed
        elif self.idle_priority and wanted:
            self.waited += elapsed * max(0.0, 1 - use / wanted)
        starved = self.paused or (wanted > 0 and use < _STARVED_SHARE)
        self.starved_for = self.starved_for + elapsed if starved else 0
        self.cpu_seconds = max(self.cpu_seconds, sample.cpu_seconds)
        self.memory_growth = max(0.0, (sample.memory - self.memory) / elapsed)
        self.memory, self.peak_memory = sample.memory, max(self.peak_memory, sample.memory)
        if sample.disk is not None:
            self.disk_growth = max(0.0, (sample.disk - self.disk) / (now - self.disk_sampled_at))
            self.disk, self.peak_disk = sample.disk, max(self.peak_disk, sample.disk)
            self.disk_sampled_at = now
        self.detached |= sample.detached
        self.sampled_at = now


class Start(NamedTuple):
    tenant: Tenant


class Stop(NamedTuple):
    tenant: Tenant
    grace: float


class Adjust(NamedTuple):
    """Its CPUs, its priority or whether it is paused has changed."""

    tenant: Tenant
    event: str = ""  # for the job's history
    detail: str = ""


class GiveBack(NamedTuple):
    tenant: Tenant
    why: str


Instruction = Start | Stop | Adjust | GiveBack
