"""Serves the dashboard's files. They hold no data, so they need no credential."""

from pathlib import Path

from aiohttp import web
from aiohttp.typedefs import Handler

from pilotage_central.web.sessions import SESSIONS, Sessions

_STATIC = Path(__file__).with_name("static")
_HEADERS = {
    # Trusted Types make the browser itself refuse to turn any text into markup.
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; object-src 'none'; require-trusted-types-for 'script'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cache-Control": "no-cache",
}


def add_dashboard(app: web.Application, sessions: Sessions) -> None:
    app[SESSIONS] = sessions
    app.router.add_post("/session", sessions.log_in)
    app.router.add_delete("/session", sessions.log_out)
    app.router.add_get("/", _file(_STATIC / "index.html"))
    for path in _STATIC.iterdir():
        app.router.add_get(f"/static/{path.name}", _file(path))


def _file(path: Path) -> Handler:
    async def handle(_: web.Request) -> web.FileResponse:
        return web.FileResponse(path, headers=_HEADERS)

    return handle
