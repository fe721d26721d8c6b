"""The file catalogue's records, and the bodies of the calls on it."""

from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.data import MAX_COPIES
from pilotage_common.resources import Size

CENTRAL = "central"  # the storage element that is central's own file store
MAX_BATCH = 2000

Checksum = Annotated[
    str, Meta(pattern=r"^(sha256:[0-9a-f]{64}|md5:[0-9a-f]{32}|adler32:[0-9a-f]{8})(?!\n)$")
]
Metadata = Annotated[
    dict[Annotated[str, Meta(pattern=r"^\w{1,64}(?!\n)$")], Annotated[str, Meta(max_length=1000)]],
    Meta(max_length=100),
]


class Element(Struct, frozen=True, forbid_unknown_fields=True):
    """A storage element."""

    name: Annotated[str, Meta(min_length=1, max_length=100)]
    url: str  # of its top folder; "" for central's own
    sites: tuple[str, ...] = ()  # that are close to it

    def holds(self, url: str) -> bool:
        return bool(self.url) and url.startswith(self.url.rstrip("/") + "/")


class Replica(Struct, frozen=True, gc=False):
    url: str  # "": in central's own file store
    element: str = ""  # filled in by central; "" for a URL on no storage element
    managed: bool = False  # Pilotage wrote it, so removing the name deletes it


class Entry(Struct, frozen=True, gc=False):
    name: str  # central answers with an absolute path
    size: Size
    checksum: Checksum
    replicas: Annotated[tuple[Replica, ...], Meta(min_length=1, max_length=MAX_COPIES)]
    metadata: Metadata = {}
    # Central sets these three.
    owner: str = ""
    created_at: float = 0
    job: str = ""  # that stored it

    @property
    def digest(self) -> str:
        return self.checksum.partition(":")[2]


class Names(Struct, frozen=True):
    names: Annotated[list[str], Meta(max_length=MAX_BATCH)]


class Registration(Struct, frozen=True):
    """The same content under an existing name adds replicas and metadata to it."""

    entries: Annotated[list[Entry], Meta(max_length=MAX_BATCH)]
    replace: bool = False  # other content may take the name of one of the caller's files
    dry_run: bool = False  # only check the names, before any data is moved


class Listing(Struct, frozen=True):
    entries: list[Entry]
    folders: list[str]
    next: str | None  # the `start` of the next page


class Layout(Struct, frozen=True):
    user: str  # whose home folder relative names are in
    elements: tuple[Element, ...]  # for a pilot, those that it can use, the closest first


class Located(Struct, frozen=True, omit_defaults=True, gc=False):
    """One input of an attempt, and where it is to be had."""

    name: str  # in the job's folder
    source: str
    urls: tuple[str, ...] = ()  # in the order to try; "" is central. None: `content` is all of it
    size: int | None = None
    checksum: str = ""
    content: bytes = b""
    member: str = ""  # it is this file in the zip archive that `urls` lead to
    in_place: bool = False
    executable: bool = False
    listed: bool = False
