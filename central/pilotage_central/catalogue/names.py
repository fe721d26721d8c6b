"""Who may read and write which catalogue names, and which files a query matches."""

import operator
from collections.abc import Callable
from typing import Any

from pilotage_central.auth.accounts import DEFAULT_GROUP
from pilotage_central.scheduler.policy import enclosing_groups
from pilotage_common.addresses import HOMES
from pilotage_common.api import Role, User
from pilotage_common.catalogue import Entry
from pilotage_common.data import Condition
from pilotage_common.errors import ForbiddenError

_ORDER: dict[str, Callable[[Any, Any], bool]] = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}


def may_read(user: User, path: str) -> bool:
    private = path.startswith(HOMES) and not f"{path}/".startswith(f"{HOMES}{user.name}/")
    return not private or user.role is Role.ADMIN


def check_writable(user: User, path: str) -> None:
    """Else anyone could slip a file into another's data set, or a program into their bin."""
    groups = [each for group in user.groups or [DEFAULT_GROUP] for each in enclosing_groups(group)]
    folders = [f"{HOMES}{user.name}/", *(f"/{each}/" for each in groups if each != "home")]
    allowed = (*folders, *(f"/grid/{each}/" for each in groups))
    if user.role is not Role.ADMIN and not path.startswith(allowed):
        own = ", ".join(dict.fromkeys(folders))
        raise ForbiddenError(f"{user.name} may not write {path}, only under {own}")


def matches(entry: Entry, condition: Condition) -> bool:
    found, sign = _field(entry, condition.key.lower()), condition.operator
    hit = any(
        _holds(value.lower(), sign.removeprefix("!"), wanted.lower())
        for value in found
        for wanted in condition.values
    )
    return hit != sign.startswith("!")


def _field(entry: Entry, key: str) -> list[str]:
    if key in entry.metadata:
        return [entry.metadata[key]]
    if key == "storage":
        return [each.element for each in entry.replicas]
    folder, _, name = entry.name.rpartition("/")
    own = {"filename": name, "path": folder, "size": str(entry.size), "owner": entry.owner}
    return [own[key]] if key in own else []


def _holds(value: str, sign: str, wanted: str) -> bool:
    if sign in "=~":
        return value == wanted if sign == "=" else wanted in value
    try:
        return _ORDER[sign](float(value), float(wanted))
    except ValueError:
        return _ORDER[sign](value, wanted)
