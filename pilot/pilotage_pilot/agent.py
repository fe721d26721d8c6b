"""The shell around the planner: feeds it central's messages, and carries out its instructions."""

import asyncio
import logging
import time

from pilotage_common import messages
from pilotage_common.errors import RefusedError
from pilotage_common.job_tokens import job_token
from pilotage_common.messages import Assign, CentralMessage, Finished, Hello, PilotInfo, Tier
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.states import Fault, Reason
from pilotage_pilot.attempts import Attempts
from pilotage_pilot.jobs import Job
from pilotage_pilot.launching import Launcher
from pilotage_pilot.link import Link
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.tenants import Cause, GiveBack, Phase, Start, Stop, Tenant
from pilotage_pilot.premises import Premises
from pilotage_pilot.reporter import Reporter
from pilotage_pilot.runner.protocol import Signal
from pilotage_pilot.staging import streams
from pilotage_pilot.watch import Watch

log = logging.getLogger(__name__)

_KILLED = Cause(Ending(Reason.KILLED, Fault.JOB, "Killed on request."))
_MAX_PROGRESS_SECONDS = 60


class Agent:
    def __init__(
        self, secret: bytes, info: PilotInfo, premises: Premises, planner: Planner, link: Link
    ) -> None:
        self.id = messages.pilot_id(secret)
        self.planner = planner
        self.jobs: dict[int, Job] = {}  # by token, until their result is made
        self.jobs_run = 0
        self.busy_at = time.monotonic()
        self.leaving_because = ""
        self.reporter = Reporter(planner, premises.slot.cpus)
        self.next_frame = self.reporter.next_frame
        self.watch = Watch(premises, planner, self.jobs.values())
        self._secret, self._info, self._premises = secret, info, premises
        self._owner: str | None = None
        self._tasks: set[asyncio.Task[None]] = set()

        def access(attempt: int) -> dict[str, str]:
            return link.job_environment() | {"PILOTAGE_JOB_TOKEN": job_token(secret, attempt)}

        launcher = Launcher(premises, info.site, self.id, access)
        self._attempts = Attempts(
            premises, planner, launcher, link, self._launched, self._broken, self.reporter.tell
        )

    def hello(self) -> Hello:
        self.planner.reserve(False, time.monotonic())
        self.reporter.reconnect([job for job in self.jobs.values() if job.runner])
        held = (*self.jobs, *self.reporter.results)
        return Hello(messages.PROTOCOL, self._secret, self._info, held, self._owner)

    def hear(self, frame: list[CentralMessage]) -> None:
        now = time.monotonic()
        for message in frame:
            match message:
                case messages.Received(tokens):
                    for token in tokens:
                        self.reporter.results.pop(token, None)
                case Assign():
                    self._accept(message, now)
                case messages.Welcome(heartbeat_seconds):
                    self.reporter.heartbeat = heartbeat_seconds
                    self.reporter.soon()
                case messages.Refusal(text):
                    raise RefusedError(text)
                case messages.Reserve(cores, memory):
                    self.planner.reserve(bool(cores or memory), now)
                case messages.Drain():
                    self.drain("central asked it to drain")
                case messages.Peek():
                    self._peek(message)
                case _:
                    self._obey(message, now)
        self.carry_out()
        self.reporter.check_offer()

    def drain(self, why: str) -> None:
        self.leaving_because = self.leaving_because or why
        self.planner.drain()
        self.carry_out()

    def vacate(self, why: str, cause: Cause, grace: float) -> None:
        self.planner.vacate(cause, grace)
        self.drain(why)
        self.reporter.check_offer()

    def abandon_transfers(self) -> None:
        for job in self.jobs.values():
            if job.transfer:
                job.transfer.cancel()

    def after_look(self) -> None:
        self.carry_out()
        now = time.monotonic()
        for job in self.jobs.values():
            tenant = job.tenant
            if job.runner and (age := now - tenant.since) >= job.report_progress_at:
                job.report_progress_at = age + min(age / 2, _MAX_PROGRESS_SECONDS)
                usage = Usage(age, tenant.cpu_seconds, tenant.peak_memory, tenant.peak_disk)
                self.reporter.tell(messages.Progress(tenant.token, usage, tenant.memory))
        self.reporter.check_offer()
        self.reporter.write_log(self.id)

    def carry_out(self) -> None:
        for job in self._instruct():
            self._begin(job)

    def _begin(self, job: Job) -> None:
        task = asyncio.create_task(self._work(job))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _instruct(self) -> list[Job]:
        """Carries out every instruction but `Start`, and returns the jobs to start."""
        starting = []
        for instruction in self.planner.take_instructions():
            token = instruction.tenant.token
            job = self.jobs[token]
            if isinstance(instruction, Start):
                starting.append(job)
            elif isinstance(instruction, GiveBack):
                del self.jobs[token]
                self.reporter.tell(messages.Returned(token, instruction.why))
                self.reporter.hurry()
            elif isinstance(instruction, Stop):
                if cause := job.tenant.cause:
                    log.info("pilot=%s %s stopping: %s", self.id, job, cause.ending.message)
                self._attempts.stop(job, instruction.grace)
            else:
                self._attempts.adjust(job)
                if instruction.event:
                    self.reporter.tell(messages.Noted(token, instruction.event, instruction.detail))
        return starting

    def _accept(self, assign: Assign, now: float) -> None:
        self.reporter.assigns_seen += 1
        self.busy_at = now
        if self._info.single_owner and (self._owner or assign.owner) != assign.owner:
            for grant in assign.grants:
                self.reporter.tell(messages.Returned(grant.token, "its pilot serves another owner"))
            return
        self._owner = assign.owner if self._info.single_owner else None
        spec, tenants = assign.spec, []
        for grant in assign.grants:
            guest = grant.tier is Tier.GUEST
            tenant = Tenant(
                grant.token, assign.submission, grant.resources, spec.needs, guest, spec.pinning
            )
            id = f"{assign.submission}.{grant.index}"
            self.jobs[grant.token] = Job(id, assign.owner, spec, grant, tenant, assign.credentials)
            tenants.append(tenant)
        self.planner.assign(tenants, now)
        self.watch.notice()

    def _obey(self, order: messages.Order, now: float) -> None:
        planner, job = self.planner, self.jobs.get(order.token)
        if isinstance(order, messages.Drop):
            self.reporter.results.pop(order.token, None)
        if job is None:
            return
        tenant = job.tenant
        if isinstance(order, messages.Renew):
            job.renew(order.credentials)
            return
        if tenant.phase is Phase.QUEUED:
            if not isinstance(order, messages.Resume | messages.Signal):
                planner.give_back(order.token, "central took it back")
            return
        match order:
            case messages.Stop():
                planner.stop(tenant, _KILLED)
                if job.awaits_renewal and job.transfer:
                    job.transfer.cancel()
            case messages.Drop():
                job.dropped = True
                planner.stop(tenant, _KILLED, 0)
                if job.transfer:
                    job.transfer.cancel()
            case messages.Suspend():
                planner.suspend(tenant, now)
            case messages.Resume():
                planner.resume(tenant, now)
            case messages.Signal(number=number) if job.runner:
                job.runner.send(Signal(number))

    def _peek(self, peek: messages.Peek) -> None:
        data, offset = b"", peek.offset
        if (job := self.jobs.get(peek.token)) and (folder := job.folder):
            name = job.spec.stderr if peek.stderr else job.spec.stdout
            data, offset = streams.peek(
                folder, name, int(self._premises.settings.max_stream), offset
            )
        self.reporter.tell(messages.Peeked(peek.request, data, offset))
        self.reporter.hurry()

    async def _work(self, job: Job) -> None:
        """Goes straight on to a job that gets this one's cores, which are idle until it starts."""
        while starting := await self._run(job):
            job = starting.pop()
            for other in starting:
                self._begin(other)

    async def _run(self, job: Job) -> list[Job]:
        tenant = job.tenant
        try:
            report = await self._attempts.run(job)
        except Exception as error:  # one job's trouble must not end the others
            log.exception("pilot=%s %s broke the pilot's own code", self.id, job)
            ending = Ending(Reason.LOST, Fault.PILOTAGE, f"The pilot failed on it: {error!r}.")
            report = Finished(tenant.token, Result(ending))
        self.jobs_run += 1
        self.busy_at = now = time.monotonic()
        self.planner.release(tenant, now)
        starting = self._instruct()
        del self.jobs[tenant.token]
        self.reporter.finished(job, report)
        self.reporter.hurry()
        return starting

    def _launched(self, job: Job) -> None:
        self.reporter.started(job)
        self.watch.notice()

    def _broken(self, problem: str) -> None:
        log.error("pilot=%s takes no more jobs: %s", self.id, problem)
        self.drain(f"the node is broken: {problem}")
