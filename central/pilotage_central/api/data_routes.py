"""The routes for the catalogue and for storage credentials: users' first, then pilots'."""

from pathlib import Path

from msgspec import Struct, structs

from pilotage_central.api.edge import PEOPLE, PILOTS, Call, Route
from pilotage_central.api.pilot_routes import held_job
from pilotage_central.catalogue.elements import usable_at
from pilotage_central.catalogue.locating import locate, owner_of
from pilotage_central.scheduler.work import Job
from pilotage_common.catalogue import Entry, Layout, Listing, Located, Names, Registration
from pilotage_common.credentials import Deposit, Deposits, Kind
from pilotage_common.data import Query
from pilotage_common.errors import NotFoundError
from pilotage_common.identities import Scope
from pilotage_common.spec import Digest


class _Place(Struct):
    name: str = ""
    start: str = ""


class _Kind(Struct):
    kind: Kind


class _Attempt(Struct):
    token: int


class _File(Struct):
    digest: Digest


async def layout(call: Call) -> Layout:
    return Layout(call.user.name, call.central.data.elements)


async def lookup(call: Call) -> list[Entry | None]:
    return await call.central.data.entries.lookup(call.user, (await call.body(Names)).names)


async def search(call: Call) -> Listing:
    query, start = await call.body(Query), call.query(_Place).start
    return await call.central.data.entries.search(call.user, query, start)


async def children(call: Call) -> Listing:
    place = call.query(_Place)
    return await call.central.data.entries.children(call.user, place.name, place.start)


async def register(call: Call) -> list[Entry]:
    return await call.central.data.entries.register(call.user, await call.body(Registration))


async def remove(call: Call) -> None:
    await call.central.data.entries.remove(call.user, (await call.body(Names)).names)


async def content(call: Call) -> Path:
    name = call.query(_Place).name
    [entry] = await call.central.data.entries.lookup(call.user, [name])
    if not entry or all(each.url for each in entry.replicas):
        raise NotFoundError(f"central holds no copy of {name}")
    return _existing(await call.central.files.fetch(entry.owner, entry.digest))


async def deposits(call: Call) -> list[Deposit]:
    held = call.central.data.vault.deposits.get(call.user.name, ())
    await call.central.journal.settled()
    return [structs.replace(each, value="") for each in held]


async def own_keys(call: Call) -> Deposits:
    """For the caller's own transfers. Not even an admin can ask for someone else's."""
    return call.central.data.vault.for_transfers(call.user.name)


async def deposit(call: Call) -> list[Deposit]:
    call.central.data.vault.put(call.user.name, await call.body(Deposit))
    call.central.data.renewals.changed(call.user.name, call.central.now())
    return await deposits(call)


async def withdraw(call: Call) -> list[Deposit]:
    call.central.data.vault.remove(call.user.name, call.query(_Kind).kind)
    call.central.data.renewals.changed(call.user.name, call.central.now())
    return await deposits(call)


def _job(call: Call) -> Job:
    return held_job(call, call.query(_Attempt).token)


def _existing(path: Path) -> Path:
    if not path.exists():
        raise NotFoundError("the file is missing from central's disk")
    return path


async def attempt_inputs(call: Call) -> list[Located]:
    return await locate(call.central, _job(call))


async def attempt_content(call: Call) -> Path:
    job, digest, readable = _job(call), call.query(_File).digest, call.central.data.readable
    if (token := job.attempt.token) not in readable:  # central has restarted
        await locate(call.central, job)
    if not (owner := readable.get(token, {}).get(digest)):
        raise NotFoundError("the attempt has no such input")
    return _existing(await call.central.files.fetch(owner, digest))


async def attempt_layout(call: Call) -> Layout:
    job = _job(call)
    usable = usable_at(call.central.data.elements, job.attempt.site.lower())
    return Layout(job.submission.record.owner, usable)


async def attempt_register(call: Call) -> list[Entry]:
    request, job = structs.replace(await call.body(Registration), replace=False), _job(call)
    return await call.central.data.entries.register(owner_of(call.central, job), request, job.id)


ROUTES = [
    Route("GET", "/data/layout", PEOPLE, layout),
    Route("POST", "/data/lookup", PEOPLE, lookup, Scope.READ),
    Route("POST", "/data/search", PEOPLE, search, Scope.READ),
    Route("GET", "/data/children", PEOPLE, children),
    Route("POST", "/data/register", PEOPLE, register),
    Route("POST", "/data/remove", PEOPLE, remove),
    Route("GET", "/data/content", PEOPLE, content),
    Route("GET", "/deposits", PEOPLE, deposits),
    Route("GET", "/deposits/values", PEOPLE, own_keys, Scope.CREATE),  # as a job could show them
    Route("POST", "/deposits", PEOPLE, deposit),
    Route("DELETE", "/deposits/{kind}", PEOPLE, withdraw),
    Route("POST", "/pilot/attempts/{token}/inputs", PILOTS, attempt_inputs),
    Route("GET", "/pilot/attempts/{token}/data/{digest}", PILOTS, attempt_content),
    Route("POST", "/pilot/attempts/{token}/layout", PILOTS, attempt_layout),
    Route("POST", "/pilot/attempts/{token}/register", PILOTS, attempt_register),
]
