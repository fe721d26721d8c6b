"""What a central that does not lead answers."""

from aiohttp import web

from pilotage_central.api.edge import ProfileMaker, as_json
from pilotage_common.api import PREFIX, Problem
from pilotage_common.identities import LoginOffer

_METRICS = """\
# HELP pilotage_leader Whether this central leads
# TYPE pilotage_leader gauge
pilotage_leader 0
"""


def make_standby_app(make_profile: ProfileMaker) -> web.Application:
    async def answer(request: web.Request) -> web.Response:
        if request.path == "/metrics":
            return web.Response(text=_METRICS)
        if request.path == "/health":
            return as_json({"status": "standby"}, 503)
        if request.path == f"{PREFIX}/login" and request.method == "GET":
            # With its CA and the others' addresses, a newcomer can find the leader.
            known = make_profile("", "")
            return as_json(
                LoginOffer(known.urls, known.authority, known.system_authorities, ()), 503
            )
        return as_json(Problem("this central stands by, and does not lead"), 503)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", answer)
    return app
