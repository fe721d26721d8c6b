"""Notices that another central has taken over from one that neither answers nor hangs up."""

import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_LOOK_SECONDS = 2


@contextmanager
def cut_off_when(replaced: Callable[[], bool], connection: socket.socket) -> Iterator[None]:
    """Asks `replaced` while the exchange lasts. A quick exchange costs no question."""
    done = threading.Event()

    def look() -> None:
        while not done.wait(_LOOK_SECONDS):
            if replaced() and not done.is_set():
                with suppress(OSError):
                    # Below TLS, whose state belongs to the thread that is reading.
                    socket.socket.shutdown(connection, socket.SHUT_RDWR)
                return

    threading.Thread(target=look, daemon=True).start()
    try:
        yield
    finally:
        done.set()
