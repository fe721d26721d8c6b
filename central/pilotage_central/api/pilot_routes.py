"""The routes that pilots call: their link, and the files of the attempts that they hold."""

import asyncio
import logging
from collections.abc import Sequence
from contextlib import suppress
from itertools import count
from pathlib import Path

from aiohttp import WSMsgType, web
from msgspec import DecodeError, Struct
from msgspec.msgpack import Decoder, encode

from pilotage_central.api.edge import PILOTS, Call, Route
from pilotage_central.scheduler.records import PilotRecord
from pilotage_central.scheduler.work import Job
from pilotage_central.store.saving import file_uses
from pilotage_common import messages
from pilotage_common.errors import NotFoundError, RefusedError
from pilotage_common.messages import CentralMessage, Hello, Peeked, PilotMessage
from pilotage_common.spec import Digest

log = logging.getLogger(__name__)

_PEEK_SECONDS = 10
_HELLO_SECONDS = 60

_decode = Decoder(list[PilotMessage]).decode


class SocketLink:
    """Sends from a task of its own, so that a slow pilot holds up no other."""

    def __init__(self, socket: web.WebSocketResponse, token: str) -> None:
        self.token = token
        self.secret = b""
        self.open = True
        self._socket = socket
        self._frames: asyncio.Queue[bytes | None] = asyncio.Queue()
        self._peeks: dict[int, asyncio.Future[Peeked]] = {}
        self._requests = count()
        self.sender = asyncio.create_task(self._send_frames())

    def send(self, messages: Sequence[CentralMessage]) -> None:
        self._frames.put_nowait(encode(messages))

    def close(self) -> None:
        self.open = False
        self._frames.put_nowait(None)

    async def peek(self, token: int, stderr: bool, offset: int) -> Peeked | None:
        request = next(self._requests)
        self._peeks[request] = answer = asyncio.get_running_loop().create_future()
        self.send([messages.Peek(request, token, stderr, offset)])
        await asyncio.wait([answer], timeout=_PEEK_SECONDS)
        self._peeks.pop(request, None)
        return answer.result() if answer.done() else None

    def answer_peeks(self, frame: list[PilotMessage]) -> None:
        for message in frame if self._peeks else ():
            if isinstance(message, Peeked) and (answer := self._peeks.pop(message.request, None)):
                answer.set_result(message)

    async def _send_frames(self) -> None:
        with suppress(ConnectionError):
            while (frame := await self._frames.get()) is not None:
                await self._socket.send_bytes(frame)
        await self._socket.close()


async def link(call: Call) -> web.WebSocketResponse:
    socket = web.WebSocketResponse(max_msg_size=messages.MAX_FRAME, compress=False)
    await socket.prepare(call.request)
    connection = SocketLink(socket, call.token)
    try:
        first = await socket.receive(_HELLO_SECONDS)
        if first.type is WSMsgType.BINARY:
            await _converse(call, socket, connection, _hello(first.data))
    except (DecodeError, RefusedError) as error:
        log.warning("refusing a pilot at %s: %s", call.request.remote, error)
        connection.send([messages.Refusal(f"central cannot work with this pilot: {error}")])
    except TimeoutError:
        pass
    finally:
        connection.close()
        await connection.sender
    return socket


def _hello(data: bytes) -> Hello:
    match _decode(data):
        case [Hello(protocol=messages.PROTOCOL) as hello]:
            return hello
    raise RefusedError(f"central speaks protocol {messages.PROTOCOL}; upgrade the older of the two")


async def _converse(
    call: Call, socket: web.WebSocketResponse, connection: SocketLink, hello: Hello
) -> None:
    central, id = call.central, messages.pilot_id(hello.secret)
    scheduler = central.scheduler
    info = central.supply.ledger.admit(call.user, id, hello.info)
    if earlier := central.links.get(id):
        earlier.close()
    connection.secret = hello.secret
    central.links[id] = connection
    central.tell_addresses(connection)
    scheduler.connect(PilotRecord(id, call.user.name, info, hello.owner), hello.held, central.now())
    central.supply.drain_if_unwanted(id)
    central.journal.wake()
    log.info("pilot=%s site=%r connected holding=%d", id, info.site, len(hello.held))
    try:
        async for received in socket:
            pilot = scheduler.pilots.get(id)
            if received.type is not WSMsgType.BINARY or not connection.open or not pilot:
                break
            frame = _decode(received.data)
            connection.answer_peeks(frame)
            central.monitor.nodes.hear(pilot, frame)
            scheduler.hear(pilot, frame, central.now())
            central.journal.wake()
    finally:
        if central.links.get(id) is connection:
            del central.links[id]
            scheduler.disconnect(id, central.now())
            log.info("pilot=%s disconnected", id)


class _AttemptFile(Struct):
    token: int
    digest: Digest


def held_job(call: Call, token: int) -> Job:
    scheduler = call.central.scheduler
    job = scheduler.attempts.get(token)
    if job is None or scheduler.pilots[job.attempt.pilot].record.credential != call.user.name:
        raise NotFoundError("this pilot holds no such attempt")
    return job


async def download(call: Call) -> Path:
    query = call.query(_AttemptFile)
    job = held_job(call, query.token)
    if query.digest not in job.input_digests:
        raise NotFoundError("the attempt has no such input")
    return await call.central.files.fetch(job.submission.record.owner, query.digest)


async def upload(call: Call) -> None:
    central, query = call.central, call.query(_AttemptFile)
    record = held_job(call, query.token).submission.record
    await central.files.put(record.owner, query.digest, call.request.content.iter_any())
    held_job(call, query.token)
    central.journal.write(file_uses(record, [query.digest]))
    await central.journal.settled()


ROUTES = [
    Route("GET", "/pilot/link", PILOTS, link),
    Route("GET", "/pilot/attempts/{token}/files/{digest}", PILOTS, download),
    Route("PUT", "/pilot/attempts/{token}/files/{digest}", PILOTS, upload),
]
