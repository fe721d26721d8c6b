"""Sends central the input files that it lacks."""

from collections.abc import Iterator, Mapping
from functools import partial

from pilotage.connection import CHUNK, Body, Connection
from pilotage.sandbox import LocalFile
from pilotage_common.api import Digests
from pilotage_common.errors import InvalidError


def upload_missing(connection: Connection, files: Mapping[str, LocalFile]) -> None:
    for digest in connection.call("POST", "/files/missing", Digests, Digests(list(files))).digests:
        body = Body(files[digest].size, partial(_chunks, files[digest]))
        try:
            connection.exchange("PUT", f"/files/{digest}", b"".join, body)
        except InvalidError as error:
            raise InvalidError(f"cannot send {files[digest].path}: {error}") from None


def _chunks(file: LocalFile) -> Iterator[bytes]:
    """Yields exactly the size that was announced, or central would wait for the rest."""
    left = file.size
    try:
        with open(file.path, "rb") as opened:
            while chunk := opened.read(min(CHUNK, left)):
                left -= len(chunk)
                yield chunk
    except OSError as error:
        raise InvalidError(f"it can no longer be read: {error.strerror}") from None
    if left:
        raise InvalidError("it shrank while being sent")
