"""What a factory has learned of one queue, and how many pilots that allows. No I/O here."""

from typing import Annotated

from msgspec import Meta, Struct

from pilotage_central.factory.config import Queue
from pilotage_common.units import HOUR, MINUTE

_WEIGHT = 0.3  # of the latest wait
_HALF_LIFE = 6 * HOUR  # so that a queue that was slow, and so got no pilots, is tried again
_PROBE_AFTER = 3  # failures in a row, after which pilots go one at a time


class Habits(Struct):
    """Stored between runs. Times are seconds since the epoch."""

    format: Annotated[int, Meta(le=1)] = 1
    wait: float | None = None
    waited_at: float = 0
    submitted_at: list[float] = []  # within the last minute
    failures: int = 0
    failed_at: float = 0
    last_error: str = ""

    def start_delay(self, now: float) -> float:
        return float((self.wait or 0) * 0.5 ** (max(0, now - self.waited_at) / _HALF_LIFE))

    def observe_wait(self, seconds: float, now: float) -> None:
        earlier = seconds if self.wait is None else self.start_delay(now)
        self.wait, self.waited_at = max(0, earlier + _WEIGHT * (seconds - earlier)), now

    def fail(self, queue: Queue, error: str, now: float) -> None:
        """Pilots that fail together are one failure."""
        self.last_error = error
        if not self.pause_left(queue, now):
            self.failures, self.failed_at = self.failures + 1, now

    def succeed(self, started_at: float) -> None:
        if started_at > self.failed_at:
            self.failures, self.last_error = 0, ""

    def pause_left(self, queue: Queue, now: float) -> float:
        if not self.failures or now < self.failed_at:  # the clock may have been set back
            return 0
        pause = min(queue.max_backoff, queue.backoff * 2.0 ** min(self.failures - 1, 40))
        return max(0, self.failed_at + pause - now)

    def room(self, queue: Queue, pilots: int, unstarted: int, now: float) -> int:
        """How many may be submitted now, beside `pilots`, of which some are `unstarted`."""
        self.submitted_at = [each for each in self.submitted_at if 0 <= now - each < MINUTE]
        if self.pause_left(queue, now):
            return 0
        most_queued = queue.max_queued if self.failures < _PROBE_AFTER else min(1, queue.max_queued)
        by_rate = queue.per_minute - len(self.submitted_at)
        return max(0, min(queue.max_pilots - pilots, most_queued - unstarted, by_rate))
