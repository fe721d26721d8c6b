"""Keeps one queue's pilots in step with demand, one round at a time.

Central's list and the batch system's are compared in each round, so a restart loses nothing.
Unknown is not gone: nothing is submitted while a pilot's fate is unclear. Any batch job that is not
known to have ended counts against the caps, and so does any pilot that central still hears. A pilot
is cancelled only once central has voided its unused secret, so cancelling never stops a job.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from math import inf

import msgspec

from pilotage_central.factory.adapters import BatchError, BatchJob, BatchState
from pilotage_central.factory.habits import Habits
from pilotage_central.factory.sender import Sender
from pilotage_common.errors import InvalidError, NotFoundError
from pilotage_common.secret_files import write_secret
from pilotage_common.supply import SECRET_SECONDS, Phase, QueueReport, SuppliedPilot
from pilotage_common.units import DAY, format_duration

log = logging.getLogger(__name__)


@dataclass
class _Count:
    running: int = 0
    stuck: int = 0  # unstarted, and not expected to bring cores
    coming: list[tuple[SuppliedPilot, BatchJob]] = field(default_factory=list)
    unclear: bool = False

    @property
    def unstarted(self) -> int:
        return self.stuck + len(self.coming)


class Keeper:
    def __init__(self, sender: Sender, interval: float, clock: Callable[[], float]) -> None:
        self._sender, self._interval, self._clock = sender, interval, clock
        self._queue, self._central = sender.queue, sender.central
        self._shape = sender.queue.shape()
        self._path = sender.folder / "habits.json"
        self._saved = self._path.read_bytes() if self._path.exists() else b"{}"
        try:
            self.habits = msgspec.json.decode(self._saved, type=Habits)
        except msgspec.DecodeError as error:
            raise InvalidError(f"{self._path}: {error}. Deleting it is safe") from None
        self._since: dict[str, tuple[BatchState, float]] = {}  # each pilot's state, and from when
        self._cancelled: set[str] = set()
        self._timed: set[str] = set()
        self._demand_since: float | None = None
        self._surplus_since: float | None = None
        self._problem = ""
        self._running = 0  # when last known

    def round(self, stopping: Callable[[], bool] = bool) -> None:
        try:
            jobs = self._sender.jobs()
        except BatchError as error:
            problem = self._note(f"its status is unknown, so nothing is submitted: {error}")
            blind = QueueReport(
                self._shape, self._running, problem=problem, interval=self._interval
            )
            self._central.demand(self._sender.name, blind)
            return
        count = self._review(jobs)
        self._running = count.running
        demand = self._central.demand(self._sender.name, self._report(count))
        self._demand_since = (self._demand_since or self._clock()) if demand.useful else None
        self._trim(count, demand.useful)
        for _ in range(demand.submit):
            if stopping() or not self._submit():
                break
        self._save()

    def _review(self, jobs: dict[str, BatchJob]) -> _Count:
        count = _Count()
        pilots = {p.id: p for p in self._central.pilots(self._sender.name) if not p.trial}
        self._since = {id: since for id, since in self._since.items() if id in pilots}
        self._cancelled &= pilots.keys()
        self._timed &= pilots.keys()
        for pilot in pilots.values():
            self._learn(pilot)
            self._judge(pilot, jobs.get(pilot.id), count)
        for id, job in jobs.items():
            if id not in pilots and job.state is not BatchState.ENDED:
                count.running += 1
                if job.state is not BatchState.RUNNING:  # central would turn it away
                    self._cancel(id, job)
        return count

    def _learn(self, pilot: SuppliedPilot) -> None:
        if pilot.waited is None:
            return
        if pilot.id not in self._timed:
            self._timed.add(pilot.id)
            self.habits.observe_wait(pilot.waited, self._clock())
        if pilot.worked:
            self.habits.succeed(self._started_at(pilot))

    def _started_at(self, pilot: SuppliedPilot) -> float:
        return self._clock() - pilot.age + (pilot.waited or 0)

    def _judge(self, pilot: SuppliedPilot, job: BatchJob | None, count: _Count) -> None:
        state, now = job.state if job else BatchState.ENDED, self._clock()
        earlier, since = self._since.get(pilot.id, (None, now))
        since = since if state is earlier else now
        self._since[pilot.id] = state, since
        if pilot.phase is Phase.SERVING:
            count.running += 1
        elif job is None or state is BatchState.ENDED:
            # One listing may be wrong, and a job's output may come after its end.
            if earlier is state or pilot.left_because:
                self._conclude(pilot, job)
            else:
                count.running += 1
                count.unclear |= pilot.phase is not Phase.LEFT and pilot.id not in self._cancelled
        elif pilot.phase is Phase.LEFT:
            count.running += 1
            if state is BatchState.HELD:  # as HTCondor does to one that passes its limits
                self._cancel(pilot.id, job)
        elif pilot.id in self._cancelled:
            count.stuck += 1
            self._cancel(pilot.id, job)
        elif state is not BatchState.QUEUED and now - since >= self._queue.start_timeout:
            count.stuck += 1
            if self._withdraw(pilot, job):
                waited = format_duration(now - since)
                self._fail(f"pilot {pilot.id} was {state} for {waited} ({job.detail}) in silence")
        elif state is BatchState.HELD:
            count.stuck += 1
        elif pilot.age > SECRET_SECONDS - DAY:
            count.stuck += 1
            self._withdraw(pilot, job)
        else:
            count.coming.append((pilot, job))

    def _conclude(self, pilot: SuppliedPilot, job: BatchJob | None) -> None:
        """Wall-time ends, evictions and idleness are not failures."""
        output = self._sender.output(pilot.id, job)
        always_wanted = (self._demand_since or inf) < self._started_at(pilot)
        if pilot.phase is not Phase.LEFT and pilot.id not in self._cancelled:
            last_line = output.decode(errors="replace").strip().rpartition("\n")[2][:500]
            cause = last_line or (job and job.detail) or "it left no output"
            self._fail(f"pilot {pilot.id} ended without connecting: {cause}")
        elif pilot.phase is Phase.LEFT and not pilot.worked and always_wanted:
            cause = pilot.left_because or "it vanished"
            self._fail(f"pilot {pilot.id} took none of the jobs that it was sent for: {cause}")
        log.info("queue=%s pilot=%s ended %s", self._sender.name, pilot.id, pilot.left_because)
        self._sender.finish(pilot.id, b"" if pilot.left_because else output)

    def _report(self, count: _Count) -> QueueReport:
        habits, queue, now = self.habits, self._queue, self._clock()
        room = habits.room(queue, count.running + count.unstarted, count.unstarted, now)
        problem = habits.last_error
        try:
            self._sender.check_bundle()
        except NotFoundError as error:
            room, problem = 0, str(error)
        problem = self._note(problem)
        if pause := habits.pause_left(queue, now):
            problem = f"paused for {format_duration(pause)}: {problem}"
        return QueueReport(
            shape=self._shape,
            running=count.running,
            queued=len(count.coming),
            room=0 if count.unclear else room,
            start_delay=max([habits.start_delay(now), *(pilot.age for pilot, _ in count.coming)]),
            problem=problem,
            interval=self._interval,
        )

    def _trim(self, count: _Count, useful: int) -> None:
        """The newest go, since the oldest are nearest to starting."""
        surplus, now = len(count.coming) - useful, self._clock()
        self._surplus_since = (self._surplus_since or now) if surplus > 0 else None
        if self._surplus_since is None or now - self._surplus_since < self._queue.surplus_after:
            return
        queued = (each for each in count.coming if each[1].state is BatchState.QUEUED)
        for pilot, job in sorted(queued, key=lambda each: each[0].age)[:surplus]:
            if self._withdraw(pilot, job) and pilot.age > self.habits.start_delay(now):
                self.habits.observe_wait(pilot.age, now)  # it would have waited at least this long

    def _withdraw(self, pilot: SuppliedPilot, job: BatchJob) -> bool:
        if withdrawn := self._central.withdraw(pilot.id):
            log.info("queue=%s pilot=%s cancelled", self._sender.name, pilot.id)
            self._cancelled.add(pilot.id)
            self._cancel(pilot.id, job)
        return withdrawn

    def _cancel(self, id: str, job: BatchJob) -> None:
        try:
            self._sender.adapter.cancel(job)
        except BatchError as error:
            log.warning("queue=%s pilot=%s is not yet cancelled: %s", self._sender.name, id, error)

    def _submit(self) -> bool:
        self.habits.submitted_at.append(self._clock())
        self._save()
        try:
            log.info("queue=%s pilot=%s submitted", self._sender.name, self._sender.send())
        except (BatchError, OSError) as error:
            self._fail(f"cannot submit: {error}")
            return False
        return True

    def _fail(self, error: str) -> None:
        self.habits.fail(self._queue, self._note(error), self._clock())

    def _note(self, problem: str) -> str:
        """Logs it when it changes."""
        problem = problem[:1500]
        if problem != self._problem:
            level = logging.WARNING if problem else logging.INFO
            log.log(level, "queue=%s %s", self._sender.name, problem or "works again")
            self._problem = problem
        return problem

    def _save(self) -> None:
        if (text := msgspec.json.encode(self.habits)) != self._saved:
            write_secret(self._path, text)
            self._saved = text
