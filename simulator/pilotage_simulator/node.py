"""A pilot whose planner is real, and whose jobs are only events on the clock.

Jobs keep their cores busy and use the memory that they were given, so there are no guests.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from math import inf
from typing import Protocol

from pilotage_common import messages
from pilotage_common.messages import CentralMessage, PilotInfo, PilotMessage, Requeue
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.states import Fault, Reason
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.policy import Abilities, Policy
from pilotage_pilot.planner.tenants import Adjust, Cause, GiveBack, NodeSample, Start, Tenant
from pilotage_simulator.clock import Clock

_OUT_OF_TIME = Cause(Ending(Reason.EVICTED, Fault.SITE, "Out of time."), Requeue.MORE_TIME)
_PLANNER_POLICY, _ABILITIES = Policy(), Abilities(owns_cpus=False)
_QUEUE_LOOK_SECONDS = 1.5


@dataclass(slots=True)
class Task:
    """One attempt."""

    tenant: Tenant
    index: int
    site: str
    work: float = 0  # seconds on the median CPU
    ran: float = 0  # seconds, up to `since`
    since: float | None = None  # None: it is not running
    ends_at: float = inf

    @property
    def submission(self) -> int:
        return self.tenant.workload


class World(Protocol):
    clock: Clock

    def wake(self, node: "Node") -> None:
        """The node has something to say."""

    def started(self, task: Task) -> None:
        """Also sets its `work`."""

    def occupy(self, task: Task, cores: int) -> None:
        """It takes cores or, if negative, frees them."""

    def ended(self, task: Task, reason: Reason | None) -> None: ...


class Node:
    def __init__(
        self, world: World, id: str, info: PilotInfo, speed: float, ends_at: float | None
    ) -> None:
        """`speed` is relative to the median CPU, and central is never told it."""
        self.id, self.info = id, info
        self.left = False
        self._world, self._clock, self._speed = world, world.clock, speed
        self._planner = Planner(info.capacity, (), (), _PLANNER_POLICY, _ABILITIES, ends_at)
        self._tasks: dict[int, Task] = {}
        self._to_say: list[PilotMessage] = []
        self._assigns_seen = 0

    def frame(self) -> list[PilotMessage]:
        frame, self._to_say = self._to_say, []
        offer = self._planner.offer(self._assigns_seen, self._clock.now)
        return [*frame, messages.Goodbye() if self.left else offer]

    def hear(self, frame: Iterable[CentralMessage]) -> None:
        planner, now = self._planner, self._clock.now
        for message in frame:
            if isinstance(message, messages.Assign):
                self._accept(message)
            elif isinstance(message, messages.Reserve):
                planner.reserve(bool(message.cores or message.memory), now)
            elif isinstance(message, messages.Recall):
                planner.give_back(message.token, "recalled")
            elif isinstance(message, messages.Suspend | messages.Resume) and (
                tenant := planner.tenants.get(message.token)
            ):
                suspend = isinstance(message, messages.Suspend)
                (planner.suspend if suspend else planner.resume)(tenant, now)
        self._carry_out()

    def leave(self) -> None:
        self._planner.vacate(_OUT_OF_TIME, 0)
        self._carry_out()
        self.left = True
        self._world.wake(self)

    def running(self) -> Iterable[Task]:
        return (task for task in self._tasks.values() if task.work)

    def _accept(self, assign: messages.Assign) -> None:
        self._assigns_seen += 1
        tenants = []
        for grant in assign.grants:
            tenants.append(
                Tenant(grant.token, assign.submission, grant.resources, assign.spec.needs)
            )
            self._tasks[grant.token] = Task(tenants[-1], grant.index, self.info.site)
        self._planner.assign(tenants, self._clock.now)
        if self._planner.queue:
            self._clock.at(self._clock.now + _QUEUE_LOOK_SECONDS, self._look)
        self._world.wake(self)

    def _carry_out(self) -> None:
        while instructions := self._planner.take_instructions():
            self._world.wake(self)
            for instruction in instructions:
                tenant = instruction.tenant
                task = self._tasks[tenant.token]
                if isinstance(instruction, Start):
                    self._planner.launched(tenant, self._clock.now)
                    self._to_say.append(messages.Started(tenant.token))
                    self._world.started(task)
                    self._run(task)
                elif isinstance(instruction, GiveBack):
                    del self._tasks[tenant.token]
                    self._to_say.append(messages.Returned(tenant.token, instruction.why))
                elif isinstance(instruction, Adjust):
                    (self._pause if instruction.event == "suspended" else self._run)(task)
                else:
                    self._end(task)

    def _run(self, task: Task) -> None:
        now, tenant = self._clock.now, task.tenant
        tenant.waited = now - tenant.since - task.ran  # a real pilot's samples keep this
        task.since, task.ends_at = now, now + task.work / self._speed - task.ran
        self._world.occupy(task, tenant.resources.cores)
        self._clock.at(task.ends_at, self._exit, task)
        if (ttl := tenant.needs.ttl) and now + ttl - task.ran < task.ends_at:
            self._clock.at(now + ttl - task.ran + 1e-3, self._look)

    def _pause(self, task: Task) -> None:
        if task.since is not None:
            task.ran += self._clock.now - task.since
            task.since, task.ends_at, task.tenant.waited = None, inf, inf
            self._world.occupy(task, -task.tenant.resources.cores)

    def _exit(self, task: Task) -> None:
        if task.ends_at == self._clock.now:
            self._end(task)
            self._world.wake(self)
            self._carry_out()

    def _end(self, task: Task) -> None:
        tenant, now = task.tenant, self._clock.now
        self._pause(task)
        del self._tasks[tenant.token]
        self._planner.exited(tenant, now)
        self._planner.release(tenant, now)
        ending, requeue = tenant.cause or Cause(Ending())
        usage = Usage(task.ran, task.ran * tenant.resources.cores)
        self._to_say.append(messages.Finished(tenant.token, Result(ending, usage), requeue))
        self._world.ended(task, ending.reason)

    def _look(self) -> None:
        if not self.left:
            memory, disk = self.info.capacity.memory, self.info.capacity.disk
            self._planner.observe({}, NodeSample(memory, memory, disk), self._clock.now)
            self._carry_out()
