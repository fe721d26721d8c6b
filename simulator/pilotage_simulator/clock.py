"""Virtual time."""

from collections.abc import Callable
from heapq import heappop, heappush
from itertools import count
from math import inf
from typing import Any


class Clock:
    def __init__(self) -> None:
        self.now = 0.0
        self._events: list[tuple[float, int, Callable[..., None], tuple[Any, ...]]] = []
        self._serial = count()

    def at(self, time: float, action: Callable[..., None], *arguments: object) -> None:
        heappush(self._events, (time, next(self._serial), action, arguments))

    @property
    def next_time(self) -> float:
        return self._events[0][0] if self._events else inf

    def run_until(self, time: float) -> None:
        while self._events and self._events[0][0] <= time:
            self.now, _, action, arguments = heappop(self._events)
            action(*arguments)
        self.now = time
