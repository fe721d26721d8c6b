"""Keeps the leader's lease, and gives up leading when it cannot."""

import asyncio
import time

from pilotage_central.store.engine import Engine, LeadLostError, StoreUnavailableError

_RENEW_SECONDS = 1
_ANSWER_SECONDS = 3
# Far below a pilot's lease: a standby may be leading, and pilots must reach it in time.
_BLIND_SECONDS = 10


async def keep_leading(engine: Engine) -> None:
    """Ends only by raising LeadLostError."""
    failing_since = None
    while True:
        await asyncio.sleep(_RENEW_SECONDS)
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                await engine.lead()
        except (StoreUnavailableError, TimeoutError) as error:
            failing_since = failing_since or time.monotonic()
            if time.monotonic() - failing_since >= _BLIND_SECONDS:
                raise LeadLostError(f"the store does not answer ({error})") from None
        else:
            failing_since = None
