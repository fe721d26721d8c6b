"""The short-lived credential of a pilot that a factory has sent."""

import asyncio
import logging
import os
import platform
import random
import secrets
import time

import msgspec

from pilotage_common.errors import RefusedError, UnreachableError
from pilotage_common.supply import NewCredential, Validity
from pilotage_pilot.link import Link, TransferError

log = logging.getLogger(__name__)

_RENEW_AFTER = 0.25  # of its life
_MAX_PAUSE = 30.0


class Credential:
    def __init__(self, link: Link, secret: str) -> None:
        self._link, self._token = link, secret
        self._seconds = 0.0

    async def trade(self, patience: float) -> None:
        """Spends the bootstrap secret."""
        try:
            await self._renew(patience)
        except TransferError as error:
            raise RefusedError(
                f"this pilot's secret has been used, has expired or was withdrawn: {error}"
            ) from None

    async def renew_forever(self) -> None:
        while True:
            await asyncio.sleep(self._seconds * _RENEW_AFTER * random.uniform(0.8, 1))
            try:
                await self._renew(float("inf"))
            except TransferError as error:
                log.warning("cannot renew this pilot's credential: %s", error)

    async def _renew(self, patience: float) -> None:
        bundle = os.environ.get("PILOTAGE_BUNDLE", "")
        wanted = NewCredential(secrets.token_urlsafe(32), platform.machine(), bundle)
        deadline, pause = time.monotonic() + patience, 0.2
        while True:
            try:
                answer = await self._ask(wanted)
                break
            except ConnectionError as error:
                if time.monotonic() > deadline:
                    raise UnreachableError(f"cannot reach central: {error}") from None
                pause = min(_MAX_PAUSE, pause * 1.5)
                await asyncio.sleep(pause * random.uniform(0.5, 1))
        self._token, self._seconds = (
            wanted.token,
            msgspec.json.decode(answer, type=Validity).seconds,
        )
        self._link.use_token(wanted.token)

    async def _ask(self, wanted: NewCredential) -> bytes:
        try:
            return await self._link.ask("POST", "/pilot/credential", wanted, self._token)
        except TransferError:
            # An earlier try may have spent the secret, and only its answer was lost.
            return await self._link.ask("POST", "/pilot/credential", wanted, wanted.token)
