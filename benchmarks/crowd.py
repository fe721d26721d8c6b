"""Simulated pilots on real TLS sockets. Each has one core, and finishes a job at once."""

import asyncio
import os
import time

import uvloop
from msgspec.msgpack import Decoder, encode

from pilotage_common import messages
from pilotage_common.api import PREFIX
from pilotage_common.profiles import read_profile
from pilotage_common.resources import Resources
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.units import GB

_decode = Decoder(list[messages.CentralMessage]).decode
_ONE_CORE = Resources(1, 4 * GB, 10 * GB)
_DONE = Result(Ending(exit_code=0), Usage(3600, 3600))


class SimulatedPilot(asyncio.Protocol):
    """Speaks WebSocket by hand, since the cores that it shares with central are being measured."""

    def __init__(self, crowd, site):
        self._crowd, self._site, self._buffer, self._seen = crowd, site, b"", 0
        self._upgraded = False
        self.welcomed = asyncio.get_running_loop().create_future()

    def connection_made(self, transport):
        self.transport = transport
        transport.write(
            f"GET {PREFIX}/pilot/link HTTP/1.1\r\nHost: localhost\r\nUpgrade: websocket\r\n"
            "Connection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {'A' * 22}==\r\n"
            f"Authorization: Bearer {self._crowd.token}\r\n\r\n".encode()
        )

    def send(self, *frame):
        body = encode(frame)
        length = bytes([128 + len(body)]) if len(body) < 126 else b"\xfe" + len(body).to_bytes(2)
        self.transport.write(b"\x82" + length + bytes(4) + body)

    def ask(self, *news):
        self.send(*news, messages.Offer(self._seen, _ONE_CORE, 86400))

    def data_received(self, data):
        self._buffer += data
        if not self._upgraded:
            if b"\r\n\r\n" not in self._buffer:
                return
            self._upgraded, self._buffer = True, self._buffer.partition(b"\r\n\r\n")[2]
            info = messages.PilotInfo(self._site, _ONE_CORE, {"host": os.urandom(4).hex()})
            self.send(messages.Hello(messages.PROTOCOL, os.urandom(16), info))
        while len(buffer := self._buffer) >= 4:
            start, length = (2, buffer[1]) if buffer[1] < 126 else (4, int.from_bytes(buffer[2:4]))
            if len(buffer) < start + length:
                return
            self._buffer = buffer[start + length :]
            for message in _decode(buffer[start : start + length]):
                self._hear(message)

    def _hear(self, message):
        if isinstance(message, messages.Assign):
            self._seen += 1
            if self._crowd.count_match():
                self.ask(messages.Finished(message.grants[0].token, _DONE))
        elif isinstance(message, messages.Welcome) and not self.welcomed.done():
            self.welcomed.set_result(None)


class _Crowd:
    def __init__(self, token, matches):
        self.token, self._left = token, matches
        self.finished = asyncio.Event()

    def count_match(self):
        self._left -= 1
        if self._left == 0:
            self.finished.set()
        return self._left > 0


def matches_a_second(grid, pilots, sites, matches):
    async def measure():
        profile, loop = read_profile(grid.pilot_profile), asyncio.get_running_loop()
        crowd, tls, everyone = _Crowd(profile.token, matches), profile.tls_context(), []
        for number in range(pilots):
            pilot = SimulatedPilot(crowd, sites[number % len(sites)])
            await loop.create_connection(lambda p=pilot: p, "127.0.0.1", grid.port, ssl=tls)
            everyone.append(pilot)
        await asyncio.gather(*(pilot.welcomed for pilot in everyone))
        began = time.perf_counter()
        for pilot in everyone:
            pilot.ask()
        await asyncio.wait_for(crowd.finished.wait(), 120)
        seconds = time.perf_counter() - began
        for pilot in everyone:
            pilot.send(messages.Goodbye())
            pilot.transport.close()
        await asyncio.sleep(0.5)
        return matches / seconds

    return uvloop.run(measure())
