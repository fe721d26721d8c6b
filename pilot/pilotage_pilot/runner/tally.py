"""The bookkeeping of the process census, in bounded memory. Times are in nanoseconds."""

from collections import defaultdict

MAX_PROGRAMS = 1000
# Both are too long to be the name of a real program.
OTHERS = "(other programs)"
UNKNOWN = "(unknown program)"

_MAX_NAMES_HELD = 10 * MAX_PROGRAMS


class _Process:
    __slots__ = ("born", "last_seen", "name", "threads")

    def __init__(self, pid: int, name: str, born: int) -> None:
        self.name = name
        self.born = self.last_seen = born
        self.threads = {pid}


class _Total:
    __slots__ = ("count", "cpu_time", "lifetime")

    def __init__(self) -> None:
        self.count = self.cpu_time = self.lifetime = 0

    def add(self, count: int, cpu_time: int, lifetime: int) -> None:
        self.count += count
        self.cpu_time += cpu_time
        self.lifetime += lifetime


class Tally:
    """Turns forks, execs and exits, in order, into totals by program. Any may be missing."""

    def __init__(self) -> None:
        self.cpu_time: defaultdict[int, int] = defaultdict(int)  # nanoseconds, by live pid
        self._live: dict[int, _Process] = {}
        self._totals: defaultdict[str, _Total] = defaultdict(_Total)

    def __len__(self) -> int:
        return max(len(self._live), len(self.cpu_time))

    def pids(self) -> set[int]:
        return self._live.keys() | self.cpu_time.keys()

    def forked(self, time: int, pid: int, thread: int, parent: int) -> None:
        if thread != pid:
            self._seen(time, pid).threads.add(thread)
            return
        if pid in self._live:  # the exit of the pid's last holder went unseen
            self.retire(pid)
        name = self._live[parent].name if parent in self._live else UNKNOWN
        self._live[pid] = _Process(pid, name, time)

    def executed(self, time: int, pid: int, name: str) -> None:
        process = self._seen(time, pid)
        process.name = name
        process.threads = {pid}  # the thread that called exec takes over the leader's id

    def exited(self, time: int, pid: int, thread: int) -> None:
        process = self._seen(time, pid)
        process.threads.discard(thread)
        if not process.threads:
            self.retire(pid)

    def retire(self, pid: int) -> None:
        cpu_time = self.cpu_time.pop(pid, 0)
        if process := self._live.pop(pid, None):
            self._totals[process.name].add(1, cpu_time, process.last_seen - process.born)
        elif cpu_time:
            self._totals[UNKNOWN].add(1, cpu_time, 0)
        if len(self._totals) > _MAX_NAMES_HELD:
            # A name that comes back after this starts anew; its earlier runs stay among the others.
            self._keep_costliest(_MAX_NAMES_HELD // 2)

    def programs(self) -> list[dict[str, object]]:
        """Closes the tally, and returns the costliest programs first."""
        for pid in self.pids():
            self.retire(pid)
        self._keep_costliest(MAX_PROGRAMS)
        return [
            {
                "name": name,
                "count": total.count,
                "cpu_seconds": total.cpu_time / 1e9,
                "lifetime_seconds": total.lifetime / 1e9,
            }
            for name, total in self._totals.items()
        ]

    def _seen(self, time: int, pid: int) -> _Process:
        if pid not in self._live:
            self._live[pid] = _Process(pid, UNKNOWN, time)
        process = self._live[pid]
        process.last_seen = time
        return process

    def _keep_costliest(self, number: int) -> None:
        others = self._totals.pop(OTHERS, _Total())
        ranked = sorted(self._totals.items(), key=lambda item: -item[1].cpu_time)
        self._totals = defaultdict(_Total, ranked[:number])
        for _, total in ranked[number:]:
            others.add(total.count, total.cpu_time, total.lifetime)
        if others.count:
            self._totals[OTHERS] = others
