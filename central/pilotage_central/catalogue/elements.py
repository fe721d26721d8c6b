"""The grid's storage elements, and which of them suit a site."""

from collections.abc import Iterable, Sequence

from pilotage_common.addresses import check_address, check_reachable, is_name, scheme
from pilotage_common.catalogue import CENTRAL, Element, Replica
from pilotage_common.errors import InvalidError


def with_central(configured: Sequence[Element]) -> tuple[Element, ...]:
    """Checks the settings. Central's own comes first, unless they give it another place."""
    names = [each.name.lower() for each in configured]
    for element in configured:
        if names.count(element.name.lower()) > 1:
            raise InvalidError(f"two storage elements are called {element.name!r}")
        if (element.name == CENTRAL) == bool(element.url) or is_name(element.url):
            raise InvalidError(f"storage {element.name!r}: all but {CENTRAL!r} need a URL")
        if element.url:
            check_address(element.url)
            check_reachable(element.url)
    return (*([] if CENTRAL in names else [Element(CENTRAL, "")]), *configured)


def usable_at(elements: Sequence[Element], site: str) -> tuple[Element, ...]:
    """The closest first. A shared folder that names its sites is mounted nowhere else."""
    close = [each for each in elements if site in map(str.lower, each.sites)]
    remote = (each for each in elements if not (each.sites and scheme(each.url) == "file"))
    return tuple(dict.fromkeys([*close, *remote]))


def urls_in_order(replicas: Iterable[Replica], usable: Sequence[Element]) -> tuple[str, ...]:
    """A folder of another site comes last: it may still be mounted here."""
    ranks = {each.name: rank for rank, each in enumerate(usable)} | {"": len(usable)}
    ordered = sorted(replicas, key=lambda each: ranks.get(each.element, len(ranks)))
    return tuple(each.url for each in ordered)


def sites_close_to(elements: Sequence[Element], names: Iterable[str]) -> tuple[str, ...]:
    wanted = {name.lower() for name in names}
    close = (each for each in elements if each.name.lower() in wanted)
    return tuple(sorted({site.lower() for each in close for site in each.sites}))
