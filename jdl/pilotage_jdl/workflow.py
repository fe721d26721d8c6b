"""What every reader is given, and what it returns: named nodes, some still to be split."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

from msgspec import Struct

from pilotage_common.data import Catalogue
from pilotage_common.parts import Part, When


class Options(Struct, frozen=True):
    folder: Path  # of the job file
    arguments: tuple[str, ...] = ()
    entities: Mapping[str, str] = {}
    catalogue: Catalogue | None = None
    included: bool = False  # the file is a node of another


class FileSet(Struct, frozen=True):
    """Input files to split. A glob and a list are on the submitter's machine."""

    kind: Literal["file", "collection", "query", "glob", "list"]
    text: str  # an address, a query such as "scope?key=value,key~part", or a path
    in_place: bool = False
    limit: int | None = None


class FileField(Struct, frozen=True):
    """What a placeholder takes from a job's share of the files."""

    take: Literal["path", "name", "stem", "folder", "group"]
    of: Literal["first", "last", "all"] = "first"
    up: int = 0  # for "folder": how many levels above the file's own
    old: str = ""  # text to replace in the result
    new: str = ""


class Split(Struct, frozen=True):
    files: tuple[FileSet, ...]
    by: tuple[str, ...] = ()  # "folder", "parent", "location", or a metadata field
    max_files: int | None = None
    min_files: int | None = None
    max_bytes: int | None = None
    order_by: str = ""  # a metadata field
    seconds_per_file: float = 0
    fields: dict[str, FileField] = {}  # by placeholder

    @property
    def makes_one_job(self) -> bool:
        return not (self.by or self.max_files or self.max_bytes)


class Node(Struct, frozen=True):
    parts: tuple[Part, ...]  # with `split`, each is a pattern for the jobs
    name: str = ""
    split: Split | None = None
    after: tuple[tuple[str, When], ...] = ()
    at: int = 0  # where it is in the file


class Workflow(Struct, frozen=True):
    nodes: tuple[Node, ...]
    name: str = ""
    group: str | None = None
    dry_run: bool = False
    unread: tuple[str, ...] = ()  # job files of further nodes, which only a catalogue can supply
