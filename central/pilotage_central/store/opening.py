"""Opens the store that a URL names, and waits to be its only writer."""

import asyncio
import logging
from pathlib import Path

from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, StoreUnavailableError
from pilotage_central.store.sqlite import SqliteEngine
from pilotage_common.errors import InvalidError, RefusedError

log = logging.getLogger(__name__)


async def open_store(url: str) -> Engine:
    engine = await connect(url)
    try:
        if not await engine.lead():
            log.warning("another central is using this store; waiting for it to stop")
            while not await engine.lead():
                await asyncio.sleep(0.2)
        await _check_format(engine)
    except BaseException:
        await engine.close()
        raise
    return engine


async def connect(url: str) -> Engine:
    """The engine can read, but not write until it leads."""
    scheme, _, rest = url.partition("://")
    if scheme == "sqlite" and rest:
        return SqliteEngine(Path(rest))
    if scheme not in ("redis", "rediss", "unix"):
        raise InvalidError("a store is sqlite:///PATH, redis://HOST:PORT or rediss://HOST:PORT")
    from pilotage_central.store.redis import RedisEngine  # slow to import

    engine = RedisEngine(url)
    try:
        await engine.check_durability()
    except (StoreUnavailableError, RefusedError) as error:
        await engine.close()
        raise RefusedError(f"cannot use the store: {error}") from None
    return engine


async def _check_format(engine: Engine) -> None:
    stored = await engine.get(layout.FORMAT_KEY)
    if stored is None:
        await engine.commit({layout.FORMAT_KEY: b"%d" % layout.FORMAT})
    elif not stored.isdigit() or int(stored) > layout.FORMAT:
        raise RefusedError(
            f"the store has format {stored[:20].decode(errors='replace')}, and this Pilotage "
            f"reads up to {layout.FORMAT}: upgrade Pilotage"
        )
