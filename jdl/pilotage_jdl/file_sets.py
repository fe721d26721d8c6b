"""Finds the files that a split shares out."""

import glob
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

from msgspec import structs

from pilotage_common.data import Catalogue, CatalogueFile, Condition, Query
from pilotage_common.errors import InvalidError
from pilotage_jdl import values
from pilotage_jdl.source import Source, load_text, shortened
from pilotage_jdl.workflow import FileSet


def parse_query(text: str) -> Query:
    """Parses "scope?key=value,key~part,key=this||that"."""
    scope, _, rest = text.partition("?")
    conditions = []
    for term in filter(str.strip, rest.split(",")):
        match = re.fullmatch(r"\s*(\w+)\s*(!=|!~|<=|>=|==?|[~<>])(.*)", term, re.DOTALL)
        if not match:
            raise InvalidError(f"{shortened(term)!r} is no condition: write it like key=value")
        operator: Any = match[2].replace("==", "=")
        choices = tuple(each.strip() for each in match[3].split("||"))
        conditions.append(Condition(match[1].lower(), operator, choices))
    scope = scope.strip()
    return Query(values.address(scope) if "/" in scope else scope, tuple(conditions))


def find_files(
    sets: Sequence[FileSet], catalogue: Catalogue | None
) -> Iterator[tuple[Iterable[CatalogueFile], bool]]:
    """Yields files, with whether they are read in place. Named files need no catalogue."""
    for (kind, in_place), group in groupby(sets, lambda each: (each.kind, each.in_place)):
        if kind == "file":  # asked for together, since a job file may name very many
            yield _looked_up([each.text for each in group], catalogue), in_place
            continue
        assert catalogue is not None
        for each in group:
            yield islice(_members(each, catalogue), each.limit), in_place


def _members(files: FileSet, catalogue: Catalogue) -> Iterable[CatalogueFile]:
    if files.kind == "query":
        return catalogue.search(structs.replace(parse_query(files.text), limit=files.limit))
    if files.kind == "glob":
        return [CatalogueFile("file://" + path) for path in sorted(glob.glob(files.text))]
    if files.kind == "list":
        return [CatalogueFile(_listed(line)) for line in _lines(load_text(Path(files.text)))]
    if not catalogue.lookup([files.text]):
        return catalogue.search(Query(files.text))  # a folder stands for the files in it
    text = catalogue.read_text(files.text)
    names = (
        _xml_members(text, files.text) if text.lstrip("\ufeff \t\r\n")[:1] == "<" else _lines(text)
    )
    return _looked_up([values.address(name) for name in names], catalogue)


def _lines(text: str) -> list[str]:
    """Returns the first word of each line. A second one, where there is one, counts events."""
    lines = text.removeprefix("\ufeff").splitlines()
    return [line.split()[0] for line in lines if line.strip() and line.lstrip()[0] != "#"]


def _listed(name: str) -> str:
    if name.startswith("file:") or not values.is_address(name):
        return "file://" + str(Path(re.sub("^file:(//)?", "", name)).absolute())
    return values.address(name)


def _xml_members(text: str, name: str) -> list[str]:
    from pilotage_jdl.xml_tree import parse_xml

    source = Source(text, name)
    files = [each for each in parse_xml(source).descendants() if each.name == "file"]
    for file in files:
        if not file.attributes.keys() & {"lfn", "turl"}:
            raise source.error(file.at, "this file has no lfn", "make the collection again")
    return [file.attributes.get("lfn") or file.attributes.get("turl", "") for file in files]


def _looked_up(addresses: list[str], catalogue: Catalogue | None) -> list[CatalogueFile]:
    names = [each for each in addresses if each.startswith("lfn:")] if catalogue else []
    found = catalogue.lookup(names) if catalogue and names else {}
    if missing := [name for name in names if name not in found]:
        others = f" and {len(missing) - 1:,} more are" if missing[1:] else " is"
        raise InvalidError(f"{missing[0]}{others} not in the catalogue: register it first")
    return [found.get(each) or CatalogueFile(each) for each in addresses]
