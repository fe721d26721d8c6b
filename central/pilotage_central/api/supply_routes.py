"""The routes of sites and their factories, of bundles, and of pilots' credentials and logs."""

import asyncio
import re
from pathlib import Path
from typing import Annotated

from aiohttp import web
from msgspec import Meta, Struct, structs

from pilotage_central import queries
from pilotage_central.api.edge import ADMINS, PEOPLE, PILOTS, Call, Route
from pilotage_central.supply.ledger import TOKEN_SECONDS, Ticket, site_account, site_of
from pilotage_common import api, supply
from pilotage_common.api import Role
from pilotage_common.errors import InvalidError, NotFoundError, RefusedError
from pilotage_common.messages import pilot_id
from pilotage_common.units import GB, format_size

SITES = frozenset({Role.SITE})
NEWCOMERS = frozenset({Role.BOOTSTRAP})

_MAX_BUNDLE = GB


class _Site(Struct):
    name: Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,58}(?!\n)$")]


class _Queue(Struct):
    queue: api.Name


class _Pilot(Struct):
    pilot: supply.PilotId


class _Machine(Struct):
    architecture: supply.Architecture


class _Attempt(Struct):
    attempt: Annotated[int, Meta(ge=0)] = 0  # 0: the latest


async def sites(call: Call) -> list[supply.SiteStatus]:
    users = call.central.accounts.users.values()
    names = sorted(site_of(user) for user in users if user.role is Role.SITE)
    return [supply.SiteStatus(name, call.central.supply.queues(name)) for name in names]


async def add_site(call: Call) -> api.Issued:
    accounts, name = call.central.accounts, call.query(_Site).name
    account = site_account(name)
    for other in accounts.users:
        if other != account and other.lower() == account.lower():
            raise RefusedError(f"site names ignore case, and there is already {other}")
    accounts.put([api.User(account, Role.SITE)], call.user)
    id, token = accounts.issue(account)
    await call.central.journal.settled()
    return api.Issued(account, id, call.make_profile(account, token).as_text())


async def remove_site(call: Call) -> None:
    central, name = call.central, call.query(_Site).name
    if site_account(name) not in central.accounts.users:
        raise NotFoundError(f"there is no site {name!r}")
    central.accounts.remove(site_account(name), call.user)
    ledger = central.supply.ledger
    for ticket in [each for each in ledger.tickets.values() if each.site == name]:
        ledger.forget(ticket)
    central.close_revoked_links()
    await central.journal.settled()


async def queue_pilots(call: Call) -> list[supply.SuppliedPilot]:
    desk = call.central.supply
    tickets = desk.ledger.of_queue(site_of(call.user), call.query(_Queue).queue)
    pilots = list(map(desk.describe, tickets))
    await call.central.journal.settled()
    return pilots


async def register_pilots(call: Call) -> None:
    queue, new = call.query(_Queue).queue, await call.body(supply.NewPilots)
    call.central.supply.ledger.register(call.user, queue, new.secrets, new.trial)
    await call.central.journal.settled()


async def demand(call: Call) -> supply.Demand:
    queue, report = call.query(_Queue).queue, await call.body(supply.QueueReport)
    return call.central.supply.advise(site_of(call.user), queue, report)


async def withdraw_pilot(call: Call) -> bool:
    withdrawn = call.central.supply.ledger.withdraw(_own_ticket(call))
    await call.central.journal.settled()
    return withdrawn


async def end_pilot(call: Call) -> None:
    central, end = call.central, await call.body(supply.PilotEnd)
    ticket = _own_ticket(call)
    if end.output:
        await asyncio.to_thread(central.supply.logs.put, ticket.id, end.output, from_batch=True)
    if ticket.id in central.supply.ledger.tickets:
        central.supply.ledger.forget(ticket)
    await central.journal.settled()


def _own_ticket(call: Call) -> Ticket:
    return call.central.supply.ledger.get(site_of(call.user), call.query(_Pilot).pilot)


async def renew_credential(call: Call) -> supply.Validity:
    central, wanted = call.central, await call.body(supply.NewCredential)
    # Looked up after the body has come, so that of two who race with one secret only one wins.
    if not (ticket := central.supply.ledger.holder(call.token)):
        raise RefusedError("only a pilot that a factory has sent trades its credential")
    central.supply.ledger.renew(ticket, wanted)
    if link := central.links.get(ticket.id):
        link.token = wanted.token
    await central.journal.settled()
    return supply.Validity(TOKEN_SECONDS)


