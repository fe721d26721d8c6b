"""The routes that manage users, groups and credentials."""

from typing import Annotated

from msgspec import Meta, Struct

from pilotage_central.api.edge import ADMINS, Call, Route
from pilotage_common import api
from pilotage_common.identities import AuditEntry
from pilotage_common.units import DAY


class _Named(Struct):
    name: api.Name
    credential: str | None = None


class _Issue(Struct):
    name: str
    seconds: Annotated[float, Meta(gt=0, le=3650 * DAY)] | None = None  # for which it is good


class _Latest(Struct):
    before: Annotated[int, Meta(ge=1, le=10**12)] = 10**12
    limit: Annotated[int, Meta(ge=1, le=api.PAGE_SIZE)] = 50


async def users(call: Call) -> list[api.UserInfo]:
    return call.central.accounts.listing()


async def put_users(call: Call) -> api.Imported:
    imported = call.central.accounts.put(await call.body(list[api.User]), call.user)
    for name in (*imported.added, *imported.changed):
        user = call.central.accounts.get(name)
        groups, manages = ",".join(user.groups), ",".join(user.manages)
        call.notes.append(f"{name} role={user.role} groups={groups} manages={manages}")
    await _take_effect(call)
    return imported


async def remove_user(call: Call) -> None:
    call.central.accounts.remove(name := call.query(_Named).name, call.user)
    call.central.data.vault.remove_all(name)  # or a later user of that name would have them
    await _take_effect(call)


async def issue(call: Call) -> api.Issued:
    query = call.query(_Issue)
    name = query.name
    id, token = call.central.accounts.issue(name, query.seconds)
    call.notes.append(f"credential {id}")
    await _take_effect(call)
    return api.Issued(name, id, call.make_profile(name, token).as_text())


async def revoke(call: Call) -> None:
    query = call.query(_Named)
    accounts = call.central.accounts
    if query.name not in accounts.users and call.central.issuers.could_name(query.name):
        accounts.ban(query.name)
    else:
        accounts.revoke(query.name, query.credential)
    await _take_effect(call)


async def groups(call: Call) -> list[api.Group]:
    return call.central.accounts.groups()


async def remove_group(call: Call) -> None:
    call.central.accounts.remove_group(call.query(_Named).name)
    await _take_effect(call)


async def audit(call: Call) -> list[AuditEntry]:
    query = call.query(_Latest)
    await call.central.journal.settled()
    return await call.central.audit.latest(query.limit, query.before)


async def _take_effect(call: Call) -> None:
    call.central.close_revoked_links()
    await call.central.journal.settled()


ROUTES = [
    Route("GET", "/users", ADMINS, users),
    Route("PUT", "/users", ADMINS, put_users),
    Route("DELETE", "/users/{name}", ADMINS, remove_user),
    Route("POST", "/users/{name}/credentials", ADMINS, issue),
    Route("DELETE", "/users/{name}/credentials", ADMINS, revoke),
    Route("GET", "/groups", ADMINS, groups),
    Route("DELETE", "/groups/{name}", ADMINS, remove_group),
    Route("GET", "/audit", ADMINS, audit),
]
