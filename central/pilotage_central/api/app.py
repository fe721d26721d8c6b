"""Every route of central, in one aiohttp application."""

from aiohttp import web
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest

from pilotage_central.api import (
    admin_routes,
    job_routes,
    login_routes,
    pilot_routes,
    policy_routes,
    supply_routes,
)
from pilotage_central.api.edge import ProfileMaker, adapt, as_json
from pilotage_central.service import Central
from pilotage_common.api import MAX_BODY, PREFIX

ROUTES = [
    *job_routes.ROUTES,
    *admin_routes.ROUTES,
    *login_routes.ROUTES,
    *pilot_routes.ROUTES,
    *policy_routes.ROUTES,
    *supply_routes.ROUTES,
]


def make_app(central: Central, make_profile: ProfileMaker) -> web.Application:
    async def health(_: web.Request) -> web.Response:
        if central.journal.healthy:
            return as_json({"status": "ok"})
        return as_json({"status": "cannot write to the store"}, 503)

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(central.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_LATEST})

    app = web.Application(client_max_size=MAX_BODY)
    # These two need no credential: they tell only totals.
    app.router.add_get("/health", health)
    app.router.add_get("/metrics", metrics)
    for route in ROUTES:
        app.router.add_route(route.method, PREFIX + route.path, adapt(route, central, make_profile))
    return app
