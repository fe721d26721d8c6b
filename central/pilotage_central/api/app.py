"""Every route of central, in one aiohttp application."""

import asyncio
from functools import cache

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST

from pilotage_central.api import (
    admin_routes,
    backup_routes,
    data_routes,
    job_routes,
    login_routes,
    monitor_routes,
    openapi,
    own_data_routes,
    pilot_routes,
    policy_routes,
    supply_routes,
)
from pilotage_central.api.edge import ProfileMaker, adapt, as_json
from pilotage_central.service import Central
from pilotage_central.web import routes as page_routes
from pilotage_central.web.sessions import Sessions
from pilotage_central.web.site import add_dashboard
from pilotage_common.api import MAX_BODY, PREFIX

ROUTES = [
    *job_routes.ROUTES,
    *admin_routes.ROUTES,
    *backup_routes.ROUTES,
    *login_routes.ROUTES,
    *own_data_routes.ROUTES,
    *pilot_routes.ROUTES,
    *monitor_routes.ROUTES,
    *page_routes.ROUTES,
    *policy_routes.ROUTES,
    *supply_routes.ROUTES,
    *data_routes.ROUTES,
]

_document = cache(lambda: openapi.document(ROUTES))


def make_app(central: Central, make_profile: ProfileMaker) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        if central.journal.healthy:
            return as_json({"status": "ok"})
        return as_json({"status": "cannot write to the store"}, 503)

    async def metrics(_: web.Request) -> web.Response:
        body = central.metrics.text(await central.monitor.survey(), central.journal.healthy)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    async def api_document(_: web.Request) -> web.Response:
        return as_json(await asyncio.to_thread(_document))

    app = web.Application(client_max_size=MAX_BODY)
    # These need no credential: they tell only totals, and what the routes are.
    app.router.add_get("/health", health)
    app.router.add_get("/metrics", metrics)
    app.router.add_get("/openapi.json", api_document)
    sessions = Sessions(central.now)
    add_dashboard(app, sessions)
    for route in ROUTES:
        handler = sessions.admit(adapt(route, central, make_profile))
        app.router.add_route(route.method, PREFIX + route.path, handler)
    return app
