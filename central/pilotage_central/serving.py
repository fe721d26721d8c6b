"""Starts central, keeps it running and stops it."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import Callable, Sequence
from contextlib import AsyncExitStack, suppress
from pathlib import Path

import uvloop
from aiohttp import web

from pilotage_central.api.app import make_app
from pilotage_central.api.edge import ProfileMaker
from pilotage_central.auth.authority import Authority
from pilotage_central.home import Home, advertised_urls, split_address, write_secret
from pilotage_central.retention import retain_forever
from pilotage_central.service import Central
from pilotage_central.settings import read_settings
from pilotage_central.store.engine import LeadLostError, StoreUnavailableError
from pilotage_central.store.files import Files
from pilotage_central.store.opening import open_store
from pilotage_common.api import Role, User
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.profiles import Profile, read_profile

log = logging.getLogger(__name__)

_Ready = Callable[[Sequence[str]], None]


def run_central(
    home: Path,
    listen: str | None = None,
    advertise: Sequence[str] = (),
    store: str | None = None,
    ready: _Ready = lambda urls: None,
) -> None:
    """Serves until SIGTERM or SIGINT. `ready` gets the URLs once the profiles are written."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each pilot holds a socket
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with suppress(asyncio.CancelledError):
            uvloop.run(_serve(Home(home), listen, advertise, store, ready))
    except LeadLostError:
        raise RefusedError("another central has taken over the store") from None
    except StoreUnavailableError as error:
        raise RefusedError(f"cannot use the store: {error}") from None


async def _serve(
    home: Home, listen: str | None, advertise: Sequence[str], store: str | None, ready: _Ready
) -> None:
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    settings = read_settings(home.config)
    async with AsyncExitStack() as stack:
        engine = await open_store(store or settings.store or home.default_store())
        stack.push_async_callback(engine.close)
        central = Central(engine, Files(home.files), settings)
        duties = [asyncio.create_task(central.lead_forever())]
        stack.callback(lambda: [duty.cancel() for duty in duties])
        await central.load()
        gc.freeze()
        listener = stack.enter_context(_listen(listen or settings.listen))
        host, port = listener.getsockname()[:2]
        urls = advertised_urls(advertise or settings.advertise, host, port)
        authority = Authority(home.private)

        def make_profile(name: str, token: str) -> Profile:
            return Profile(name=name, urls=urls, token=token, authority=authority.certificate)

        work = (central.commit_forever(), central.expire_leases_forever(), retain_forever(central))
        duties += map(asyncio.create_task, work)
        runner = web.AppRunner(
            make_app(central, make_profile), access_log=None, shutdown_timeout=0.1
        )
        await runner.setup()
        stack.push_async_callback(runner.cleanup)
        tls = authority.server_context([host, *(split_address(url)[0] for url in urls)])
        await web.SockSite(runner, listener, ssl_context=tls, backlog=4096).start()
        await _write_profiles(central, home, make_profile)
        log.info("serving at %s; profiles are in %s", ", ".join(urls), home.root)
        ready(urls)
        # A duty ends only by failing. The store is always whole, so stopping at once is safe.
        ended, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()


def _listen(address: str) -> socket.socket:
    host, port = split_address(address)
    if port is None:
        raise InvalidError(f"{address!r} has no port: write it like 127.0.0.1:8470")
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        return socket.create_server((host, port), family=family)
    except OSError as error:
        raise RefusedError(f"cannot listen on {address}: {error.strerror}") from None


async def _write_profiles(central: Central, home: Home, make_profile: ProfileMaker) -> None:
    """Keeps each token that still works, so deleting a profile is the way to a new one."""
    accounts = central.accounts
    for role in (Role.PILOT, Role.ADMIN):
        name, path = role.value, home.profile(role.value)
        token = read_profile(path).token if path.exists() else ""
        if not accounts.find(token):
            accounts.put([User(name, role)])
            _, token = accounts.issue(name)
            await central.journal.settled()
        text = make_profile(name, token).as_text().encode()
        if not path.exists():
            write_secret(path, text)
        elif path.read_bytes() != text:
            path.write_bytes(text)  # a new file would shed the mount that hides it from jobs
