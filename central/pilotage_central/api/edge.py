"""Between HTTP and typed calls: credentials, roles, bodies, parameters and errors."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from aiohttp import web

from pilotage_central.service import Central
from pilotage_central.store.engine import StoreUnavailableError
from pilotage_common.api import MAX_BODY, Problem, Role, User
from pilotage_common.errors import (
    HTTP_STATUS,
    ForbiddenError,
    InvalidError,
    PilotageError,
    UnreachableError,
)
from pilotage_common.ids import Target
from pilotage_common.profiles import Profile
from pilotage_common.units import format_size

_T = TypeVar("_T")

PEOPLE = frozenset({Role.USER, Role.ADMIN})
ADMINS = frozenset({Role.ADMIN})
PILOTS = frozenset({Role.PILOT})

ProfileMaker = Callable[[str, str], Profile]  # from a user's name and a token


class Call(NamedTuple):
    central: Central
    user: User
    token: str
    request: web.Request
    make_profile: ProfileMaker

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


def adapt(
    route: Route, central: Central, make_profile: ProfileMaker
) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
    async def handle(request: web.Request) -> web.StreamResponse:
        try:
            token = request.headers.get("Authorization", "").removeprefix("Bearer ")
            user = central.accounts.authenticate(token)
            if user.role not in route.roles:
                allowed = " or ".join(sorted(route.roles))
                raise ForbiddenError(f"this needs the role {allowed}; {user.name} has {user.role}")
            answer = await route.handler(Call(central, user, token, request, make_profile))
        except PilotageError as error:
            return _problem(error)
        except (StoreUnavailableError, OSError) as error:
            return _problem(UnreachableError(f"central cannot use its storage: {error}"))
        if isinstance(answer, Path):
            return web.FileResponse(answer, headers={"Content-Type": "application/octet-stream"})
        return answer if isinstance(answer, web.StreamResponse) else as_json(answer)

    return handle


def as_json(value: object, status: int = 200) -> web.Response:
    return web.Response(
        body=msgspec.json.encode(value), status=status, content_type="application/json"
    )


def _problem(error: PilotageError) -> web.Response:
    status = next(HTTP_STATUS[kind] for kind in type(error).__mro__ if kind in HTTP_STATUS)
    return as_json(Problem(str(error)), status)
