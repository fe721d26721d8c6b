"""Answers a job file's names and queries: from central's catalogue, or from an experiment's.

A resolver is an entry point in the group `pilotage.resolvers`. It runs here, as the submitter.
"""

import io
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from itertools import islice
from typing import TYPE_CHECKING, Protocol

from msgspec import structs

from pilotage_common.addresses import is_reachable, scheme
from pilotage_common.catalogue import Entry
from pilotage_common.data import CATALOGUE_SCHEME, CatalogueFile, DataInput, Query
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Extra, Part
from pilotage_common.units import MB, format_size

if TYPE_CHECKING:
    from pilotage.data import Data

_MAX_TEXT = 64 * MB


class Resolver(Protocol):
    """Its files have URLs for addresses. The entry point is called with no argument to make one."""

    def lookup(self, addresses: Sequence[str]) -> Mapping[str, CatalogueFile]:
        """Gets addresses whose scheme is the entry point's name. Returns those that exist."""

    def search(self, query: Query) -> Iterable[CatalogueFile]:
        """Gets queries whose scope is the entry point's name."""


@cache
def resolver(name: str) -> Resolver | None:
    from importlib.metadata import entry_points

    points = entry_points(group="pilotage.resolvers", name=name)
    return next((point.load()() for point in points), None)


class Sources:
    """A `Catalogue` that reaches for central only when a job file asks it something."""

    def __init__(self, data: "Callable[[], Data]") -> None:
        self._data = data

    def lookup(self, addresses: Sequence[str]) -> Mapping[str, CatalogueFile]:
        entries = zip(addresses, self._data().lookup(addresses), strict=True)
        return {address: _as_file(entry) for address, entry in entries if entry}

    def search(self, query: Query) -> Iterable[CatalogueFile]:
        """An experiment's catalogue that has no resolver is taken to be the folder of its name."""
        if not query.scope.startswith(CATALOGUE_SCHEME):
            if found := resolver(query.scope):
                return islice(found.search(query), query.limit)
            query = structs.replace(query, scope=f"/{query.scope}")
        return map(_as_file, self._data().find(query))

    def read_text(self, address: str) -> str:
        entry, content = self._data().stat(address), io.BytesIO()
        if entry.size > _MAX_TEXT:
            raise InvalidError(f"{entry.name} is larger than {format_size(_MAX_TEXT)}")
        self._data().read_into(entry, content)
        try:
            return content.getvalue().decode("utf-8-sig")
        except UnicodeError:
            raise InvalidError(f"{entry.name} is not text in UTF-8") from None


def resolved(part: Part) -> Part:
    """Replaces the inputs that a resolver knows by their URLs."""
    inputs = (*part.spec.data, *(each for extra in part.extras for each in extra.data))
    if not any(map(_is_foreign, inputs)):
        return part
    # Placeholders may differ between jobs, so each job gets its own list.
    jobs = [part.job(index).data for index in range(part.count)]
    foreign = {
        each.source: scheme(each.source) for data in jobs for each in data if _is_foreign(each)
    }
    found: dict[str, CatalogueFile] = {}
    for name in set(foreign.values()):
        if asked := resolver(name):
            found |= asked.lookup([source for source in foreign if foreign[source] == name])
    if missing := foreign.keys() - found.keys():
        raise InvalidError(f"the resolver {scheme(min(missing))} does not know {min(missing)}")

    def at_its_url(data: DataInput) -> DataInput:
        if data.source not in found:
            return data
        name = data.local_name.rpartition(":")[2]
        return structs.replace(data, source=found[data.source].address, name=data.name or name)

    extras = [
        structs.replace(extra, data=tuple(map(at_its_url, data)))
        for extra, data in zip(part.extras or [Extra()] * part.count, jobs, strict=True)
    ]
    return structs.replace(part, spec=structs.replace(part.spec, data=()), extras=tuple(extras))


def _is_foreign(data: DataInput) -> bool:
    return not is_reachable(data.source) and resolver(scheme(data.source)) is not None


def _as_file(entry: Entry) -> CatalogueFile:
    locations = tuple(sorted({each.element for each in entry.replicas if each.element}))
    return CatalogueFile(CATALOGUE_SCHEME + entry.name, entry.size, locations, entry.metadata)
