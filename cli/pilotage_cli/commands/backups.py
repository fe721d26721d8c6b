"""The commands that back central up, restore it, and move it to another store."""

from pathlib import Path

import click

from pilotage_cli.options import FILE, FOLDER, command
from pilotage_cli.session import Session
from pilotage_cli.text import size
from pilotage_common.units import counted

_home = click.option("--home", type=FOLDER, required=True, metavar="DIR", help="Central's home.")


@command("pilotage admin backup pilotage-monday.tar", "backup")
@click.argument("file", type=FILE)
def backup(session: Session, file: Path) -> None:
    """Save all that a running central has, as of one moment.

    The file holds the CA's key and the admin's profile, so keep it private.
    """
    session.client.admin.backup(file)
    session.answer(
        {"file": str(file), "bytes": file.stat().st_size},
        lambda data: [f"Wrote {data['file']} ({size(file.stat().st_size)})."],
    )


@command(
    "pilotage admin restore pilotage-monday.tar --home /srv/pilotage",
    "restore",
    needs_central=False,
)
@click.argument("file", type=FILE)
@_home
@click.option("--store", metavar="URL", help="Default: as in DIR/config.toml, else SQLite in DIR.")
def restore(session: Session, file: Path, home: Path, store: str | None) -> None:
    """Fill a new home and an empty store from a backup. Then start central."""
    from pilotage_central.backups.restoring import restore_backup

    session.answer(
        restore_backup(file, home, store),
        lambda done: [
            f"Restored {counted(done.rows, 'row')} and {counted(done.files, 'file')}.",
            f"Start central: pilotage central --home {done.home}",
        ],
    )


@command(
    "pilotage admin move-store redis://127.0.0.1:6379 --home /srv/pilotage",
    "move-store",
    needs_central=False,
)
@click.argument("url")
@_home
def move_store(session: Session, url: str, home: Path) -> None:
    """Move a stopped central from SQLite to an empty Redis.

    Pilots keep their jobs running meanwhile.
    """
    from pilotage_central.backups.restoring import move_to_redis

    session.answer(
        move_to_redis(home, url),
        lambda done: [
            f"Moved {counted(done.rows, 'row')}, and named the new store in config.toml.",
            f"Start central: pilotage central --home {done.home}",
        ],
    )
