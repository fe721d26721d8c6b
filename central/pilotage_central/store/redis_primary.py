"""The connection to Redis's primary, which under Sentinel may become another server."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Annotated, Any
from urllib.parse import parse_qsl, unquote, urlencode, urlsplit

import msgspec
from msgspec import Meta, Struct
from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.asyncio.sentinel import Sentinel
from redis.backoff import NoBackoff

from pilotage_central.store.engine import StoreUnavailableError
from pilotage_common.errors import InvalidError, RefusedError

log = logging.getLogger(__name__)

_SENTINEL_PORT = 26379
_ASK_SECONDS = 0.25
_SENTINEL_SECONDS = 1
_SAFE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}


class _Options(Struct):
    """Ours among the URL's parameters. The others are redis-py's."""

    replicas: Annotated[int, Meta(ge=0, le=100)] | None = None
    sentinel_password: str | None = None


@contextmanager
def translated() -> Iterator[None]:
    task = asyncio.current_task()
    cancellations = task.cancelling() if task else 0
    try:
        yield
    except RedisError as error:
        raise StoreUnavailableError(f"Redis: {error}") from error
    finally:
        # redis-py uses asyncio.wait_for, which in Python 3.11 can swallow a cancellation. Central
        # would then ignore SIGTERM, or a duty would outlive its term.
        if task and task.cancelling() > cancellations:
            raise asyncio.CancelledError


class Primary:
    def __init__(self, url: str) -> None:
        self._sentinel: Any = None
        self._address = ""
        self._follower: asyncio.Task[None] | None = None
        try:
            self._read(url)
            self.redis = self._client(self._hosts[0])
        except (ValueError, TypeError, msgspec.ValidationError) as error:
            raise InvalidError(f"the store's URL is wrong: {error}") from None

    async def open(self) -> None:
        if self._sentinel:
            await self._find()
            self._follower = asyncio.create_task(self._follow())
        else:
            await _check_durability(self.redis)

    async def close(self) -> None:
        if self._follower:
            self._follower.cancel()
        for client in (self.redis, *(self._sentinel.sentinels if self._sentinel else ())):
            await client.aclose()

    def _read(self, url: str) -> None:
        scheme, _, rest = url.partition("://")
        place, _, query = rest.partition("?")
        given = dict(parse_qsl(query))
        options = msgspec.convert(given, _Options, strict=False)
        theirs = {name: given[name] for name in given if name not in _Options.__struct_fields__}
        self._scheme, _, sentinel = scheme.partition("+")
        self._query, self._login, self._hosts = urlencode(theirs), "", [place]
        self.replicas = int(bool(sentinel)) if options.replicas is None else options.replicas
        if not sentinel:
            return
        login, at, hosts_and_name = place.rpartition("@")
        hosts, _, name = hosts_and_name.partition("/")
        self._login, self._hosts, self._service = login + at, hosts.split(","), unquote(name)
        parsed = [urlsplit(f"//{host}") for host in self._hosts]
        if not (name and all(each.hostname for each in parsed)):
            raise ValueError("write it like redis+sentinel://HOST:PORT,HOST:PORT/NAME")
        tls = {name: value for name, value in theirs.items() if name.startswith("ssl_")}
        self._sentinel = Sentinel(
            [(str(each.hostname), each.port or _SENTINEL_PORT) for each in parsed],
            sentinel_kwargs={
                "password": options.sentinel_password,
                "socket_timeout": _SENTINEL_SECONDS,
                "socket_connect_timeout": _SENTINEL_SECONDS,
                "retry": Retry(NoBackoff(), 0),
                "ssl": self._scheme == "rediss",
                **tls,
            },
        )

    def _client(self, address: str) -> Any:
        pool: Any = BlockingConnectionPool.from_url(
            f"{self._scheme}://{self._login}{address}?{self._query}",
            max_connections=16,
            socket_timeout=30,
            socket_connect_timeout=2,
            # Under Sentinel a second try would go to the server that has just been given up.
            retry=Retry(NoBackoff(), 0 if self._sentinel else 1),
        )
        pool.make_connection()  # it sends nothing, and refuses parameters that it does not know
        return Redis.from_pool(pool)

    async def _find(self) -> None:
        with translated():
            host, port = await self._sentinel.discover_master(self._service)
        address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        if address == self._address:
            return
        client = self._client(address)
        try:
            async with asyncio.timeout(2 * _SENTINEL_SECONDS):
                await _check_durability(client)
            self.redis, client, self._address = client, self.redis, address
            log.info("Redis's primary is %s", address)
        except TimeoutError:
            raise StoreUnavailableError(f"Redis: {address} does not answer") from None
        finally:
            with suppress(RedisError):
                await client.aclose()  # also ends the calls that hang on a lost primary

    async def _follow(self) -> None:
        told = ""
        while True:
            await asyncio.sleep(_ASK_SECONDS)
            try:
                await self._find()
            except StoreUnavailableError:
                pass  # whoever needs the store meanwhile says so
            except RefusedError as error:
                if str(error) != told:
                    log.error("will not use the new primary: %s", told := str(error))


async def _check_durability(redis: Any) -> None:
    """Refuses a server that could lose what it has acknowledged."""
    with translated():
        settings = await redis.config_get(*_SAFE_SETTINGS)
    wrong = [
        f"set `{name} {safe}` (it is {settings.get(name)})"
        for name, safe in _SAFE_SETTINGS.items()
        if settings.get(name) != safe
    ]
    if wrong:
        raise RefusedError(f"this Redis could lose jobs. In redis.conf, {', '.join(wrong)}")
