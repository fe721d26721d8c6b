"""Keeps work from pilots that are drained, or that look like black holes.

A pilot on which jobs fail quickly, one after another, is quarantined, and those jobs run again
elsewhere at no cost. That is also the test: if they fail there too, the quarantine is lifted.
"""

from collections import deque
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from pilotage_central.scheduler.dispatch import Dispatch
from pilotage_central.scheduler.fit import Misfit, fit
from pilotage_central.scheduler.learning import Workload
from pilotage_central.scheduler.pilots import Pilot, Placement
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.records import Fence
from pilotage_central.scheduler.work import Job
from pilotage_central.scheduler.workflow import Workflow
from pilotage_common import messages
from pilotage_common.control import Extent
from pilotage_common.states import Fault, Reason, State

_SYMPTOMS = frozenset(Reason) - {
    *(Reason.TTL, Reason.MEMORY, Reason.DISK, Reason.EVICTED, Reason.KILLED)
}
_EVERYWHERE = 3  # pilots on which a workload fails before none is blamed
_REMEMBERED = 1000  # failures in a row


class _Failure(NamedTuple):
    job: Job
    workload: Workload
    generation: int  # of its submission


@dataclass(eq=False, slots=True)
class _Case:
    fence: Fence
    workloads: set[Workload] = field(default_factory=set)
    retried: set[Job] = field(default_factory=set)  # and not yet failed elsewhere


