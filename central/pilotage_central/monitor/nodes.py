"""What pilots tell of their nodes and of their running jobs. It is kept only in memory."""

from array import array
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_common.messages import CpuPlace, NodeNews, PilotMessage, Progress, Seat

_CURVE_POINTS = 40
_KEPT_PREEMPTIONS = 10


class Preemption(NamedTuple):
    time: float
    job: str
    submission: SubmissionRecord
    message: str


@dataclass(slots=True)
class Node:
    pilot: Pilot
    cores_used: float = 0
    memory_used: int = 0
    cpus: tuple[CpuPlace, ...] = ()
    seats: tuple[Seat, ...] = ()
    preemptions: deque[Preemption] | None = None

    @property
    def score(self) -> float:
        """For each core: the operator's figure for its CPU model, or else the site's own."""
        return self.pilot.cpu.score or self.pilot.record.info.speed

    def note(self, preemption: Preemption) -> None:
        self.preemptions = self.preemptions or deque(maxlen=_KEPT_PREEMPTIONS)
        self.preemptions.appendleft(preemption)


class Curve:
    """One attempt's wall time, CPU time and memory, at ever wider steps as it gets older."""

    __slots__ = ("_gap", "_values", "expected_seconds")

    def __init__(self, expected_seconds: float) -> None:
        self.expected_seconds = expected_seconds  # as estimated when it began
        self._values = array("f")
        self._gap = 0.0

    def add(self, wall: float, cpu: float, memory: int) -> None:
        values = self._values
        if len(values) >= 6 and values[-3] - values[-6] < self._gap:
            del values[-3:]
        values.extend((wall, cpu, memory))
        if len(values) > 3 * _CURVE_POINTS:
            self._values = array("f", (value for point in self.points()[::2] for value in point))
            self._gap = 2 * wall / _CURVE_POINTS

    def points(self) -> list[tuple[float, float, float]]:
        values = self._values
        return list(zip(values[0::3], values[1::3], values[2::3], strict=True))


class Nodes:
    def __init__(self) -> None:
        self.by_id: dict[str, Node] = {}
        self.curves: dict[int, Curve] = {}  # by token

    def of(self, pilot: Pilot) -> Node:
        node = self.by_id.get(pilot.record.id)
        if node is None:
            node = self.by_id[pilot.record.id] = Node(pilot)
        node.pilot = pilot  # a new one with each connection
        return node

    def hear(self, pilot: Pilot, frame: Iterable[PilotMessage]) -> None:
        for message in frame:
            if type(message) is Progress:
                self._progress(pilot, message)
            elif type(message) is NodeNews:
                node = self.of(pilot)
                node.cores_used, node.memory_used = message.cores_used, message.memory_used
                node.cpus = message.cpus or node.cpus
                node.seats = node.seats if message.seats is None else message.seats

    def _progress(self, pilot: Pilot, news: Progress) -> None:
        if placement := pilot.jobs.get(news.token):
            if (curve := self.curves.get(news.token)) is None:
                curve = Curve(placement.job_class.workload.typical(pilot.cpu))
                self.curves[news.token] = curve
            curve.add(news.usage.wall_seconds, news.usage.cpu_seconds, news.memory)