async def upload_log(call: Call) -> None:
    central, upload = call.central, await call.body(supply.LogUpload)
    id, ledger = pilot_id(upload.secret), central.supply.ledger
    if (ticket := ledger.holder(call.token)) is not ledger.tickets.get(id):
        raise NotFoundError("this log is another pilot's")
    if ticket and upload.left_because:
        ticket.left_because, ticket.worked = upload.left_because, upload.jobs > 0
        ledger.save(ticket)
    await asyncio.to_thread(central.supply.logs.put, id, upload.text)
    await central.journal.settled()


async def pilot_log(call: Call) -> supply.PilotLog:
    id = _own_ticket(call).id if call.user.role is Role.SITE else call.query(_Pilot).pilot
    return await asyncio.to_thread(call.central.supply.logs.get, id)


async def job_pilot_log(call: Call) -> supply.PilotLog:
    number, events = (
        call.query(_Attempt).attempt,
        await queries.trace(call.central, call.user, call.target),
    )
    pilots = [each.pilot for each in events if each.pilot and number in (0, each.attempt)]
    if not pilots:
        attempt = f"attempt {number}" if number else "attempt yet"
        raise NotFoundError(f"{call.target} has no {attempt}, and so no pilot")
    found = await asyncio.to_thread(call.central.supply.logs.get, pilots[-1])
    if call.user.role is Role.ADMIN:
        return found
    others = re.compile(rf"(?m)^.* job=(?!{call.target.submission}\.).*\n?")
    return structs.replace(found, log=others.sub("", found.log), batch_output="")


async def bundles(call: Call) -> list[supply.BundleInfo]:
    return call.central.supply.bundles.listing()


async def add_bundle(call: Call) -> supply.BundleInfo:
    desk = call.central.supply
    with desk.bundles.new_file() as upload:
        async for chunk in call.request.content.iter_any():
            upload.write(chunk)
            if max(upload.tell(), call.request.content_length or 0) > _MAX_BUNDLE:
                raise InvalidError(f"a bundle may hold at most {format_size(_MAX_BUNDLE)}")
        bundle = await asyncio.to_thread(desk.bundles.put, upload)
    desk.bundles_changed()
    call.central.journal.wake()
    return bundle


async def download_bundle(call: Call) -> Path:
    shelf = call.central.supply.bundles
    return shelf.path(shelf.get(call.query(_Machine).architecture))


async def bundle_hash(call: Call) -> web.Response:
    """As plain text, for the bootstrap."""
    bundle = call.central.supply.bundles.get(call.query(_Machine).architecture)
    return web.Response(text=bundle.sha256)


ROUTES = [
    Route("GET", "/sites", ADMINS, sites),
    Route("POST", "/sites/{name}", ADMINS, add_site),
    Route("DELETE", "/sites/{name}", ADMINS, remove_site),
    Route("GET", "/factory/queues/{queue}/pilots", SITES, queue_pilots),
    Route("POST", "/factory/queues/{queue}/pilots", SITES, register_pilots),
    Route("POST", "/factory/queues/{queue}/demand", SITES, demand),
    Route("POST", "/factory/pilots/{pilot}/withdraw", SITES, withdraw_pilot),
    Route("POST", "/factory/pilots/{pilot}/end", SITES, end_pilot),
    Route("POST", "/pilot/credential", PILOTS | NEWCOMERS, renew_credential),
    Route("PUT", "/pilot/log", PILOTS, upload_log),
    Route("GET", "/pilots/{pilot}/log", ADMINS | SITES, pilot_log),
    Route("GET", "/submissions/{id}/pilot-log", PEOPLE, job_pilot_log),
    Route("GET", "/bundles", ADMINS | SITES, bundles),
    Route("PUT", "/bundles", ADMINS, add_bundle),
    Route("GET", "/bundles/{architecture}", ADMINS | SITES | NEWCOMERS, download_bundle),
    Route("GET", "/bundles/{architecture}/sha256", ADMINS | SITES | NEWCOMERS, bundle_hash),
]
