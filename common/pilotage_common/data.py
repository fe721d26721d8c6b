"""Data that does not travel with the submission: where a job finds it, and where it leaves it.

An address is a URL or a catalogue name. "lfn:/a/b" is absolute, "lfn:a/b" lies under the owner's
home folder in the catalogue, and "file:///a/b" is a path that the workers can see. Users write
"lfn:/a//b" too, and mean the same.
"""

from collections.abc import Iterable, Mapping, Sequence
from enum import StrEnum
from typing import Annotated, Literal, Protocol

from msgspec import Meta, Struct

CATALOGUE_SCHEME = "lfn:"
MAX_COPIES = 16


class DataInput(Struct, frozen=True, omit_defaults=True, gc=False):
    source: str  # an address
    name: str = ""  # in the job's folder; "": the source's base name
    in_place: bool = False  # nothing is downloaded: the job reads it where it is
    executable: bool = False
    # One of the files that the job works through, and so named in its `DataList`. Unlike other
    # inputs these may share a base name: the later ones then go into numbered folders.
    listed: bool = False

    @property
    def local_name(self) -> str:
        path = self.source.removeprefix(CATALOGUE_SCHEME).partition("?")[0]
        return self.name or path.rstrip("/").rpartition("/")[2]


class ListFormat(StrEnum):
    TEXT = "text"  # one location a line
    JSON = "json"  # a list of objects with `lfn` and `turl`
    XML = "xml"  # <alien><collection><event name="1"><file name= lfn= turl= />..., as ROOT reads


class DataList(Struct, frozen=True, omit_defaults=True):
    """A file written in the job's folder before it starts, naming its listed inputs in order.

    A location is the local path of a downloaded file, or the path or URL to read it in place.
    """

    name: str
    format: ListFormat = ListFormat.TEXT


class NodeOutputs(Struct, frozen=True, omit_defaults=True):
    """What the jobs of an earlier node returned or stored, as this job's inputs.

    They land in NODE/N/, where N counts that node's jobs from 0 through all its parts. A job that
    failed gives what it returned. They count as listed inputs.
    """

    node: str  # the `name` of parts that this one depends on
    files: tuple[str, ...] = ("*",)  # names and globs; a plain name that a done job lacks is fatal
    flat: bool = False  # straight into the job's folder, for a node of one job


class StoredOutput(Struct, frozen=True, omit_defaults=True):
    """Files to put on storage. A job is done only once they are there."""

    files: tuple[str, ...]  # names and globs in the job's folder; a missing plain name is fatal
    to: str  # an address: a folder if it ends in "/", else the one file's new name
    archive: str = ""  # store one zip file of this name instead of the files
    # The next three apply to catalogue names, which are registered as well as stored.
    copies: Annotated[int, Meta(ge=1, le=MAX_COPIES)] = 1  # fewer is no failure, but none is
    storage: tuple[str, ...] = ()  # storage elements to try first; case is ignored
    avoid: tuple[str, ...] = ()  # storage elements never to use
    after_failure: bool = False  # stored if the job failed, rather than if it succeeded


class CatalogueFile(Struct, frozen=True, gc=False):
    address: str
    size: int = 0
    locations: tuple[str, ...] = ()  # the storage elements that hold a replica
    metadata: Mapping[str, str] = {}


class Condition(Struct, frozen=True):
    """A test of one metadata field. `~` means "contains". Letter case is ignored."""

    key: str
    operator: Literal["=", "!=", "~", "!~", "<", "<=", ">", ">="]
    values: tuple[str, ...]  # any of them will do; for "!=" and "!~", none of them may match


class Query(Struct, frozen=True):
    scope: str  # a catalogue folder such as "lfn:/a/b", or the name of an experiment's catalogue
    conditions: tuple[Condition, ...] = ()
    limit: int | None = None


class Catalogue(Protocol):
    """What splitting asks of a file catalogue. Faults are raised as `PilotageError`."""

    def lookup(self, addresses: Sequence[str]) -> Mapping[str, CatalogueFile]:
        """Returns those that exist, keyed by the address as it was asked for."""

    def search(self, query: Query) -> Iterable[CatalogueFile]:
        """Returns the matching files at any depth, in an order that does not change."""

    def read_text(self, address: str) -> str:
        """Returns a stored collection or job file."""
