"""Starts central, keeps it running and stops it."""

import asyncio
import gc
import logging
import resource
import signal
import socket
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import uvloop
from aiohttp import web
from aiohttp.http import HttpProcessingError
from msgspec import structs

from pilotage_central.addresses import Addresses
from pilotage_central.api.app import make_app
from pilotage_central.api.edge import HOME, ProfileMaker
from pilotage_central.api.standby import make_standby_app
from pilotage_central.auth.authority import Authority
from pilotage_central.auth.certificates import Certificates
from pilotage_central.home import Home, advertised_urls, split_address
from pilotage_central.leadership import keep_leading
from pilotage_central.policy_file import watch_policy_forever
from pilotage_central.retention import retain_forever
from pilotage_central.service import Central
from pilotage_central.settings import Settings, read_settings
from pilotage_central.store.engine import Engine, LeadLostError, StoreUnavailableError
from pilotage_central.store.files import open_files
from pilotage_central.store.opening import check_format, connect, try_to_lead, wait_to_lead
from pilotage_common.api import Role, User
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.profiles import Profile, read_profile
from pilotage_common.secret_files import write_secret

log = logging.getLogger(__name__)

_Ready = Callable[[Sequence[str]], None]

_REFRESH_SECONDS = 0.5
_OWN_ROLES = (Role.PILOT, Role.ADMIN)


def _ignore(urls: Sequence[str]) -> None:
    pass


