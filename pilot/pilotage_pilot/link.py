"""The pilot's connection to central. It only connects outward, and never stops trying."""

import asyncio
import hashlib
import io
import logging
import random
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Protocol, TypeVar

import aiohttp
from msgspec import DecodeError, json
from msgspec.msgpack import Decoder, encode

from pilotage_common.api import PREFIX, Problem
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.messages import MAX_FRAME, CentralMessage, Hello, PilotMessage, Welcome
from pilotage_common.networks import proxy_for
from pilotage_common.profiles import Profile
from pilotage_common.units import MB
from pilotage_pilot.staging.folders import open_inside

log = logging.getLogger(__name__)

_T = TypeVar("_T")

_PING_SECONDS = 15  # a central whose host is lost is given up half as long again after that
_CONNECT_SECONDS = 10
_MAX_PAUSE = 5.0
_AWAY = (aiohttp.ClientError, TimeoutError, ConnectionError)

_decode = Decoder(list[CentralMessage]).decode


class TransferError(Exception):
    """Central has answered, and trying again will not help."""


class Speaker(Protocol):
    def hello(self) -> Hello: ...

    def hear(self, frame: list[CentralMessage]) -> None: ...

    async def next_frame(self) -> list[PilotMessage]: ...


def _pauses() -> Iterator[float]:
    """With jitter, so that a restarted central is not met by every pilot at once."""
    pause = 0.1
    while True:
        yield pause * random.uniform(0.5, 1)
        pause = min(_MAX_PAUSE, pause * 1.5)


