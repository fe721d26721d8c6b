"""The routes that manage users, groups and credentials."""

import logging

from msgspec import Struct

from pilotage_central.api.edge import ADMINS, Call, Route
from pilotage_common import api

log = logging.getLogger(__name__)


class _Named(Struct):
    name: str
    credential: str | None = None


async def users(call: Call) -> list[api.UserInfo]:
    return call.central.accounts.listing()


async def put_users(call: Call) -> api.Imported:
    imported = call.central.accounts.put(await call.body(list[api.User]), call.user)
    await _record(call)
    return imported


async def remove_user(call: Call) -> None:
    call.central.accounts.remove(call.query(_Named).name, call.user)
    await _record(call)


async def issue(call: Call) -> api.Issued:
    name = call.query(_Named).name
    id, token = call.central.accounts.issue(name)
    await _record(call)
    return api.Issued(name, id, call.make_profile(name, token).as_text())


async def revoke(call: Call) -> None:
    query = call.query(_Named)
    call.central.accounts.revoke(query.name, query.credential)
    await _record(call)


async def groups(call: Call) -> list[api.Group]:
    return call.central.accounts.groups()


async def remove_group(call: Call) -> None:
    call.central.accounts.remove_group(call.query(_Named).name)
    await _record(call)


async def _record(call: Call) -> None:
    call.central.close_revoked_links()
    await call.central.journal.settled()
    log.info("admin=%s %s %s", call.user.name, call.request.method, call.request.raw_path)


ROUTES = [
    Route("GET", "/users", ADMINS, users),
    Route("PUT", "/users", ADMINS, put_users),
    Route("DELETE", "/users/{name}", ADMINS, remove_user),
    Route("POST", "/users/{name}/credentials", ADMINS, issue),
    Route("DELETE", "/users/{name}/credentials", ADMINS, revoke),
    Route("GET", "/groups", ADMINS, groups),
    Route("DELETE", "/groups/{name}", ADMINS, remove_group),
]
