"""Between HTTP and typed calls: credentials, roles, bodies, parameters and errors."""

import logging
import time
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from pilotage_central.auth.jobs import calling_job
from pilotage_central.home import Home
from pilotage_central.service import Central
from pilotage_central.store.engine import StoreUnavailableError
from pilotage_common import job_tokens
from pilotage_common.api import MAX_BODY, Problem, Role, User
from pilotage_common.errors import (
    HTTP_STATUS,
    ForbiddenError,
    InvalidError,
    PilotageError,
    UnreachableError,
)
from pilotage_common.identities import ALL_SCOPES, AuditEntry, Scope
from pilotage_common.ids import Target
from pilotage_common.profiles import Profile
from pilotage_common.units import format_size

log = logging.getLogger(__name__)

_T = TypeVar("_T")

PEOPLE = frozenset({Role.USER, Role.ADMIN})
ADMINS = frozenset({Role.ADMIN})
PILOTS = frozenset({Role.PILOT})
ANYONE = frozenset[Role]()  # no credential is looked at, and the handler's user is a stranger

HOME = web.AppKey("home", Home)

_STRANGER = User("anonymous")
_LONGEST_NOTE = 4000

ProfileMaker = Callable[[str, str], Profile]  # from a user's name and a token


class Call(NamedTuple):
    central: Central
    user: User
    token: str
    request: web.Request
    make_profile: ProfileMaker
    scopes: frozenset[Scope]
    notes: list[str]  # what the audit log should say beside the path; never a secret

    @property
    def target(self) -> Target:
        return Target.parse(self.request.match_info["id"])

    def query(self, kind: type[_T]) -> _T:
        """The parameters in the path and in the query string."""
        try:
            given = {**self.request.query, **self.request.match_info}
            return msgspec.convert(given, kind, strict=False)
        except msgspec.ValidationError as error:
            raise InvalidError(f"a parameter is wrong: {error}") from None

    async def body(self, kind: type[_T]) -> _T:
        try:
            if (self.request.content_length or 0) <= MAX_BODY:
                return msgspec.json.decode(await self.request.read(), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise InvalidError(f"the request is wrong: {error}") from None
        except web.HTTPRequestEntityTooLarge:
            pass
        raise InvalidError(f"a request may hold at most {format_size(MAX_BODY)}")


Handler = Callable[[Call], Awaitable[object]]


class Route(NamedTuple):
    method: str
    path: str
    roles: frozenset[Role]
    handler: Handler  # returns a value for JSON, a file's path, or a response
    scope: Scope | None = None  # by default reading for GET, and else every scope

    @property
    def scopes(self) -> frozenset[Scope]:
        scope = self.scope or (Scope.READ if self.method == "GET" else None)
        return frozenset({scope}) if scope else ALL_SCOPES

    def is_audited_for(self, user: User) -> bool:
        """Whatever an admin changes, but for submitting jobs of their own."""
        return user.role is Role.ADMIN and not self.scopes <= {Scope.READ, Scope.CREATE}


def adapt(
    route: Route, central: Central, make_profile: ProfileMaker
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            call = await _admit(route, central, request, make_profile)
            audited = route.is_audited_for(call.user)
            answer = await (_audited(route.handler, call) if audited else route.handler(call))
        except PilotageError as error:
            return _problem(error)
        except (StoreUnavailableError, OSError) as error:
            return _problem(UnreachableError(f"central cannot use its storage: {error}"))
        if isinstance(answer, Path):
            return web.FileResponse(answer, headers={"Content-Type": "application/octet-stream"})
        return answer if isinstance(answer, web.StreamResponse) else as_json(answer)

    return handle


async def _admit(
    route: Route, central: Central, request: web.Request, make_profile: ProfileMaker
) -> Call:
    if route.roles == ANYONE:
        return Call(central, _STRANGER, "", request, make_profile, frozenset(), [])
    token = request.headers.get("Authorization", "").removeprefix("Bearer").strip()
    if token.startswith(job_tokens.PREFIX):
        user, scopes = User(calling_job(central, token).id, Role.JOB), ALL_SCOPES
    else:
        user, scopes = await central.issuers.identify(token)
    if user.role not in route.roles:
        allowed = " or ".join(sorted(route.roles))
        raise ForbiddenError(f"this needs the role {allowed}; {user.name} has {user.role}")
    if lacking := route.scopes - scopes:
        raise ForbiddenError(f"this needs a token with the scope {' and '.join(sorted(lacking))}")
    return Call(central, user, token, request, make_profile, scopes, [])


async def _audited(handler: Handler, call: Call) -> object:
    """The entry is written first, so that no change is ever durable without it."""
    central, request = call.central, call.request
    action, status = f"{request.method} {request.rel_url}"[:_LONGEST_NOTE], 500
    entry = AuditEntry(
        central.audit.next_number(), time.time(), call.user.name, request.remote or "", action
    )
    central.audit.write(entry)
    try:
        answer = await handler(call)
    except PilotageError as error:
        status = _status(error)
        call.notes.append(str(error))
        raise
    else:
        status = answer.status if isinstance(answer, web.StreamResponse) else 200
        return answer
    finally:
        detail = "; ".join(call.notes)[:_LONGEST_NOTE].encode(errors="replace").decode()
        central.audit.write(msgspec.structs.replace(entry, detail=detail, status=status))
        log.info("admin=%s %s status=%d", call.user.name, action, status)


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )


def _status(error: PilotageError) -> int:
    return next(HTTP_STATUS[kind] for kind in type(error).__mro__ if kind in HTTP_STATUS)


def _problem(error: PilotageError) -> web.Response:
    return as_json(Problem(str(error)), _status(error))
