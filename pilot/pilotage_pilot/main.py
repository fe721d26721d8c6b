"""A pilot's life: find the slot, serve jobs, and leave when idle, out of time or told to."""

import asyncio
import gc
import logging
import os
import resource
import secrets
import signal
import time
from collections.abc import Callable, Coroutine, Sequence
from contextlib import AsyncExitStack, suppress
from math import inf

import uvloop
from msgspec import Struct, structs

from pilotage_common.errors import InvalidError, UnreachableError
from pilotage_common.messages import Attribute, PilotInfo, Requeue, pilot_id
from pilotage_common.profiles import Profile, read_profile
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason
from pilotage_common.supply import BOOTSTRAP_PREFIX
from pilotage_common.units import HOUR, MINUTE, counted, format_duration, format_size
from pilotage_pilot.agent import Agent
from pilotage_pilot.credential import Credential
from pilotage_pilot.link import Link
from pilotage_pilot.logbook import Logbook
from pilotage_pilot.node.attributes import node_attributes
from pilotage_pilot.node.self_test import check_node
from pilotage_pilot.node.slot import Slot, find_slot
from pilotage_pilot.options import PilotOptions, SiteSettings, read_site_settings
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.tenants import Cause
from pilotage_pilot.premises import Premises, default_workdir, open_premises
from pilotage_pilot.runner.protocol import LEAVE_SIGNALS

log = logging.getLogger(__name__)

_EXIT_SECONDS, _EXIT_SHARE = 60.0, 0.1  # of its life, kept for stopping jobs and reporting
_SIGNAL_SECONDS = 25.0  # batch systems commonly follow TERM with KILL after 30
_RESULT_PATIENCE = 12 * HOUR  # for a pilot with no end, whose central does not come back
_TRADE_PATIENCE = 10 * MINUTE
_LAST_LOG_SECONDS = 2.0
_TICK = 0.1

_OUT_OF_TIME = Cause(
    Ending(Reason.EVICTED, Fault.SITE, "Its pilot ran out of time."), Requeue.MORE_TIME
)
_TOLD_TO_LEAVE = Cause(Ending(Reason.EVICTED, Fault.SITE, "Its pilot was told to leave."))

_Duty = Callable[[], Coroutine[None, None, None]]


class Summary(Struct, frozen=True):
    pilot: str
    jobs: int
    left_because: str


def run_pilot(options: PilotOptions) -> Summary:
    profile, settings = read_profile(options.profile), read_site_settings(options.config)
    if cache := os.environ.get("PILOTAGE_BUNDLE_CACHE"):  # later pilots run what is in there
        settings = structs.replace(settings, hide=(*settings.hide, cache))
    slot = find_slot(options.limits, options.workdir or default_workdir())
    return run_in_slot(options, profile, settings, slot)


def run_in_slot(
    options: PilotOptions, profile: Profile, settings: SiteSettings, slot: Slot
) -> Summary:
    if min(slot.resources.cores, slot.resources.memory, slot.resources.disk) <= 0:
        raise InvalidError("this slot has no cores, no memory or no disk: see `pilotage doctor`")
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = min(most_files, 1024 + 16 * slot.resources.cores)  # jobs inherit it, so no more
    if resource.getrlimit(resource.RLIMIT_NOFILE)[0] < wanted:
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, most_files))
    return uvloop.run(_live(options, profile, settings, slot))


def advertised(premises: Premises) -> dict[str, Attribute]:
    settings, found = premises.settings, node_attributes(premises.slot)
    platforms = found["platforms"] if isinstance(found["platforms"], tuple) else ()
    abilities = {"apptainer": premises.apptainer, "gpu": premises.slot.gpus}
    return {
        **found,
        "platforms": (*platforms, *settings.platforms),
        "packages": settings.packages,
        "tags": (*settings.tags, *(tag for tag, has in abilities.items() if has)),
        **{name.lower(): value for name, value in settings.attributes.items()},
    }


async def _live(
    options: PilotOptions, profile: Profile, settings: SiteSettings, slot: Slot
) -> Summary:
    supplied = profile.token.startswith(BOOTSTRAP_PREFIX)
    # Its factory and central already know a supplied pilot by the id that this secret gives.
    secret = profile.token.encode() if supplied else secrets.token_bytes(32)
    life = _Life(time.monotonic(), slot.lifetime, options.idle_timeout)
    for number in LEAVE_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, life.signalled, number)
    async with AsyncExitStack() as stack:
        link = Link(profile)
        stack.push_async_callback(link.close)
        logbook = stack.enter_context(Logbook(link, secret))
        premises = await open_premises(pilot_id(secret), options, settings, slot)
        stack.push_async_callback(premises.pool.close, 10)
        agent = _prepare(secret, options, premises, link, life.jobs_end)
        duties = [] if options.own_jobs else [logbook.send_forever]
        if supplied:
            credential = Credential(link, profile.token)
            await life.unless_ended(credential.trade(_TRADE_PATIENCE))
            agent.busy_at = time.monotonic()  # waiting for central was not idleness
            duties.append(credential.renew_forever)
        gc.freeze()
        await life.serve(agent, link, duties)
        agent.reporter.write_log(agent.id)
        log.info("pilot=%s leaves: %s", agent.id, agent.leaving_because)
        if link.ever_connected and not options.own_jobs:
            await logbook.send(_LAST_LOG_SECONDS, agent.jobs_run, agent.leaving_because)
    if not link.ever_connected and link.last_error:
        raise UnreachableError(f"cannot reach central at {profile.urls[0]}: {link.last_error}")
    return Summary(agent.id, agent.jobs_run, agent.leaving_because)


