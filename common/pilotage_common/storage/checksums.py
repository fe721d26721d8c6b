"""Checksums, written as "sha256:HEX", "md5:HEX" or "adler32:HEX"."""

import hashlib
import zlib
from typing import BinaryIO

from pilotage_common.storage.access import Progress, pour


class Tally:
    """Counts and sums the bytes that it is given, by the algorithm of `like`."""

    def __init__(self, like: str = "") -> None:
        self.size = 0
        self._algorithm = like.partition(":")[0] or "sha256"
        self._adler = zlib.adler32(b"")
        is_adler = self._algorithm == "adler32"
        self._hash = None if is_adler else hashlib.new(self._algorithm, usedforsecurity=False)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self._hash:
            self._hash.update(chunk)
        else:
            self._adler = zlib.adler32(chunk, self._adler)

    @property
    def checksum(self) -> str:
        digest = self._hash.hexdigest() if self._hash else f"{self._adler:08x}"
        return f"{self._algorithm}:{digest}"


def tally_of(file: BinaryIO, progress: Progress = int) -> Tally:
    tally = Tally()
    pour(file.read, tally.add, progress)
    return tally
