"""The process that contacts storage for one job, with that job's user and view of the files.

So an address can reach nothing that the job could not. It holds no credential of the pilot's,
and is handed each local file already open.
"""

# Python would load these two on first use, when the jobs' user may be unable to read them.
import concurrent.futures.thread  # noqa: F401
import encodings.idna  # noqa: F401
import os
import socket
from contextlib import suppress
from math import inf
from typing import BinaryIO, Literal

from msgspec import Struct
from msgspec.msgpack import decode, encode

from pilotage_common.credentials import Deposits
from pilotage_common.storage.access import StorageError
from pilotage_common.storage.transfers import Storage, TooLargeError
from pilotage_pilot.runner import confinement, linux
from pilotage_pilot.runner.protocol import Setup

MAX_MESSAGE = 512 * 1024
_LONGEST_ERROR = 1000


class Start(Struct):
    setup: Setup
    urls: list[str]  # one for each host that it may be sent to
    deposits: Deposits


class Order(Struct):
    verb: Literal["download", "upload", "remove"]
    url: str
    deposits: Deposits
    checksum: str = ""
    limit: float = inf


class Outcome(Struct):
    error: str = ""
    lasting: bool = False
    too_large: bool = False


def main() -> None:
    link = socket.socket(fileno=0)
    storage = _confined(decode(link.recv(MAX_MESSAGE), type=Start))
    with suppress(ConnectionError):
        while (received := socket.recv_fds(link, MAX_MESSAGE, 1))[0]:
            order, [descriptor] = decode(received[0], type=Order), received[1]
            with open(descriptor, "wb" if order.verb == "download" else "rb") as file:
                outcome = _obey(storage, order, file)
            link.send(encode(outcome))
    os._exit(0)


def _confined(start: Start) -> Storage:
    setup, storage = start.setup, Storage(start.deposits)
    if setup.namespaces:
        confinement.enter_namespaces()
        if child := os.fork():
            os.waitpid(child, 0)
            os._exit(0)
    # The jobs' user may be unable to read the libraries, so they load first. Nothing connects yet.
    for url in start.urls:
        with suppress(StorageError, OSError, ValueError):  # its transfer will report it
            storage.access(url)
    if setup.namespaces:
        confinement.arrange_mounts(setup)
    if setup.user:
        confinement.become(*setup.user)
        os.setresuid(*[setup.user[0]] * 3)
    linux.forbid_tracing()
    return storage


def _obey(storage: Storage, order: Order, file: BinaryIO) -> Outcome:
    storage.deposits = order.deposits
    try:
        if order.verb == "download":
            storage.download(order.url, file, order.checksum, order.limit)
        elif order.verb == "upload":
            storage.upload(order.url, file, order.checksum)
        else:
            storage.remove(order.url)
    except StorageError as error:
        return Outcome(str(error)[:_LONGEST_ERROR], error.lasting, isinstance(error, TooLargeError))
    return Outcome()
