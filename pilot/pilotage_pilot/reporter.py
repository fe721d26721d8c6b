"""What the pilot has yet to tell central, and when it does."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence

from pilotage_common.messages import Finished, Goodbye, Noted, Offer, PilotMessage, Started, Tier
from pilotage_pilot.jobs import Job
from pilotage_pilot.node_news import INTERVAL, NodeReporter
from pilotage_pilot.planner.core import PROMOTED, Planner
from pilotage_pilot.planner.topology import Cpu

log = logging.getLogger(__name__)

_LINGER = 0.05  # gathers news into one frame, while nothing waits on it


class Reporter:
    def __init__(self, planner: Planner, cpus: Sequence[Cpu]) -> None:
        self.results: dict[int, Finished] = {}  # kept until central has them
        self.assigns_seen = 0
        self.heartbeat = 15.0
        self._planner = planner
        self._node = NodeReporter(planner, cpus)
        self._news: list[PilotMessage] = []
        self._starts: dict[int, Job] = {}
        self._lines: list[str] = []
        self._last_offer: tuple[object, ...] = ()
        self._due = asyncio.Event()
        self._timer: asyncio.TimerHandle | None = None
        self._lingering = self._leaving = False

    def reconnect(self, running: list[Job]) -> None:
        """The greeting settles whatever else was on its way."""
        self.assigns_seen, self._last_offer = 0, ()
        notes = [each for each in self._news if isinstance(each, Noted)]
        promoted = (job for job in running if job.grant.tier is Tier.GUEST and not job.tenant.guest)
        notes += (
            Noted(job.tenant.token, *PROMOTED) for job in promoted
        )  # central may have lost it
        self._news = [*notes, *self.results.values()]
        self._node.reconnect()
        self._starts = {job.tenant.token: job for job in running}
        self._due.set()

    def started(self, job: Job) -> None:
        self._starts[job.tenant.token] = job
        self.soon()

    def finished(self, job: Job, report: Finished) -> None:
        self._starts.pop(report.token, None)
        self._node.finished_cpu_seconds += report.result.usage.cpu_seconds
        self._lines.append(f"{job} ended={report.result.ending.reason or 'success'}")
        if not job.dropped:
            self.results[report.token] = report
            self._news.append(report)

    def tell(self, message: PilotMessage) -> None:
        self._news.append(message)
        self.soon()

    def hurry(self) -> None:
        if self._planner.is_stocked(time.monotonic()):
            self.soon()
        else:
            self._due.set()

    def soon(self) -> None:
        if not self._lingering:
            self._lingering = True
            self._set_timer(_LINGER)

    def check_offer(self) -> None:
        if _gist(self._planner.offer(self.assigns_seen, time.monotonic())) != self._last_offer:
            self._due.set()

    def leave(self) -> None:
        self._leaving = True
        self._due.set()

    def write_log(self, pilot: str) -> None:
        if self._lines:
            log.info("\n".join(f"pilot={pilot} {line}" for line in self._lines))
            self._lines.clear()

    async def next_frame(self) -> list[PilotMessage]:
        """An empty frame ends the conversation."""
        if self._leaving and self._last_offer == (Goodbye,):
            return []
        await self._due.wait()
        self._due.clear()
        self._lingering = False
        now = time.monotonic()
        self._node.has_moved |= bool(self._starts)
        if news := self._node.news(now):
            self._news.append(news)
        quiet = self.heartbeat * random.uniform(0.7, 1)
        self._set_timer(min(quiet, INTERVAL) if self._node.has_moved else quiet)
        offer = self._planner.offer(self.assigns_seen, now)
        starts = [Started(token, now - job.tenant.since) for token, job in self._starts.items()]
        frame: list[PilotMessage] = [*starts, *self._news, Goodbye() if self._leaving else offer]
        self._starts, self._news = {}, []
        self._last_offer = (Goodbye,) if self._leaving else _gist(offer)
        return frame

    def _set_timer(self, seconds: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = asyncio.get_running_loop().call_later(seconds, self._due.set)


def _gist(offer: Offer) -> tuple[object, ...]:
    """Leaves out what drifts all the time, which a heartbeat will bring up to date."""
    free = offer.free
    return offer.seen, free.cores, free.memory, free.disk >> 28, offer.ahead > 0, offer.guests.cores
