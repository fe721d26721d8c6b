"""The route that sends a backup."""

import logging
from contextlib import aclosing

from aiohttp import web

from pilotage_central.api.edge import ADMINS, HOME, Call, Route
from pilotage_central.backups.saving import backup
from pilotage_central.store.engine import StoreUnavailableError

log = logging.getLogger(__name__)


async def download(call: Call) -> web.StreamResponse:
    request = call.request
    response = web.StreamResponse(headers={"Content-Type": "application/x-tar"})
    await response.prepare(request)
    try:
        async with aclosing(backup(call.central, request.app[HOME])) as chunks:
            async for chunk in chunks:
                await response.write(chunk)
    except (StoreUnavailableError, OSError) as error:
        log.warning("a backup failed: %s", error)
        call.notes.append(f"it failed: {error}")
        if request.transport:
            request.transport.abort()  # the only way left to say that the answer is not whole
    return response


# Not GET, since it hands out every secret: it needs every scope, and is audited.
ROUTES = [Route("POST", "/backup", ADMINS, download)]
