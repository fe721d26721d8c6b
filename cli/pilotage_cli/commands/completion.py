"""`completion`: the script that teaches a shell our commands, options and ids."""

import click
from click.shell_completion import BashComplete, FishComplete, ZshComplete

from pilotage_cli.options import command
from pilotage_cli.session import Session

_SHELLS = {kind.name: kind for kind in (BashComplete, ZshComplete, FishComplete)}


@command('eval "$(pilotage completion bash)"', needs_central=False)
@click.argument("shell", type=click.Choice(list(_SHELLS)))
def completion(session: Session, shell: str) -> None:
    """Print a shell's completion script."""
    root = click.get_current_context().find_root().command
    script = _SHELLS[shell](root, {}, "pilotage", "_PILOTAGE_COMPLETE").source()
    session.answer({"shell": shell, "script": script}, lambda data: data["script"].splitlines())
