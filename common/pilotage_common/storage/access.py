"""What each protocol offers, and what it is given."""

from collections.abc import Callable
from typing import BinaryIO, NamedTuple, Protocol

from pilotage_common.errors import RefusedError
from pilotage_common.units import MB

CHUNK = MB
SILENCE_SECONDS = 300

Sink = Callable[[bytes], object]
Progress = Callable[[int], object]  # told how many bytes of the file have moved so far


class StorageError(RefusedError):
    """`lasting`: the request is at fault, so neither a retry nor another site would help."""

    def __init__(self, message: str, lasting: bool) -> None:
        super().__init__(message)
        self.lasting = lasting


class Keys(NamedTuple):
    """The credentials that may be shown to one host."""

    token: str = ""
    proxy: str = ""
    secret: str = ""


class Access(Protocol):
    """One host. Failures are `OSError`s, with the usual subclasses where the cause is known."""

    def read(self, url: str, sink: Sink) -> None: ...

    def write(self, url: str, file: BinaryIO, size: int, progress: Progress) -> None:
        """Makes the folders that it needs, and replaces what was there."""

    def remove(self, url: str) -> None: ...


def pour(
    read: Callable[[int], bytes], sink: Sink, progress: Progress = int, size: int = CHUNK
) -> None:
    moved = 0
    while chunk := read(size):
        sink(chunk)
        progress(moved := moved + len(chunk))
