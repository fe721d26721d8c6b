"""What the pilot and a runner say over their socket: MessagePack, each behind its length."""

import signal
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from msgspec import Struct
from msgspec.msgpack import Decoder, encode

_T = TypeVar("_T")

# How batch systems end a slot, or warn of its end. They may signal every process in it.
LEAVE_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)


class Setup(Struct, frozen=True):
    """How a new runner confines itself."""

    folder: str  # the parent of its jobs' folders
    namespaces: bool
    user: tuple[int, int] | None = None  # the uid and gid that jobs get when the pilot is root
    cover: str = ""  # an ancestor of `folder`, of which jobs see nothing else
    hidden: tuple[str, ...] = ()
    read_only: tuple[str, ...] = ()
    cgroup: str = ""  # the parent of its jobs' groups


class Step(Struct, frozen=True, array_like=True):
    name: str
    program: str
    words: tuple[str, ...] = ()
    shell_text: str = ""  # in place of `words`
    expand: bool = False


class Launch(Struct, tag=True, array_like=True):
    folder: str  # a name in the runner's folder
    workload: int
    steps: tuple[Step, ...]
    environment: dict[str, str]
    stdin: str | None
    stdout: str
    stderr: str
    cpus: tuple[int, ...]
    staged: bool  # the pilot has made the folder
    collected: bool  # the pilot will look in it for outputs
    grace: float
    idle_priority: bool = False
    cgroup: str = ""  # a path below the runner's `Setup.cgroup`
    census_cpus: tuple[int, ...] = ()  # where to record processes
    container: tuple[str, ...] = ()  # the command that each step runs under


class Terminate(Struct, tag=True, array_like=True):
    grace: float


class Signal(Struct, tag=True, array_like=True):
    number: int


class Born(Struct, tag=True, array_like=True):
    pid: int  # as the pilot sees it


class Ready(Struct, tag=True, array_like=True):
    error: str = ""


class Exit(Struct, tag=True, array_like=True):
    """Sent when the job has no process left."""

    step: str = ""  # the last that was tried
    status: int = 0  # its exit code, or minus its signal
    error: str = ""  # why it could not start
    site_error: bool = False
    interrupted: bool = False  # `Terminate` came before its last step had ended
    wall_seconds: float = 0
    cpu_seconds: float = 0
    reaped_seconds: float = 0  # the part of that which the runner's rusage shows
    largest_process: int = 0
    read_bytes: int = 0
    written_bytes: int = 0
    streams: list[bytes] | None = None  # None: the folder is left for the pilot
    tidy: bool = True  # False: the job left something outside its folder, so retire the runner
    census: dict[str, Any] | None = None


Order = Launch | Terminate | Signal
Report = Born | Ready | Exit


def frame(message: Order | Report) -> bytes:
    body = encode(message)
    return len(body).to_bytes(4, "little") + body


class Unframer(Generic[_T]):
    def __init__(self, decoder: Decoder[_T]) -> None:
        self._decode = decoder.decode
        self._buffer = bytearray()

    def feed(self, data: bytes) -> Iterator[_T]:
        buffer = self._buffer
        buffer += data
        while len(buffer) >= (end := 4 + int.from_bytes(buffer[:4], "little")):
            message = self._decode(buffer[4:end])
            del buffer[:end]
            yield message
