"""The `pilotage` command: finds the subcommand, and turns errors into exit statuses."""

import gc
import os
import sys
from importlib import import_module
from itertools import takewhile

import click

from pilotage_cli.options import Command, common_options
from pilotage_cli.session import Session
from pilotage_common.errors import InvalidError, PilotageError, UnreachableError

FAILED, WRONG_CALL, UNREACHABLE, INTERRUPTED, BROKEN_PIPE = 1, 2, 3, 130, 141

# In the order of `--help`, each with its module in `commands`.
_COMMANDS = {
    "run": "running",
    "check": "submitting",
    "convert": "converting",
    "submit": "submitting",
    "status": "controlling",
    "ps": "inspecting",
    "wait": "controlling",
    "kill": "controlling",
    "resubmit": "controlling",
    "hold": "steering",
    "release": "steering",
    "suspend": "steering",
    "resume": "steering",
    "signal": "steering",
    "edit": "steering",
    "fetch": "results",
    "logs": "results",
    "data": "catalogue",
    "credential": "credentials",
    "trace": "inspecting",
    "why": "inspecting",
    "profile": "census",
    "pilots": "inspecting",
    "top": "monitoring",
    "dashboard": "monitoring",
    "report": "accounting",
    "mail": "monitoring",
    "demo": "demo",
    "pilot-log": "supplying",
    "login": "identities",
    "whoami": "identities",
    "central": "services",
    "pilot": "services",
    "doctor": "services",
    "factory": "supplying",
    "bundle": "supplying",
    "admin": "admin",
    "simulate": "simulating",
    "completion": "completion",
}


class _LazyGroup(Command, click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module = import_module(f"pilotage_cli.commands.{_COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _COMMANDS and not ctx.resilient_parsing:
            from difflib import get_close_matches

            close = get_close_matches(args[0], _COMMANDS, 1)
            ctx.fail(f"No such command {args[0]!r}." + (f" Try {close[0]!r}." if close else ""))
        return super().resolve_command(ctx, args)


@click.group(
    cls=_LazyGroup,
    epilog="pilotage run job.jdl",
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(package_name="pilotage")
@common_options
def pilotage() -> None:
    """Run jobs on this machine, or on a grid through pilots.

    Exit status: 0 success; 1 a job did not succeed, or the request was refused; 2 a wrong call or
    job file; 3 central cannot be reached.
    """


def main() -> None:
    arguments = sys.argv[1:]
    # Known before parsing, so that a wrong call is answered in JSON too.
    session = Session(as_json="--json" in takewhile("--".__ne__, arguments))
    try:
        status = _run(session, arguments)
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        status = BROKEN_PIPE
    gc.freeze()  # spares the interpreter a last collection of everything that was imported
    sys.exit(status)


def _run(session: Session, arguments: list[str]) -> int:
    try:
        status = pilotage.main(arguments, "pilotage", standalone_mode=False, obj=session)
    except click.ClickException as error:
        error.show()
        return session.fail(error.format_message(), WRONG_CALL, told=True)
    except (click.Abort, KeyboardInterrupt):
        return session.fail("interrupted", INTERRUPTED)
    except InvalidError as error:
        return session.fail(str(error), WRONG_CALL)
    except UnreachableError as error:
        return session.fail(str(error), UNREACHABLE)
    except BrokenPipeError:
        raise
    except (PilotageError, OSError, UnicodeError) as error:
        return session.fail(str(error), FAILED)
    return int(status or 0)
