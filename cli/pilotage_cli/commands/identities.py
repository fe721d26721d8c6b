"""The commands for logging in, inviting people and reading the audit log."""

import sys
from collections.abc import Iterator
from pathlib import Path

import click

from pilotage_cli.options import FILE, command
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, table
from pilotage_common.api import PAGE_SIZE
from pilotage_common.errors import InvalidError
from pilotage_common.identities import AuditEntry, Identity

_AUDIT: Columns[AuditEntry] = {
    "NUMBER": lambda entry: entry.number,
    "TIME": lambda entry: date(entry.time),
    "ADMIN": lambda entry: entry.user,
    "FROM": lambda entry: entry.address,
    "STATUS": lambda entry: entry.status,
    "ACTION": lambda entry: entry.action,
    "DETAIL": lambda entry: entry.detail,
}


@command("pilotage login https://grid.example.org:8470", needs_central=False)
@click.argument("url")
@click.option("--issuer", metavar="NAME", help="Where to log in, if central offers several.")
@click.option("--bearer", is_flag=True, help="Keep no token, and use your WLCG bearer token.")
@click.option("--output", type=FILE, help="Default: ~/.config/pilotage/profile.toml.")
@click.option("--force", is_flag=True, help="Replace a profile that an admin gave you.")
def login(
    session: Session, url: str, issuer: str | None, bearer: bool, output: Path | None, force: bool
) -> None:
    """Set up this machine to use a grid.

    URL is an invitation, or central's address for a login through the browser. The profile that
    it writes renews itself.
    """
    from pilotage.locations import default_profile
    from pilotage.login import log_in
    from pilotage_common.profiles import read_profile

    def confirm(question: str) -> bool:
        return sys.stdin.isatty() and click.confirm(question, err=True)

    path = output or default_profile()
    if path.exists() and not force and (old := read_profile(path)).token and not old.renew_at:
        raise InvalidError(f"{path} holds a credential that would be lost: use --output or --force")
    identity = log_in(url, path, issuer=issuer, bearer=bearer, tell=session.note, confirm=confirm)
    session.note(f"Wrote {path}")
    session.answer(identity, _identity_lines)


@command("pilotage whoami")
def whoami(session: Session) -> None:
    """Show whom central takes you for, and what you may do."""
    session.answer(session.client.identity(), _identity_lines)


def _identity_lines(identity: Identity) -> Iterator[str]:
    user = identity.user
    yield f"You are {user.name}, with the role {user.role}."
    lists = {"Groups": user.groups, "Manages": user.manages, "Scopes": identity.scopes}
    yield from (f"{heading}: {' '.join(names)}" for heading, names in lists.items() if names)


@command("pilotage admin user invite alice --group atlas", "invite")
@click.argument("name")
@click.option("--group", "groups", multiple=True, metavar="GROUP", help="May be repeated.")
def invite(session: Session, name: str, groups: tuple[str, ...]) -> None:
    """Print a command with which a user logs in, once and within a week.

    A user who does not exist is added.
    """
    invitation = session.client.admin.invite(name, groups=groups or None)
    session.answer(invitation, lambda invitation: [f"pilotage login '{invitation.url}'"])


@command("pilotage admin login-url", "login-url")
def login_url(session: Session) -> None:
    """Print the link for `pilotage login`, which vouches for the CA and holds no secret."""
    session.answer({"url": session.client.admin.login_url()}, lambda data: [data["url"]])


@command("pilotage admin audit --limit 200", "audit")
@click.option("--limit", type=click.IntRange(1, PAGE_SIZE), default=50, show_default=True)
@click.option("--before", type=click.IntRange(1), metavar="NUMBER", help="Only earlier entries.")
def audit(session: Session, limit: int, before: int | None) -> None:
    """Show what admins did, latest first."""
    entries = session.client.admin.audit(limit, before)
    session.answer(entries, lambda rows: table(rows, _AUDIT, "No admin has changed anything."))
