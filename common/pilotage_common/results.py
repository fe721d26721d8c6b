"""What an attempt leaves behind: how it ended, what it used, and its files."""

from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.resources import Size
from pilotage_common.spec import Digest
from pilotage_common.states import Fault, Reason
from pilotage_common.units import KB

# Small files travel inside the result, so that they cost no request and no disk sync.
MAX_INLINE_FILE = 8 * KB
MAX_INLINE_TOTAL = 32 * KB
MAX_OUTPUT_FILES = 10_000


class Usage(Struct, frozen=True, array_like=True, gc=False):
    wall_seconds: float = 0
    cpu_seconds: float = 0
    peak_memory_bytes: int = 0
    peak_disk_bytes: int = 0
    read_bytes: int = 0
    written_bytes: int = 0


class OutputFile(Struct, frozen=True, omit_defaults=True, gc=False):
    """A name that ends in "/" is an empty folder."""

    name: str
    size: Size = 0
    content: Annotated[bytes, Meta(max_length=MAX_INLINE_FILE)] = b""
    digest: Digest | None = None  # of a file that central holds, in place of `content`
    executable: bool = False
    # A capped stream keeps `head` bytes, a notice and its tail; it had `dropped` bytes more.
    head: int = 0
    dropped: int = 0


class StoredFile(Struct, frozen=True, omit_defaults=True, gc=False):
    name: str  # in the job's folder, or of an archive
    address: str
    size: Size
    checksum: str
    members: tuple[str, ...] = ()  # of an archive


class Program(Struct, frozen=True):
    """Totals over every process that ran one program."""

    name: str
    count: int
    cpu_seconds: float
    lifetime_seconds: float


class Census(Struct, frozen=True, omit_defaults=True):
    programs: tuple[Program, ...] = ()
    unseen: str = ""  # what could not be recorded, and why


class Ending(Struct, frozen=True, omit_defaults=True, gc=False):
    reason: Reason | None = None  # None: success
    fault: Fault | None = None
    message: str = ""
    exit_code: int | None = None


class Result(Struct, frozen=True, omit_defaults=True):
    ending: Ending = Ending()
    usage: Usage = Usage()
    files: Annotated[tuple[OutputFile, ...], Meta(max_length=MAX_OUTPUT_FILES + 2)] = ()
    census: Census | None = None
    stored: Annotated[tuple[StoredFile, ...], Meta(max_length=MAX_OUTPUT_FILES)] = ()