def run_central(
    home: Path,
    listen: str | None = None,
    advertise: Sequence[str] = (),
    store: str | None = None,
    ready: _Ready = _ignore,
) -> None:
    """Serves until SIGTERM or SIGINT. `ready` gets the URLs once the profiles are written."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)  # each pilot holds a socket
    with suppress(ValueError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    try:
        with suppress(asyncio.CancelledError):
            uvloop.run(_serve(Home(home), listen, advertise, store, ready))
    except StoreUnavailableError as error:
        raise RefusedError(f"cannot use the store: {error}") from None


class _Post:
    """What a central has whether it leads or not: its port, its names and its certificates."""

    def __init__(self, home: Home, settings: Settings, store: str) -> None:
        self.home, self.settings = home, settings
        self.listener = _listen(settings.listen)
        host, port = self.listener.getsockname()[:2]
        urls = advertised_urls(settings.advertise, host, port)
        shared = None if store.startswith("sqlite:") else home.centrals
        self.addresses = Addresses(shared, f"{host}-{port}", urls)
        hosts = [host, *(split_address(url)[0] for url in urls)]
        authority = Authority(home.private)
        self.certificates = Certificates(authority, hosts, settings.certificate, home.root)

    def make_profile(self, name: str, token: str) -> Profile:
        return Profile(
            name=name,
            urls=self.addresses.all,
            token=token,
            authority=self.certificates.trusted,
            system_authorities=self.certificates.system_authorities,
        )

    @asynccontextmanager
    async def serving(self, app: web.Application) -> AsyncIterator[None]:
        logging.getLogger("aiohttp.server").addFilter(_is_our_fault)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
        await runner.setup()
        upkeep = asyncio.create_task(self._refresh_forever())
        try:
            # A copy, so that callers queue at the port while one application replaces another.
            port, tls = self.listener.dup(), self.certificates.context
            await web.SockSite(runner, port, ssl_context=tls, backlog=4096).start()
            yield
        finally:
            upkeep.cancel()
            await runner.cleanup()

    async def _refresh_forever(self) -> None:
        while True:
            await asyncio.sleep(_REFRESH_SECONDS)
            for refresh in (self.certificates.refresh, self.addresses.refresh):
                try:
                    await asyncio.to_thread(refresh)
                except OSError as error:
                    log.warning("cannot use the home: %s", error)


async def _serve(
    home: Home, listen: str | None, advertise: Sequence[str], store: str | None, ready: _Ready
) -> None:
    if task := asyncio.current_task():
        for number in (signal.SIGTERM, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)
    settings = read_settings(home.config)
    settings = structs.replace(
        settings, listen=listen or settings.listen, advertise=tuple(advertise) or settings.advertise
    )
    store = store or settings.store or home.default_store()
    engine, post = await connect(store), None
    try:
        while True:
            try:
                post = await _stand_by(engine, post, lambda: _Post(home, settings, store))
                await _lead(engine, post, ready)
            except (LeadLostError, StoreUnavailableError) as error:
                log.error("no longer leading: %s", str(error) or "another central has taken over")
                ready = _ignore
                await engine.resign()
                gc.unfreeze()
                await asyncio.sleep(_REFRESH_SECONDS)  # a store that fails at once must not spin us
    finally:
        await engine.close()


async def _stand_by(engine: Engine, post: _Post | None, take_post: Callable[[], _Post]) -> _Post:
    """Returns once this central leads."""
    if not await try_to_lead(engine):
        async with AsyncExitStack() as stack:
            with suppress(RefusedError):  # the leader may have the port, until it stops
                post = post or take_post()
                await stack.enter_async_context(post.serving(make_standby_app(post.make_profile)))
            await wait_to_lead(engine)
    return post or take_post()


async def _lead(engine: Engine, post: _Post, ready: _Ready) -> None:
    home = post.home
    async with AsyncExitStack() as stack:
        duties = [asyncio.create_task(keep_leading(engine))]
        stack.callback(lambda: [duty.cancel() for duty in duties])
        await check_format(engine)
        vault_key = home.private / "deposits.key"
        files = await open_files(home.files, home.cache, post.settings.files)
        central = Central(engine, files, post.settings, vault_key, post.addresses)
        await central.load()
        central.supply.open(home.private, post.settings.retention)
        gc.freeze()
        work = (central.commit_forever(), central.tick_forever(), retain_forever(central))
        duties.append(asyncio.create_task(central.data.review_forever(central.now)))
        duties += map(asyncio.create_task, work)
        watching = (central.monitor.survey_forever(), central.mailer.send_forever())
        duties += map(asyncio.create_task, watching)
        duties.append(asyncio.create_task(watch_policy_forever(central, home.config)))
        app = make_app(central, post.make_profile)
        app[HOME] = home
        await stack.enter_async_context(post.serving(app))
        duties.append(asyncio.create_task(_publish_addresses(central, post, ready)))
        # A duty ends only by failing. The store is always whole, so stopping at once is safe.
        ended, _ = await asyncio.wait(duties, return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()


async def _publish_addresses(central: Central, post: _Post, ready: _Ready) -> None:
    """Writes the profiles, and again whenever a central joins or is forgotten."""
    home, urls = post.home, post.addresses.all
    await _write_profiles(central, home, post.make_profile)
    log.info("serving at %s; profiles are in %s", ", ".join(post.addresses.own), home.root)
    ready(post.addresses.own)
    while True:
        await asyncio.sleep(_REFRESH_SECONDS)
        if urls != post.addresses.all:
            urls = post.addresses.all
            for link in central.links.values():
                central.tell_addresses(link)
            for path in map(home.profile, _OWN_ROLES):
                with suppress(
                    InvalidError
                ):  # it was deleted or damaged, and the next start sees to it
                    _rewrite(path, structs.replace(read_profile(path), urls=urls))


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
    for role in _OWN_ROLES:
        name, path = role.value, home.profile(role.value)
        token = read_profile(path).token if path.exists() else ""
        if not accounts.find(token):
            accounts.put([User(name, role)])
            _, token = accounts.issue(name)
            await central.journal.settled()
        if path.exists():
            _rewrite(path, make_profile(name, token))
        else:
            write_secret(path, make_profile(name, token).as_text().encode())


def _rewrite(path: Path, profile: Profile) -> None:
    """In place, since a new file would shed the mount that hides it from jobs."""
    if path.read_bytes() != (text := profile.as_text().encode()):
        with path.open("r+b") as file:
            file.write(text)
            file.truncate()


def _is_our_fault(record: logging.LogRecord) -> bool:
    """Anyone can send a malformed request, and should not be able to fill the log with it."""
    return not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError))
