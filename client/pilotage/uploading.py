"""Sends central the input files that it lacks: small ones in bundles, large ones streamed."""

from collections.abc import Iterator, Mapping
from functools import partial
from hashlib import sha256

from pilotage.connection import CHUNK, Body, Connection
from pilotage.sandbox import LocalFile
from pilotage_common.api import MAX_BUNDLE_FILES, MAX_BUNDLED_FILE, Bundle, Digests
from pilotage_common.errors import InvalidError


def upload_missing(connection: Connection, files: Mapping[str, LocalFile]) -> None:
    missing = connection.call("POST", "/files/missing", Digests, Digests(list(files))).digests
    small = []
    for digest in missing:
        if (file := files[digest]).size <= MAX_BUNDLED_FILE:
            small.append(digest)
        else:
            body = Body(file.size, partial(_chunks, file, digest))
            connection.exchange("PUT", f"/files/{digest}", b"".join, body)
    for start in range(0, len(small), MAX_BUNDLE_FILES):
        digests = small[start : start + MAX_BUNDLE_FILES]
        contents = [b"".join(_chunks(files[digest], digest)) for digest in digests]
        connection.call("POST", "/files", type(None), Bundle(contents))


def _chunks(file: LocalFile, digest: str) -> Iterator[bytes]:
    """Yields exactly the bytes that were hashed, or raises."""
    left, actual = file.size, sha256()
    try:
        with open(file.path, "rb") as opened:
            while chunk := opened.read(min(CHUNK, left)):
                left -= len(chunk)
                actual.update(chunk)
                yield chunk
    except OSError as error:
        raise InvalidError(f"cannot send {file.path}: {error.strerror}") from None
    if actual.hexdigest() != digest:
        raise InvalidError(f"cannot send {file.path}: it has changed since it was read")