class Health:
    def __init__(
        self,
        policy: Policy,
        pilots: Collection[Pilot],
        workflow: Workflow,
        dispatch: Dispatch,
        reopen: Callable[[Pilot], None],
    ) -> None:
        self.policy = policy
        self.fences: dict[str, Fence] = {}
        self._pilots, self._workflow, self._dispatch = pilots, workflow, dispatch
        self._reopen = reopen
        self._streaks: dict[str, deque[_Failure]] = {}  # by pilot
        self._proven: set[str] = set()  # pilots on which a job has succeeded
        self._cases: dict[str, _Case] = {}  # by fence

    def remember(self, fences: Iterable[Fence]) -> None:
        self.fences = {fence.key: fence for fence in fences}

    def fence_of(self, pilot: Pilot) -> Fence | None:
        """A drain comes before a quarantine."""
        names = {Extent.PILOT: pilot.record.id, Extent.HOST: pilot.host, Extent.SITE: pilot.site}
        keys = (
            Fence(extent, name, "", site).key
            for site in ("", pilot.site)
            for extent, name in names.items()
        )
        return next(filter(None, map(self.fences.get, keys)), None) if self.fences else None

    def put_up(self, fence: Fence) -> list[Pilot]:
        """Returns the pilots that it stops."""
        self.fences[fence.key] = self._workflow.changes.facts[fence.key] = fence
        self._apply()
        return [pilot for pilot in self._pilots if pilot.fence is fence]

    def lift(self, fences: Iterable[Fence]) -> None:
        for fence in (lifted := list(fences)):
            del self.fences[fence.key]
            self._cases.pop(fence.key, None)
            self._workflow.changes.facts[fence.key] = None
        if lifted:
            self._apply()

    def forget(self, pilot: Pilot) -> None:
        id = pilot.record.id
        self._streaks.pop(id, None)
        self._proven.discard(id)
        self.lift(f for f in self.fences.values() if f.extent is Extent.PILOT and f.name == id)

    def review(self, now: float) -> None:
        """Lifts quarantines that have ended, or whose jobs will not be there to test them."""
        self.lift(f for f in self.fences.values() if f.until is not None and f.until <= now)
        self.lift(
            case.fence
            for case in self._cases.values()
            if all(job.record.state is State.KILLED for job in case.retried)
        )

    def succeeded(self, pilot: Pilot, workload: Workload) -> None:
        self._proven.add(pilot.record.id)
        if self._streaks:
            self._streaks.pop(pilot.record.id, None)
        if workload.failing_on:
            workload.failing_on.clear()
            workload.fails_everywhere = False

    def excuses(
        self, pilot: Pilot, placement: Placement, report: messages.Finished, now: float
    ) -> bool:
        """Takes note of a failure. Returns whether the job is to run again at no cost."""
        job, workload, result = placement.job, placement.job_class.workload, report.result
        if not self.policy.quarantine_after or report.requeue or job.record.killed_by:
            return False
        if result.usage.wall_seconds >= self.policy.quick_failure:
            self._streaks.pop(pilot.record.id, None)
            return False
        if result.ending.reason not in _SYMPTOMS:
            return False
        if len(workload.failing_on) < _EVERYWHERE:
            workload.failing_on.add(pilot.record.id)
        self._hear_second_opinion(pilot, job, workload)
        if workload.fails_everywhere:
            return False
        if not self._case_of(pilot):
            streak = self._streaks.setdefault(pilot.record.id, deque(maxlen=_REMEMBERED))
            if result.ending.fault is Fault.JOB and streak and streak[-1].job is job:
                return False  # its own retries are one failure
            streak.append(_Failure(job, workload, job.submission.generation))
            enough = len(streak) % self.policy.quarantine_after == 0
            if enough and not pilot.fence and self._has_witness(pilot, placement.job_class, now):
                self._quarantine(pilot, result.ending.message, now)
        if case := self._case_of(pilot):
            case.workloads.add(workload)
            case.retried.add(job)
        return case is not None

    def _case_of(self, pilot: Pilot) -> _Case | None:
        fence = pilot.fence
        if fence is None or fence.until is None:
            return None
        return self._cases.setdefault(fence.key, _Case(fence))

    def _hear_second_opinion(self, witness: Pilot, job: Job, workload: Workload) -> None:
        workload.fails_everywhere |= len(workload.failing_on) >= _EVERYWHERE
        dismissed = []
        for case in self._cases.values():
            retried = job in case.retried and witness.fence is not case.fence
            if retried:
                case.retried.remove(job)
                workload.fails_everywhere |= not case.retried
            blameless = all(each.fails_everywhere for each in case.workloads)
            if (retried and witness.record.id in self._proven) or (case.workloads and blameless):
                dismissed.append(case.fence)
        self.lift(dismissed)

    def _has_witness(self, suspect: Pilot, job_class: JobClass, now: float) -> bool:
        return any(
            pilot.connected
            and pilot.record.id not in job_class.workload.failing_on
            and not isinstance(fit(job_class, pilot, pilot.record.info.capacity, now), Misfit)
            for pilot in self._pilots
            if pilot is not suspect
        )

    def _quarantine(self, suspect: Pilot, last_message: str, now: float) -> None:
        streak = self._streaks.pop(suspect.record.id)
        # Where other pilots share its host, each is judged by its own jobs.
        neighbours = (p for p in self._pilots if (p.site, p.host) == (suspect.site, suspect.host))
        alone = suspect.host and all(pilot is suspect for pilot in neighbours)
        extent, name = (Extent.HOST, suspect.host) if alone else (Extent.PILOT, suspect.record.id)
        reason = f"{len(streak)} jobs in a row failed quickly; the last: {last_message[:300]}"
        fence = Fence(extent, name, reason, suspect.site, now + self.policy.quarantine)
        case = self._cases[fence.key] = _Case(fence, {each.workload for each in streak})
        self.put_up(fence)
        for job, _, generation in streak:
            if generation == job.submission.generation and self._workflow.revive(job, now):
                case.retried.add(job)

    def _apply(self) -> None:
        for pilot in self._pilots:
            fence = self.fence_of(pilot)
            if fence is not pilot.fence:
                pilot.fence = fence
                self._reopen(pilot)
                if fence:
                    self._dispatch.recall_ahead(pilot)
                if fence and fence.until is None:
                    self._dispatch.send(pilot.record.id, messages.Drain())
