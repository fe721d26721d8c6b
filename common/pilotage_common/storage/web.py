"""HTTP and WebDAV."""

import asyncio
import io
import os
import re
import ssl
import tempfile
from collections.abc import Callable, Coroutine
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import aiohttp
from fsspec.asyn import sync
from fsspec.implementations.http import HTTPFileSystem

from pilotage_common.storage.access import CHUNK, SILENCE_SECONDS, Keys, Progress, Sink

_NO_PARENT = (404, 409)
_BUSY = (408, 423, 429)
_GRID_AUTHORITIES = "/etc/grid-security/certificates"


class Access:
    """fsspec holds the session. Its own PUT has no length and cannot follow a redirect."""

    def __init__(self, url: str, keys: Keys) -> None:
        self._token = keys.token if _http(url).startswith("https:") else ""
        self._files = HTTPFileSystem(
            client_kwargs={
                "trust_env": True,  # for a site's proxy
                "auto_decompress": False,
                "headers": {"Accept-Encoding": "identity"},
                "timeout": aiohttp.ClientTimeout(sock_connect=20, sock_read=SILENCE_SECONDS),
            },
            skip_instance_cache=True,
        )
        self._tls = _tls_context(keys.proxy)

    def read(self, url: str, sink: Sink) -> None:
        self._run(self._read, _http(url), sink)

    def write(self, url: str, file: BinaryIO, size: int, progress: Progress) -> None:
        self._run(self._write, _http(url), file, progress)

    def remove(self, url: str) -> None:
        self._check(self._run(self._status, "DELETE", _http(url)))

    def _run(self, work: Callable[..., Coroutine[Any, Any, Any]], *arguments: object) -> Any:
        try:
            return sync(self._files.loop, work, *arguments)
        except (aiohttp.ClientError, asyncio.TimeoutError) as error:  # noqa: UP041 - fsspec's kind
            raise ConnectionError(str(error) or "timed out") from None

    async def _request(self, method: str, url: str, **options: Any) -> aiohttp.ClientResponse:
        # aiohttp drops this header when a redirect leads to another origin.
        headers = {"Authorization": f"Bearer {self._token}"} if self._token else {}
        session: aiohttp.ClientSession = await self._files.set_session()
        return await session.request(method, url, headers=headers, ssl=self._tls, **options)

    async def _status(self, method: str, url: str, **options: Any) -> int:
        async with await self._request(method, url, **options) as response:
            return response.status

    async def _read(self, url: str, sink: Sink) -> None:
        async with await self._request("GET", url) as response:
            self._check(response.status)
            async for chunk in response.content.iter_chunked(CHUNK):
                sink(chunk)

    async def _write(self, url: str, file: BinaryIO, progress: Progress) -> None:
        # Servers differ in how they refuse a PUT into a missing folder, so it is made first.
        await self._make_folder(url.partition("?")[0].rpartition("/")[0])
        with _Body(file, progress) as body:
            self._check(await self._status("PUT", url, data=body, expect100=True))

    async def _make_folder(self, url: str) -> None:
        """Only the PUT that follows can tell whether a refusal here matters."""
        if urlsplit(url).path.strip("/") and await self._status("MKCOL", url + "/") in _NO_PARENT:
            await self._make_folder(url.rpartition("/")[0])
            await self._status("MKCOL", url + "/")

    def _check(self, status: int) -> None:
        answer = f"the server answered {status}"
        if status in (401, 403):
            hint = "" if self._token else "; no token was sent, see `pilotage credential put -h`"
            raise PermissionError(answer + hint)
        if status in (404, 410):
            raise FileNotFoundError(f"{answer}: no such file")
        if status >= 300:
            lasting = status < 500 and status not in _BUSY
            raise (PermissionError if lasting else ConnectionError)(answer)


class _Body(io.BufferedReader):
    """A second handle on a file, since aiohttp closes what it sends."""

    def __init__(self, file: BinaryIO, progress: Progress) -> None:
        super().__init__(io.FileIO(os.dup(file.fileno())))
        self._progress = progress
        self.seek(0)

    def read(self, size: int | None = -1) -> bytes:
        chunk = super().read(size)
        self._progress(self.tell())
        return chunk


def _http(url: str) -> str:
    return re.sub(r"(?i)^(?:dav|http)(s?):", lambda match: f"http{match[1].lower()}:", url)


def _tls_context(proxy: str) -> ssl.SSLContext:
    context = ssl.create_default_context()
    context.load_verify_locations(capath=os.environ.get("X509_CERT_DIR", _GRID_AUTHORITIES))
    if proxy:
        with tempfile.NamedTemporaryFile("w") as file:  # ssl reads a key only from a file
            print(proxy, file=file, flush=True)
            context.load_cert_chain(file.name)
    return context