def _prepare(
    secret: bytes, options: PilotOptions, premises: Premises, link: Link, jobs_end: float | None
) -> Agent:
    slot, settings = premises.slot, premises.settings
    info = PilotInfo(
        site=options.site or settings.site,
        capacity=slot.resources,
        attributes=advertised(premises),
        mode=premises.mode,
        single_owner=not premises.isolated,
        speed=settings.speed,
    )
    _introduce(pilot_id(secret), info, premises)
    check_node(premises.folder, settings.self_test)
    planner = Planner(
        slot.resources, slot.cpus, slot.gpus, settings.policy, premises.abilities, jobs_end
    )
    return Agent(secret, info, premises, planner, link)


def _introduce(id: str, info: PilotInfo, premises: Premises) -> None:
    slot, size = premises.slot, info.capacity
    time_left = "no end"
    if slot.lifetime is not None:
        time_left = f"{format_duration(slot.lifetime)} left (by {slot.figures['lifetime'].winner})"
    log.info(
        f"pilot={id} site={info.site} has {counted(size.cores, 'core')}, "
        f"{format_size(size.memory)} of memory, {format_size(size.disk)} of disk and {time_left}; "
        f"{info.mode}"
    )
    for warning in (*slot.warnings, *(f"no {k}: {v}" for k, v in premises.setbacks.items())):
        log.warning("pilot=%s %s", id, warning)


async def _watch(agent: Agent) -> None:
    try:
        await agent.watch.run(agent.after_look)
    except OSError as error:  # such as a work folder that has been removed
        ending = Ending(Reason.LOST, Fault.SITE, f"Its pilot could not watch over it: {error}.")
        agent.vacate(f"the node is broken: {error}", Cause(ending), 0)
        await asyncio.Future()


class _Life:
    def __init__(self, began: float, lifetime: float | None, idle_timeout: float) -> None:
        self._idle_timeout = idle_timeout
        self._end = inf if lifetime is None else began + lifetime
        self._margin = min(_EXIT_SECONDS, _EXIT_SHARE * (self._end - began))
        self.jobs_end = None if lifetime is None else self._end - self._margin
        self._signal = ""
        self._agent: Agent | None = None

    def signalled(self, number: int) -> None:
        repeated, self._signal = bool(self._signal), signal.Signals(number).name
        self._end = min(self._end, time.monotonic() + _SIGNAL_SECONDS)
        if agent := self._agent:
            grace = min(agent.planner.policy.grace, (self._end - time.monotonic()) / 2)
            agent.vacate(f"it received {self._signal}", _TOLD_TO_LEAVE, 0 if repeated else grace)

    async def unless_ended(self, step: Coroutine[None, None, None]) -> None:
        task = asyncio.create_task(step)
        while not (await asyncio.wait([task], timeout=_TICK))[0]:
            if self._signal or time.monotonic() > self._end:
                task.cancel()
                raise UnreachableError("this pilot had to leave before central answered")
        task.result()

    async def serve(self, agent: Agent, link: Link, duties: Sequence[_Duty]) -> None:
        self._agent = agent
        if self._signal:
            agent.drain(f"it received {self._signal}")
        await agent.watch.look()
        talking = asyncio.create_task(link.converse(agent))
        tasks = [talking, asyncio.create_task(_watch(agent))]
        tasks += (asyncio.create_task(duty()) for duty in duties)
        try:
            while not self._is_over(agent):
                tick = _TICK if agent.leaving_because else self._until_next_check()
                for task in (
                    await asyncio.wait(tasks, timeout=tick, return_when="FIRST_COMPLETED")
                )[0]:
                    task.result()
            agent.reporter.leave()
            if link.connected:
                await asyncio.wait([talking], timeout=2)
        finally:
            for task in tasks:
                task.cancel()
                with suppress(asyncio.CancelledError, Exception):
                    await task

    def _until_next_check(self) -> float:
        return max(0.01, min(0.5, (self.jobs_end or inf) - time.monotonic()))

    def _is_over(self, agent: Agent) -> bool:
        now, planner = time.monotonic(), agent.planner
        if now >= (self.jobs_end or inf) and not planner.vacating:
            grace = min(planner.policy.grace, self._margin / 2)
            agent.vacate("it ran out of time", _OUT_OF_TIME, grace)
        if not agent.jobs and now - agent.busy_at >= self._idle_timeout:
            agent.drain(f"it was idle for {format_duration(self._idle_timeout)}")
        if now >= self._end - min(2.0, self._margin / 4):
            agent.abandon_transfers()
        if now >= self._end:
            return True
        reported = not agent.reporter.results or now - agent.busy_at > _RESULT_PATIENCE
        return bool(agent.leaving_because) and not agent.jobs and reported
