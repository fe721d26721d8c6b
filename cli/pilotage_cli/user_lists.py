"""Reads users from a CSV file, as spreadsheets save it."""

import csv
import re
from collections.abc import Callable, Mapping
from io import StringIO
from pathlib import Path

from pilotage import Role, User
from pilotage.admin import checked_name
from pilotage_common.errors import InvalidError

_COLUMNS = ("name", "role", "groups", "manages")


def read_users(path: Path, known: Mapping[str, User], warn: Callable[[str], None]) -> list[User]:
    """A column that the file lacks leaves that side of a `known` user as it is."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise InvalidError(f'{path} is not UTF-8: save it as "CSV UTF-8"') from None
    # Where the comma is the decimal mark, spreadsheets separate with semicolons.
    reader = csv.reader(StringIO(text), delimiter=max(",;\t", key=text.partition("\n")[0].count))
    users: dict[str, User] = {}
    try:
        headings = [cell.strip().lower() for cell in next(reader, [])]
        if "name" not in headings:
            raise InvalidError(f"the first row must hold headings, from: {', '.join(_COLUMNS)}")
        if ignored := [each for each in headings if each and each not in _COLUMNS]:
            warn(f"{path}: only {', '.join(_COLUMNS)} are read, not {', '.join(ignored)}")
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                user = _user(headings, cells, known)
                if users.setdefault(user.name, user) is not user:
                    raise InvalidError(f"{user.name} is listed twice")
    except (InvalidError, csv.Error) as error:
        raise InvalidError(f"{path}:{max(1, reader.line_num)}: {error}") from None
    return list(users.values())


def _user(headings: list[str], cells: list[str], known: Mapping[str, User]) -> User:
    if any(cells[len(headings) :]):
        raise InvalidError("there are more cells than headings: separate groups with spaces")
    row = dict.fromkeys(headings, "") | dict(zip(headings, cells, strict=False))
    old = known.get(row["name"]) or User(checked_name(row["name"]))
    role = row.get("role", old.role).lower() or Role.USER
    if role not in tuple(Role):
        raise InvalidError(f"{role!r} is not a role: use {', '.join(Role)}")
    groups = _names(row["groups"]) if "groups" in row else old.groups
    manages = _names(row["manages"]) if "manages" in row else old.manages
    return User(old.name, Role(role), groups, manages)


def _names(cell: str) -> tuple[str, ...]:
    return tuple(map(checked_name, re.findall(r"[^\s,;]+", cell)))
