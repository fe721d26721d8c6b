"""Sends the start and the end of the pilot's log to central, while it lives and as it leaves."""

import asyncio
import logging
import random
from contextlib import suppress

from pilotage_common.logs import EveryLine
from pilotage_common.supply import MAX_LOG, LogUpload, clipped
from pilotage_pilot.link import Link, TransferError

_FIRST_SECONDS, _LATER_SECONDS = 1.0, 60.0  # between uploads; the pause doubles


class Logbook(logging.Handler):
    """Records while it is open, in `with`."""

    def __init__(self, link: Link, secret: bytes) -> None:
        super().__init__()
        self.setFormatter(EveryLine())
        self._link, self._secret = link, secret
        self._text = bytearray()
        self._unsent = False

    def __enter__(self) -> "Logbook":
        logging.getLogger().addHandler(self)
        return self

    def __exit__(self, *error: object) -> None:
        logging.getLogger().removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self._text += f"{self.format(record)}\n".encode(errors="replace")
        self._unsent = True
        if len(self._text) > 2 * MAX_LOG:
            self._text = bytearray(clipped(bytes(self._text)))

    async def send_forever(self) -> None:
        pause = _FIRST_SECONDS
        while True:
            await asyncio.sleep(pause * random.uniform(0.7, 1))
            if self._unsent and self._link.connected:
                await self.send(_LATER_SECONDS)
                pause = min(_LATER_SECONDS, 2 * pause)

    async def send(self, patience: float, jobs: int = 0, left_because: str = "") -> None:
        """A log that cannot be sent harms no job."""
        upload = LogUpload(self._secret, clipped(bytes(self._text)), jobs, left_because[:1000])
        self._unsent = False
        with suppress(ConnectionError, TimeoutError, TransferError):
            async with asyncio.timeout(patience):
                await self._link.ask("PUT", "/pilot/log", upload)
                return
        self._unsent = True
