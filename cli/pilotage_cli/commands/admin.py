"""The commands that manage users, groups and credentials."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import click
from msgspec import structs

from pilotage import Role
from pilotage_cli.commands import backups, identities, policy
from pilotage_cli.commands.admin_sites import BUNDLE_COMMANDS, SITE_COMMANDS
from pilotage_cli.options import FILE, FOLDER, Group, command, common_options
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, table
from pilotage_cli.user_lists import read_users
from pilotage_common import api

_USERS: Columns[dict[str, Any]] = {
    "NAME": lambda user: user["name"],
    "ROLE": lambda user: user["role"],
    "GROUPS": lambda user: " ".join(user["groups"]),
    "MANAGES": lambda user: " ".join(user["manages"]),
    "CREDENTIALS": lambda user: " ".join(user["credentials"]),
}
_GROUPS: Columns[api.Group] = {
    "GROUP": lambda group: group.name,
    "MEMBERS": lambda group: " ".join(group.members),
    "MANAGERS": lambda group: " ".join(group.managers),
}


@command("pilotage admin user add alice --group atlas > alice.toml", "add")
@click.argument("name")
@click.option("--role", type=click.Choice(["admin", "user", "pilot"]), help="Default: user.")
@click.option("--group", "groups", multiple=True, metavar="GROUP", help="May be repeated.")
@click.option("--manages", multiple=True, metavar="GROUP", help="They may control its jobs.")
def _add_user(
    session: Session, name: str, role: str | None, groups: tuple[str, ...], manages: tuple[str, ...]
) -> None:
    """Add a user, and print their profile.

    An existing user gets one more profile, and keeps whatever is not given.
    """
    issued = session.client.admin.add_user(
        name, role=Role(role) if role else None, groups=groups or None, manages=manages or None
    )
    session.answer(issued, lambda issued: issued.profile.splitlines())


@command("pilotage admin user list", "list")
def _list_users(session: Session) -> None:
    """List users, with the ids of their credentials."""
    users = session.client.admin.users()
    rows = [structs.asdict(each.user) | {"credentials": each.credentials} for each in users]
    session.answer(rows, lambda rows: table(rows, _USERS))


@command("pilotage admin user remove alice", "remove")
@click.argument("name")
def _remove_user(session: Session, name: str) -> None:
    """Remove a user and their credentials. Their jobs stay."""
    session.client.admin.remove_user(name)
    session.answer({"removed": name}, lambda data: [f"Removed the user {data['removed']}."])


@command("pilotage admin user revoke alice", "revoke")
@click.argument("name")
@click.option("--credential", metavar="ID", help="Only this one, as `user list` shows it.")
def _revoke(session: Session, name: str, credential: str | None) -> None:
    """Revoke a user's credentials, at once."""
    session.client.admin.revoke(name, credential)
    session.answer(
        {"user": name, "credential": credential},
        lambda data: [f"Revoked {data['credential'] or 'every credential'} of {data['user']}."],
    )


@command("pilotage admin user import users.csv --profiles new-profiles", "import")
@click.argument("file", type=FILE)
@click.option("--profiles", type=FOLDER, metavar="DIR", help="Write new users' profiles here.")
def _import_users(session: Session, file: Path, profiles: Path | None) -> None:
    """Add and update users from a CSV file.

    The first row names the columns: name, and any of role, groups and manages. Importing again
    changes only what differs, and removes nobody.
    """
    admin = session.client.admin
    known = {each.user.name: each.user for each in admin.users()}
    users = read_users(file, known, lambda warning: session.warn([warning]))
    if profiles:
        profiles.mkdir(mode=0o700, parents=True, exist_ok=True)
    imported = admin.import_users(users)
    written = [
        _write_profile(profiles, admin.issue(user.name))
        for user in users
        if profiles and user.name not in known
    ]
    session.answer(structs.asdict(imported) | {"profiles": written}, _imported_lines)


def _write_profile(folder: Path, issued: api.Issued) -> str:
    path = folder / f"{issued.user}.toml"
    path.unlink(missing_ok=True)  # an old file would keep its old permissions
    with open(path, "x", encoding="utf-8", opener=partial(os.open, mode=0o600)) as file:
        file.write(issued.profile)
    return str(path)


def _imported_lines(data: dict[str, Any]) -> Iterator[str]:
    yield ", ".join(f"{len(data[key]):,} {key}" for key in api.Imported.__struct_fields__) + "."
    yield from (f"Wrote {path}" for path in data["profiles"])
    if data["added"] and not data["profiles"]:
        yield "New users have no profile yet: `pilotage admin user add NAME` prints one."


@command("pilotage admin group list", "list")
def _list_groups(session: Session) -> None:
    """List groups, with their members and managers."""
    session.answer(session.client.admin.groups(), lambda rows: table(rows, _GROUPS, "No groups."))


@command("pilotage admin group remove atlas", "remove")
@click.argument("name")
def _remove_group(session: Session, name: str) -> None:
    """Take every member and manager out of a group."""
    session.client.admin.remove_group(name)
    session.answer({"removed": name}, lambda data: [f"Removed the group {data['removed']}."])


def _group(name: str, summary: str, *commands: click.Command) -> click.Command:
    return common_options(Group(name, commands, help=summary, epilog=commands[0].epilog))


admin = _group(
    "admin",
    "Manage users, groups, credentials and the scheduling policy.",
    _group(
        "user",
        "Manage users.",
        _add_user,
        _list_users,
        _remove_user,
        _revoke,
        _import_users,
        identities.invite,
    ),
    _group("site", "Manage sites, where factories run.", *SITE_COMMANDS),
    _group("bundle", "Manage the pilot bundles that nodes fetch.", *BUNDLE_COMMANDS),
    _group(
        "group", "Manage groups, which exist while they have users.", _list_groups, _remove_group
    ),
    *policy.COMMANDS,
    identities.login_url,
    identities.audit,
    backups.backup,
    backups.restore,
    backups.move_store,
)
