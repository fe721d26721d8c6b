"""Runs a factory: a thread for each queue, so that one hung batch system holds up no other."""

import fcntl
import logging
import signal
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import FIRST_COMPLETED, ThreadPoolExecutor, wait

from pilotage_central.factory.config import Config
from pilotage_central.factory.keeper import Keeper
from pilotage_central.factory.sender import Sender
from pilotage_common.errors import ForbiddenError, PilotageError, RefusedError, UnauthenticatedError

log = logging.getLogger(__name__)


def run_factory(config: Config, senders: Sequence[Sender], ready: Callable[[], None]) -> None:
    """Serves until SIGTERM or SIGINT. Its pilots stay, and the next run finds them."""
    with open(config.state / "lock", "wb") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except (BlockingIOError, PermissionError):
            raise RefusedError(f"another factory is using {config.state}") from None
        keepers = {each.name: Keeper(each, config.interval, time.time) for each in senders}
        stop = threading.Event()
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: stop.set())
        ready()
        with ThreadPoolExecutor(len(keepers)) as pool:
            loops = [pool.submit(_keep, *each, config.interval, stop) for each in keepers.items()]
            wait(loops, return_when=FIRST_COMPLETED)
            stop.set()
        for loop in loops:
            loop.result()


def _keep(name: str, keeper: Keeper, interval: float, stop: threading.Event) -> None:
    trouble = ""
    while not stop.is_set():
        try:
            keeper.round(stop.is_set)
            trouble = ""
        except (UnauthenticatedError, ForbiddenError) as error:
            raise RefusedError(
                f"{error}. `pilotage admin site add` prints a site's profile"
            ) from None
        except (PilotageError, OSError) as error:
            if trouble != (trouble := str(error)):
                log.warning("queue=%s submits nothing, and keeps trying: %s", name, error)
        stop.wait(interval)