class Link:
    def __init__(self, profile: Profile) -> None:
        self.connected = False
        self.last_error = ""
        self.ever_connected = False
        self._urls = list(profile.urls)  # the leader may add to them
        self._url = profile.urls[0]
        self._authority = b64encode(profile.authority.encode()).decode()  # as one line
        self._transfers: dict[asyncio.Timeout, str] = {}  # with the central that each is using
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=profile.tls_context(), limit=33),
            headers={"Authorization": f"Bearer {profile.token}"},
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS, sock_read=300),
        )

    async def close(self) -> None:
        await self._session.close()

    async def converse(self, speaker: Speaker) -> None:
        """Returns once the speaker has nothing more to say. Raises RefusedError if turned away."""
        pauses, strangers = _pauses(), set[str]()
        while True:
            url = self._urls.pop(0)
            self._urls.append(url)
            try:
                return await self._converse_once(url, speaker)
            except aiohttp.ClientConnectorCertificateError as error:
                strangers.add(url)
                if not self.ever_connected and strangers >= set(self._urls):
                    cause = error.certificate_error
                    raise RefusedError(f"{url} is not the profile's central: {cause}") from None
                self._note_absence(error)
            except aiohttp.WSServerHandshakeError as error:
                if error.status in (401, 403):
                    raise RefusedError("central does not accept this profile for a pilot") from None
                self._note_absence(error)
            except _AWAY as error:
                self._note_absence(error)
            if self.connected:
                self.connected, pauses = False, _pauses()
            await asyncio.sleep(next(pauses) / len(self._urls))

    def job_environment(self) -> dict[str, str]:
        """What a job needs, beside its token, to reach central."""
        return {"PILOTAGE_CENTRAL": self._url, "PILOTAGE_CENTRAL_CA": self._authority}

    def use_token(self, token: str) -> None:
        self._session.headers["Authorization"] = f"Bearer {token}"

    async def ask(self, method: str, path: str, body: object, token: str = "") -> bytes:
        """Tries each central once. Raises ConnectionError if none answers."""
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        causes = []
        for url in dict.fromkeys([self._url, *self._urls]):
            try:
                async with (
                    asyncio.timeout(3 * _CONNECT_SECONDS),
                    self._session.request(
                        method,
                        url + PREFIX + path,
                        data=json.encode(body),
                        headers=headers,
                        proxy=proxy_for(url),
                    ) as response,
                ):
                    await _check(response)
                    return await response.read()
            except _AWAY as error:
                causes.append(f"{url}: {str(error) or 'no answer'}")
        raise ConnectionError("; ".join(causes))

    async def download(self, token: int, digest: str, path: Path, shelf: str = "files") -> None:
        """`shelf` is "files" for the job's sandbox, and "data" for its other inputs."""

        async def once(url: str) -> None:
            async with self._session.get(url, proxy=proxy_for(url)) as response:
                await _check(response)
                actual = hashlib.sha256()
                with path.open("wb") as file:
                    async for chunk in response.content.iter_any():
                        actual.update(chunk)
                        file.write(chunk)
            if actual.hexdigest() != digest:
                raise TransferError("central's copy does not match its hash")

        await self._persist(once, token, f"{shelf}/{digest}")

    async def upload(self, token: int, digest: str, folder: Path, name: str) -> None:
        async def chunks() -> AsyncIterator[bytes]:
            with open_inside(folder, name) as file:
                while chunk := file.read(MB):
                    yield chunk

        async def once(url: str) -> None:
            async with self._session.put(url, data=chunks(), proxy=proxy_for(url)) as response:
                await _check(response)

        await self._persist(once, token, f"files/{digest}")

    async def ask_about(self, token: int, question: str, kind: type[_T], body: object = None) -> _T:
        """Raises `InvalidError` in central's words, if the job may not have it."""
        answers: list[_T] = []

        async def once(url: str) -> None:
            data = io.BytesIO(json.encode(body))
            async with self._session.post(url, data=data, proxy=proxy_for(url)) as response:
                if 400 <= response.status < 500:
                    raise InvalidError(json.decode(await response.read(), type=Problem).error)
                response.raise_for_status()
                answers.append(json.decode(await response.read(), type=kind))

        await self._persist(once, token, question)
        return answers[-1]

    async def _persist(self, once: Callable[[str], Awaitable[None]], token: int, rest: str) -> None:
        for pause in _pauses():
            with suppress(*_AWAY):
                async with asyncio.timeout(None) as transfer:
                    self._transfers[transfer] = self._url
                    try:
                        await once(f"{self._url}{PREFIX}/pilot/attempts/{token}/{rest}")
                        return
                    finally:
                        del self._transfers[transfer]
            await asyncio.sleep(pause)

    def _follow(self, leader: str) -> None:
        """Transfers with a lost host would hang for minutes, so they start again at the leader."""
        self._url = leader
        for transfer, url in self._transfers.items():
            if url != leader and not transfer.expired():
                transfer.reschedule(0)

    async def _converse_once(self, url: str, speaker: Speaker) -> None:
        async with asyncio.timeout(2 * _CONNECT_SECONDS):
            socket = await self._session.ws_connect(
                f"{url}{PREFIX}/pilot/link",
                heartbeat=_PING_SECONDS,
                max_msg_size=MAX_FRAME,
                proxy=proxy_for(url),
            )
        async with socket:
            self._follow(url)
            await socket.send_bytes(encode([speaker.hello()]))
            self.connected = self.ever_connected = True
            self.last_error = ""
            log.info("connected to %s", self._url)
            tasks = [asyncio.create_task(each(socket, speaker)) for each in (self._listen, _speak)]
            try:
                ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
                for task in ended:
                    task.result()
            finally:
                for task in tasks:
                    task.cancel()

    async def _listen(self, socket: aiohttp.ClientWebSocketResponse, speaker: Speaker) -> None:
        async for received in socket:
            if received.type is not aiohttp.WSMsgType.BINARY:
                break
            try:
                frame = _decode(received.data)
            except DecodeError as error:
                raise RefusedError(f"this pilot cannot understand central: {error}") from None
            for message in frame:
                if isinstance(message, Welcome):
                    self._urls[:0] = [url for url in message.centrals if url not in self._urls]
            speaker.hear(frame)
        raise ConnectionError("the connection closed")

    def _note_absence(self, error: Exception) -> None:
        if not self.last_error:
            log.warning("central is away, and jobs run on: %s", error)
        self.last_error = str(error) or "no answer"


async def _speak(socket: aiohttp.ClientWebSocketResponse, speaker: Speaker) -> None:
    while frame := await speaker.next_frame():
        await socket.send_bytes(encode(frame))


async def _check(response: aiohttp.ClientResponse) -> None:
    if 400 <= response.status < 500:
        raise TransferError(f"central answered {response.status} {await response.text()}")
    response.raise_for_status()
