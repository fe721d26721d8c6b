"""Applies changes to the `[policy]` section of `config.toml` while central runs."""

import asyncio
import logging
from pathlib import Path

from pilotage_central.service import Central
from pilotage_central.settings import read_settings
from pilotage_common.errors import InvalidError

log = logging.getLogger(__name__)

_LOOK_SECONDS = 0.5


def reload_policy(central: Central, config: Path) -> bool:
    """Returns whether the policy changed. If the file is wrong, the old policy stays."""
    policy = read_settings(config).policy
    if changed := policy != central.scheduler.policy:
        central.scheduler.set_policy(policy, central.now())
        central.journal.wake()
        log.info("policy reloaded from %s", config)
    return changed


async def watch_policy_forever(central: Central, config: Path) -> None:
    seen = tried = None
    while True:
        await asyncio.sleep(_LOOK_SECONDS)
        before, seen = seen, _stamp(config)
        # It must stand still for one look, or a half-written file could be taken for the policy.
        if seen and seen == before and seen != tried:
            tried = seen
            try:
                reload_policy(central, config)
            except InvalidError as error:
                log.error("keeping the old policy: %s", error)


def _stamp(config: Path) -> tuple[int, int, int] | None:
    try:
        status = config.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
