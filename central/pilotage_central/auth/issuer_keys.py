"""An issuer's signing keys, found by OIDC discovery and cached as the WLCG profile advises."""

import asyncio
import logging
import ssl
import time
from math import inf
from typing import Any, TypeVar

import aiohttp
import jwt
import msgspec
from msgspec import Struct

from pilotage_common.errors import UnauthenticatedError, UnreachableError
from pilotage_common.networks import is_protected, proxy_for
from pilotage_common.units import DAY, HOUR, MB

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_REFRESH_SECONDS, _KEEP_SECONDS = 6 * HOUR, 2 * DAY
_RETRY_SECONDS = 5  # so that tokens with unknown keys cannot make us flood the issuer
_FETCH_SECONDS = 10


class _Configuration(Struct):
    issuer: str
    jwks_uri: str


class _KeySet(Struct):
    keys: list[dict[str, Any]]


class IssuerKeys:
    def __init__(self, url: str, authority: str) -> None:
        self._url = url
        self._tls = ssl.create_default_context(cadata=authority or None)
        self._keys: dict[str | None, jwt.PyJWK] = {}
        self._fetched_at = self._tried_at = -inf
        self._fetching: asyncio.Task[None] | None = None
        self._failure = ""

    async def get(self, id: str) -> jwt.PyJWK:
        now = time.monotonic()
        if now - self._fetched_at > _KEEP_SECONDS:
            self._keys = {}
        due = id not in self._keys or now - self._fetched_at > _REFRESH_SECONDS
        idle = self._fetching is None or self._fetching.done()
        if due and idle and now - self._tried_at >= _RETRY_SECONDS:
            self._tried_at, self._fetching = now, asyncio.create_task(self._fetch())
        if id not in self._keys and self._fetching:
            await asyncio.shield(self._fetching)
        if id in self._keys:
            return self._keys[id]
        if self._failure:
            raise UnreachableError(f"central cannot get the keys of {self._url}: {self._failure}")
        raise UnauthenticatedError(f"{self._url} does not publish the key that signed this token")

    async def _fetch(self) -> None:
        discovery = f"{self._url.rstrip('/')}/.well-known/openid-configuration"
        try:
            async with asyncio.timeout(_FETCH_SECONDS), aiohttp.ClientSession() as session:
                found = await self._read(session, discovery, _Configuration)
                if found.issuer != self._url:
                    raise ValueError(f"it calls itself {found.issuer!r}")
                keys = jwt.PyJWKSet((await self._read(session, found.jwks_uri, _KeySet)).keys)
        except (
            aiohttp.ClientError,
            OSError,
            ValueError,
            msgspec.DecodeError,
            jwt.PyJWTError,
        ) as error:
            self._failure = str(error) or "it does not answer"
            log.warning("cannot get the keys of %s: %s", self._url, self._failure)
        else:
            self._keys = {key.key_id: key for key in keys.keys if key.public_key_use != "enc"}
            self._fetched_at, self._failure = time.monotonic(), ""

    async def _read(self, session: aiohttp.ClientSession, url: str, kind: type[_T]) -> _T:
        if not is_protected(url):
            raise ValueError(f"{url} is not https")
        request = session.get(url, ssl=self._tls, proxy=proxy_for(url), allow_redirects=False)
        async with request as response:
            if response.status != 200:
                raise ValueError(f"{url} answered {response.status}")
            body = b""
            async for chunk in response.content.iter_any():
                if len(body := body + chunk) > MB:
                    raise ValueError(f"the answer of {url} is too long")
        return msgspec.json.decode(body, type=kind)
