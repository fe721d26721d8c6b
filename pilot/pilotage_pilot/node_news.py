"""What the dashboard shows of this node. It rides on frames that go to central anyway."""

from collections.abc import Sequence
from math import inf

from pilotage_common.messages import CpuPlace, NodeNews, Seat
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.topology import Cpu

INTERVAL = 3.0  # the least between two
_TIMER_ERROR = 0.01


class NodeReporter:
    def __init__(self, planner: Planner, cpus: Sequence[Cpu]) -> None:
        self.finished_cpu_seconds = 0.0
        self.has_moved = False  # a job has started that the last news did not place
        self._planner = planner
        self._cpus = tuple(CpuPlace(cpu.id, cpu.core, cpu.l3, cpu.socket) for cpu in cpus)
        self._sent_at, self._cpu_seconds = -inf, 0.0
        self._last: NodeNews | None = None

    def reconnect(self) -> None:
        self._last = None

    def news(self, now: float) -> NodeNews | None:
        """None if it is too soon, or nothing has changed. Leaves out what central has already."""
        if now - self._sent_at < INTERVAL - _TIMER_ERROR:
            return None
        self.has_moved = False
        tenants, last = self._planner.tenants.values(), self._last
        cpu_seconds = self.finished_cpu_seconds + sum(each.cpu_seconds for each in tenants)
        used = max(0.0, cpu_seconds - self._cpu_seconds) / (now - self._sent_at)
        used = round(min(used, self._planner.capacity.cores), 2)
        memory = sum(each.memory for each in tenants)
        seats = tuple(Seat(each.token, each.cpus) for each in tenants)
        self._sent_at, self._cpu_seconds = now, cpu_seconds
        self._last = NodeNews(used, memory, seats, self._cpus)
        if last is None or last == self._last:
            return None if last else self._last
        return NodeNews(used, memory, None if seats == last.seats else seats)
