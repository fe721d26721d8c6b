"""Opens the store that a URL names, and waits to be its only writer."""

import asyncio
import logging
from pathlib import Path

from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, StoreUnavailableError
from pilotage_central.store.sqlite import SqliteEngine
from pilotage_common.errors import InvalidError, RefusedError

log = logging.getLogger(__name__)

HALF_FILLED = b"half-filled"  # in place of the format


async def open_store(url: str) -> Engine:
    engine = await connect(url)
    try:
        if not await try_to_lead(engine):
            await wait_to_lead(engine)
        await check_format(engine)
    except BaseException:
        await engine.close()
        raise
    return engine


async def try_to_lead(engine: Engine) -> bool:
    try:
        return await engine.lead()
    except StoreUnavailableError:
        return False


async def wait_to_lead(engine: Engine) -> None:
    told = ""
    while True:
        try:
            if await engine.lead():
                return
            cause = "another central is using this store"
        except StoreUnavailableError as error:
            cause = str(error)
        if cause != told:
            log.warning("standing by: %s", told := cause)
        await asyncio.sleep(0.2)


async def connect(url: str) -> Engine:
    """The engine can read, but not write until it leads."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest:
        return SqliteEngine(Path(rest))
    if scheme not in ("redis", "rediss", "unix", "redis+sentinel", "rediss+sentinel"):
        raise InvalidError(
            "a store is sqlite:///PATH, redis://HOST:PORT, rediss://HOST:PORT or "
            "redis+sentinel://HOST:PORT,HOST:PORT/NAME"
        )
    from pilotage_central.store.redis import RedisEngine  # slow to import

    engine = RedisEngine(url)
    try:
        await engine.open()
    except (StoreUnavailableError, RefusedError) as error:
        await engine.close()
        raise RefusedError(f"cannot use the store: {error}") from None
    return engine


async def check_format(engine: Engine) -> None:
    stored = await engine.get(layout.FORMAT_KEY)
    if stored is None:
        await engine.commit({layout.FORMAT_KEY: b"%d" % layout.FORMAT})
    elif stored == HALF_FILLED:
        raise RefusedError("a restore or a move into this store did not finish: run it again")
    elif not stored.isdigit() or int(stored) > layout.FORMAT:
        raise RefusedError(
            f"the store has format {stored[:20].decode(errors='replace')}, and this Pilotage "
            f"reads up to {layout.FORMAT}: upgrade Pilotage"
        )
