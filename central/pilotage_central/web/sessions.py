"""Browser sessions. One stands for the credential that asked for its link, and ends with it.

They are kept only in memory, since they hold that credential, so a restart ends them all.
"""

import secrets
from collections.abc import Callable
from typing import NamedTuple

from aiohttp import web
from aiohttp.typedefs import Handler

from pilotage_central.api.edge import as_json
from pilotage_common.api import Problem
from pilotage_common.units import HOUR, MINUTE

LINK_SECONDS, SESSION_SECONDS = 10 * MINUTE, 12 * HOUR
_COOKIE = "__Host-pilotage"
# No form can set a header, and no other origin's script can, since central allows none.
_PAGE_HEADER = "X-Pilotage-Page"
_MOST_FOR_A_CREDENTIAL = 20
_CODE_LENGTH = 43


class _Pass(NamedTuple):
    token: str
    expires_at: float


class _Passes:
    def __init__(self, seconds: float, now: Callable[[], float]) -> None:
        self._seconds, self._now = seconds, now
        self._passes: dict[str, _Pass] = {}

    def issue(self, token: str) -> str:
        now, secret = self._now(), secrets.token_urlsafe(32)
        self._passes = {key: each for key, each in self._passes.items() if each.expires_at > now}
        theirs = [key for key, each in self._passes.items() if each.token == token]
        if len(theirs) >= _MOST_FOR_A_CREDENTIAL:
            self.end(theirs[0])
        self._passes[secret] = _Pass(token, now + self._seconds)
        return secret

    def token(self, secret: str) -> str | None:
        found = self._passes.get(secret)
        return found.token if found and found.expires_at > self._now() else None

    def end(self, secret: str) -> None:
        self._passes.pop(secret, None)


class Sessions:
    def __init__(self, now: Callable[[], float]) -> None:
        self.links = _Passes(LINK_SECONDS, now)
        self._sessions = _Passes(SESSION_SECONDS, now)

    async def log_in(self, request: web.Request) -> web.Response:
        """The body is a link's code."""
        if not _is_from_our_page(request):
            return _cross_site()
        fits = request.content_length == _CODE_LENGTH
        code = (await request.read()).decode(errors="replace") if fits else ""
        if (token := self.links.token(code)) is None:
            return as_json(Problem("this link has been used, or has expired"), 401)
        self.links.end(code)
        return _with_cookie(self._sessions.issue(token), SESSION_SECONDS)

    async def log_out(self, request: web.Request) -> web.Response:
        if not _is_from_our_page(request):
            return _cross_site()
        self._sessions.end(request.cookies.get(_COOKIE, ""))
        return _with_cookie("", 0)

    def admit(self, handler: Handler) -> Handler:
        """Lets a session call `handler`, as if it had sent its credential."""

        async def handle(request: web.Request) -> web.StreamResponse:
            if "Authorization" not in request.headers and (
                token := self._sessions.token(request.cookies.get(_COOKIE, ""))
            ):
                if request.method != "GET" and not _is_from_our_page(request):
                    return _cross_site()
                headers = {**request.headers, "Authorization": f"Bearer {token}"}
                request = request.clone(headers=headers)
            return await handler(request)

        return handle


SESSIONS = web.AppKey("sessions", Sessions)


def _is_from_our_page(request: web.Request) -> bool:
    site = request.headers.get("Sec-Fetch-Site", "same-origin")
    return _PAGE_HEADER in request.headers and site == "same-origin"


def _cross_site() -> web.Response:
    return as_json(Problem("a browser may change things only from the dashboard's own pages"), 403)


def _with_cookie(value: str, seconds: int) -> web.Response:
    response = as_json(None)
    response.set_cookie(
        _COOKIE, value, max_age=seconds, secure=True, httponly=True, samesite="Strict"
    )
    return response
