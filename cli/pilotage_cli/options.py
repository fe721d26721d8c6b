"""The shape that every command has, and the arguments and options that several share."""

import re
from collections.abc import Callable
from functools import reduce
from pathlib import Path
from typing import Any, TypeVar

import click

from pilotage_cli.session import Session
from pilotage_common.errors import InvalidError, PilotageError
from pilotage_common.ids import Target
from pilotage_common.units import parse_duration, parse_size

_F = TypeVar("_F", bound=Callable[..., Any])

FILE = click.Path(path_type=Path, dir_okay=False)
FOLDER = click.Path(path_type=Path, file_okay=False)


class Command(click.Command):
    """Its epilog is its example, which is shown as written."""

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        lines = (self.epilog or "").splitlines()
        formatter.write("\nExample:\n" + "".join(f"  {line}\n" for line in lines))


class Group(Command, click.Group):
    pass


def together(*decorators: Callable[[Any], Any]) -> Callable[[_F], _F]:
    return lambda function: reduce(lambda inner, outer: outer(inner), decorators[::-1], function)


def _remember_profile(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.ensure_object(Session).profile = path


_json_option = click.option(
    "--json", is_flag=True, expose_value=False, help="Print one JSON document on stdout."
)
_profile_option = click.option(
    "--profile",
    type=FILE,
    expose_value=False,
    is_eager=True,
    callback=_remember_profile,
    help="Where central is, and your credential. Default: $PILOTAGE_PROFILE, else "
    "~/.config/pilotage/profile.toml.",
)
common_options = together(_profile_option, _json_option)


def command(
    example: str, name: str | None = None, *, needs_central: bool = True
) -> Callable[[Callable[..., int | None]], click.Command]:
    """The function takes the `Session` first, and may return an exit status."""

    def decorate(function: Callable[..., int | None]) -> click.Command:
        built = click.command(name, cls=Command, epilog=example)(click.pass_obj(function))
        return (common_options if needs_central else _json_option)(built)

    return decorate


class _Parsed(click.ParamType):  # type: ignore[type-arg]
    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name, self._parse = name, parse

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self._parse(str(value))
        except InvalidError as error:
            self.fail(str(error), param, ctx)


def _pairs(text: str) -> list[tuple[str, str]]:
    """Parses "a=1,b=2". A comma that no name follows belongs to the value."""
    pairs = [each.partition("=") for each in re.split(r",(?=[\w.-]+=)", text)]
    if not all(name and equals for name, equals, _ in pairs):
        raise InvalidError(f"{text!r} is not like NAME=VALUE")
    return [(name, value) for name, _, value in pairs]


SIZE = _Parsed("size", parse_size)
TIME = _Parsed("time", parse_duration)


def _latest_ids(context: click.Context, _: click.Parameter, typed: str) -> list[str]:
    try:
        latest = context.ensure_object(Session).client.submissions()
    except PilotageError:
        return []
    return [each.id for each in latest if each.id.startswith(typed)]


def id_argument(*, required: bool = True) -> Callable[[_F], _F]:
    kind = _Parsed("id", lambda text: str(Target.parse(text)))
    return click.argument("id", type=kind, required=required, shell_complete=_latest_ids)


def pairs_option(name: str, help: str) -> Callable[[_F], _F]:
    return click.option(
        name,
        type=_Parsed("name=value", _pairs),
        multiple=True,
        callback=lambda context, option, given: dict(pair for each in given for pair in each),
        help=help,
    )


job_file_arguments = together(
    click.argument("file", type=FILE),
    click.argument("arguments", nargs=-1, metavar="[ARG]..."),
    click.option("--dialect", metavar="NAME", help="Read the file as this dialect."),
    pairs_option("--entities", "A value for an entity of an XML job file. May be repeated."),
)

size_options = together(
    click.option("--cores", type=click.IntRange(1), metavar="N", help="Use at most N cores."),
    click.option("--memory", type=SIZE, help="Use at most this much memory, like 16GB."),
)
