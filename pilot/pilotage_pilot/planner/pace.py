"""How many jobs to fetch ahead: enough to hide the trip to central, while jobs are short."""

from pilotage_common.messages import MAX_AHEAD
from pilotage_common.resources import Resources

_SHORT_SECONDS = 0.5
_HORIZON_SECONDS = 0.25  # of work to have on the node
_RAMP = 8  # jobs fetched ahead for each short job seen


class Pace:
    def __init__(self, cores: int) -> None:
        self.size = Resources()  # of the last short job
        self._cores = cores
        self._streak = 0
        self._mean = 0.0
        self._last_end = 0.0

    def job_ended(self, resources: Resources, seconds: float, now: float) -> None:
        if seconds > _SHORT_SECONDS:
            self._streak = 0
            return
        self._streak += 1
        self._mean += (seconds - self._mean) / min(self._streak, 32)
        self.size, self._last_end = resources, now

    def depth(self, now: float) -> int:
        if not self._streak or now - self._last_end > _SHORT_SECONDS:
            return 0
        side_by_side = self._cores / self.size.cores
        wanted = side_by_side * _HORIZON_SECONDS / max(self._mean, 1e-4)
        return min(MAX_AHEAD, _RAMP * self._streak, round(wanted))
