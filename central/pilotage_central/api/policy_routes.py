"""The routes that steer unfinished jobs, and those by which an operator steers the grid."""

import logging
from collections import defaultdict
from collections.abc import Callable
from math import exp, sqrt

from pilotage_central import queries
from pilotage_central.api.edge import ADMINS, HOME, PEOPLE, Call, Handler, Route
from pilotage_central.policy_file import reload_policy
from pilotage_central.scheduler import controls
from pilotage_central.scheduler.controls import Controls
from pilotage_central.scheduler.learning import cpu_name
from pilotage_common import api, control
from pilotage_common.identities import Scope
from pilotage_jdl.expressions import compile_expression

log = logging.getLogger(__name__)


async def _steer(call: Call, action: Callable[[Controls], None]) -> api.Status:
    central, user, target = call.central, call.user, call.target
    submission = await central.find(user, target)
    action(Controls(central.scheduler, submission, target.job, user.name, central.now()))
    log.info("job=%s %s by=%s", target, call.request.path.rpartition("/")[2], user.name)
    return await queries.status(central, user, target)


def _plain(action: Callable[[Controls], None]) -> Handler:
    async def steer(call: Call) -> api.Status:
        return await _steer(call, action)

    steer.__name__, steer.__doc__ = action.__name__, action.__doc__  # for the API's document
    return steer


async def signal(call: Call) -> api.Status:
    request = await call.body(control.SignalRequest)
    return await _steer(call, lambda hand: hand.signal(request.number, request.key))


async def edit(call: Call) -> api.Status:
    request = await call.body(control.Edit)
    if request.requirements:
        compile_expression(request.requirements)
    return await _steer(call, lambda hand: hand.edit(request))


async def closed(call: Call) -> list[control.Closed]:
    listing = controls.closed(call.central.scheduler)
    await call.central.journal.settled()
    return listing


async def drain(call: Call) -> list[control.Closed]:
    request = await call.body(control.DrainRequest)
    controls.drain(call.central.scheduler, request, call.user.name)
    call.notes.append(f"{request.extent} {request.name}")
    return await closed(call)


async def undrain(call: Call) -> list[control.Closed]:
    request = await call.body(control.DrainRequest)
    controls.undrain(call.central.scheduler, request)
    call.notes.append(f"{request.extent} {request.name}")
    return await closed(call)


async def cpus(call: Call) -> list[control.CpuFactor]:
    central = call.central
    factors = [
        control.CpuFactor(cpu.name, exp(-cpu.slowness), sqrt(cpu.variance), cpu.jobs, cpu.score)
        for cpu in central.scheduler.learning.cpus.values()
    ]
    central.scheduler.save_facts(central.now())
    await central.journal.settled()
    return sorted(factors, key=lambda each: -each.factor)


async def seed_cpus(call: Call) -> list[control.CpuFactor]:
    rows = defaultdict(list)
    for model, smt, score in (await call.body(control.CpuScores)).scores:
        rows[cpu_name(model, smt)].append(score)
    call.central.scheduler.seed_cpus({n: sorted(each)[len(each) // 2] for n, each in rows.items()})
    return await cpus(call)


async def shares(call: Call) -> list[control.ShareUse]:
    central = call.central
    accounts = sorted(central.scheduler.shares.usage(), key=lambda account: account.name)
    listing = [control.ShareUse(each.name, each.held, each.history) for each in accounts]
    central.scheduler.save_facts(central.now())
    await central.journal.settled()
    return listing


async def reload(call: Call) -> bool:
    return reload_policy(call.central, call.request.app[HOME].config)


ROUTES = [
    Route("POST", "/submissions/{id}/hold", PEOPLE, _plain(Controls.hold), Scope.MODIFY),
    Route("POST", "/submissions/{id}/release", PEOPLE, _plain(Controls.release), Scope.MODIFY),
    Route("POST", "/submissions/{id}/suspend", PEOPLE, _plain(Controls.suspend), Scope.MODIFY),
    Route("POST", "/submissions/{id}/resume", PEOPLE, _plain(Controls.resume), Scope.MODIFY),
    Route("POST", "/submissions/{id}/signal", PEOPLE, signal, Scope.MODIFY),
    Route("POST", "/submissions/{id}/edit", PEOPLE, edit, Scope.MODIFY),
    Route("GET", "/closed", ADMINS, closed),
    Route("POST", "/drain", ADMINS, drain),
    Route("POST", "/undrain", ADMINS, undrain),
    Route("GET", "/cpus", ADMINS, cpus),
    Route("PUT", "/cpus", ADMINS, seed_cpus),
    Route("GET", "/shares", ADMINS, shares),
    Route("POST", "/policy/reload", ADMINS, reload),
]
