"""`credential`: what a user's jobs and transfers show to storage."""

import time
from collections.abc import Iterator
from typing import TextIO

import click

from pilotage_cli.options import TIME, Group, command, common_options
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, table
from pilotage_common.credentials import Deposit, Kind
from pilotage_common.units import MB

_COLUMNS: Columns[Deposit] = {
    "KIND": lambda deposit: deposit.kind,
    "EXPIRES": lambda deposit: date(deposit.expires_at) + " (over)" * deposit.expired(time.time()),
    "HOSTS": lambda deposit: " ".join(deposit.hosts),
}
_kind_argument = click.argument("kind", type=click.Choice([kind.value for kind in Kind]))


def _lines(deposits: list[Deposit]) -> Iterator[str]:
    return table(deposits, _COLUMNS, "Nothing is deposited.")


@command("oidc-token atlas | pilotage credential put token - --host se.example.org", "put")
@_kind_argument
@click.argument("file", type=click.File(encoding="utf-8-sig"))
@click.option("--host", "hosts", multiple=True, help="A host that may get the token. Repeatable.")
@click.option("--lifetime", type=TIME, help="When it expires, if it does not say so itself.")
def _put(
    session: Session, kind: str, file: TextIO, hosts: tuple[str, ...], lifetime: float | None
) -> None:
    """Deposit a token, an X.509 proxy or a secret from FILE, or from stdin with "-".

    It replaces the last of its kind, in running jobs too. Pilotage sends a token only to the
    grid's storage elements and to each --host. For S3 the secret is ACCESS_KEY:SECRET_KEY.
    """
    end = None if lifetime is None else time.time() + lifetime
    held = session.client.credentials.put(Kind(kind), file.read(MB), hosts=hosts, expires_at=end)
    ended = (each.kind for each in held if each.expired(time.time()))
    session.warn(f"the {kind} has expired, so your waiting jobs are held" for kind in ended)
    session.answer(held, _lines)


@command("pilotage credential ls", "ls")
def _ls(session: Session) -> None:
    """List what you have deposited, and when it expires."""
    session.answer(session.client.credentials.ls(), _lines)


@command("pilotage credential rm token", "rm")
@_kind_argument
def _rm(session: Session, kind: str) -> None:
    """Withdraw a credential, from running jobs too."""
    session.answer(session.client.credentials.rm(Kind(kind)), _lines)


credential = common_options(
    Group(
        "credential",
        [_put, _ls, _rm],
        help="Deposit credentials for storage. They reach only your own jobs and transfers.",
        epilog="pilotage credential put proxy /tmp/x509up_u1000",
    )
)
