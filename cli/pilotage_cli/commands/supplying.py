"""The commands that bring pilots to nodes: the factory, the bundle, and pilots' logs."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from pilotage_cli.commands.services import need_linux
from pilotage_cli.options import FILE, FOLDER, TIME, Group, command, common_options
from pilotage_cli.session import Session
from pilotage_cli.text import size
from pilotage_common.errors import InvalidError
from pilotage_common.supply import BundleInfo, PilotLog

if TYPE_CHECKING:
    from pilotage_central.factory.config import Config
    from pilotage_central.factory.sender import Sender

_CONFIG = "pilotage.factory.config"


def _remember_config(context: click.Context, _: click.Parameter, path: Path | None) -> None:
    if path:
        context.meta[_CONFIG] = path


_config_option = click.option(
    "--config",
    type=FILE,
    expose_value=False,
    callback=_remember_config,
    help="The site's queues, in TOML. Default: factory.toml.",
)


def _read_config() -> "Config":
    need_linux("a factory")
    from pilotage_central.factory.config import read_config
    from pilotage_common.toml_files import convert_settings
    from pilotage_pilot.options import SiteSettings

    config = read_config(click.get_current_context().meta.get(_CONFIG, Path("factory.toml")))
    for name, queue in config.queues.items():
        convert_settings(queue.pilot, SiteSettings, f"{config.path}: [queues.{name}.pilot]")
    return config


def _sender(session: Session, config: "Config", queue: str, *, trial: bool = False) -> "Sender":
    """Each has a connection of its own."""
    from pilotage import Client
    from pilotage.locations import profile_path
    from pilotage_central.factory.sender import Sender
    from pilotage_common.profiles import read_profile

    profile = read_profile(path := profile_path(session.profile))
    tokens = [config.queues[name].adapter.get("token_file") for name in config.queues]
    secrets = [path, *(Path(str(each)).expanduser() for each in tokens if each)]
    return Sender(config, queue, profile, Client(profile).sites, secrets, trial=trial)


@command("pilotage factory test main --profile site.toml --config factory.toml", "test")
@click.argument("queue")
@_config_option
@click.option("--timeout", type=TIME, default="1h", show_default=True, help="Then cancel it.")
def _test(session: Session, queue: str, timeout: float) -> int:
    """Send one pilot to a queue, and show what happens.

    The pilot takes no job. A factory may be running meanwhile.
    """
    config = _read_config()
    from pilotage_central.factory.trial import run_trial

    if queue not in config.queues:
        raise InvalidError(f"{config.path} has no queue {queue!r}, only {', '.join(config.queues)}")
    sender = _sender(session, config, queue, trial=True)
    trial = run_trial(sender, timeout, config.interval, session.note)
    session.answer(trial, lambda trial: [*trial.output.splitlines(), trial.verdict])
    return 0 if trial.succeeded else 1


@click.group(
    cls=Group,
    commands=[_test],
    invoke_without_command=True,
    epilog="pilotage factory --profile site.toml --config factory.toml",
)
@_config_option
@common_options
@click.pass_context
def factory(context: click.Context) -> None:
    """Keep a site's batch queues supplied with pilots.

    Run it on a submit host, with the profile that `pilotage admin site add` prints. Its pilots
    outlive it, and it finds them again. With --json, the document is printed once it runs.
    """
    if context.invoked_subcommand:
        return
    session, config = context.ensure_object(Session), _read_config()
    from pilotage_central.factory.running import run_factory
    from pilotage_common.logs import log_to_stderr

    def ready() -> None:
        serving: dict[str, Any] = {"queues": list(config.queues), "state": str(config.state)}
        session.answer(serving, lambda data: [f"Supplying pilots to {', '.join(data['queues'])}"])

    log_to_stderr()
    run_factory(config, [_sender(session, config, name) for name in config.queues], ready)


@command("pilotage bundle --output pilot.tar.gz", needs_central=False)
@click.option("--output", type=FILE, required=True, help="The archive to write: a gzipped tar.")
@click.option(
    "--architecture",
    type=click.Choice(["x86_64", "aarch64", "ppc64le"]),
    help="Of the nodes. Default: this machine's.",
)
@click.option("--glibc", default="2.34", show_default=True, help="The nodes' oldest. EL8: 2.28.")
@click.option("--xrootd", is_flag=True, help="Include the client for root:// storage.")
@click.option("--channel", default="conda-forge", show_default=True, help="Or a mirror's URL.")
@click.option("--cache", type=FOLDER, metavar="DIR", help="Default: ~/.cache/pilotage.")
def bundle(
    session: Session,
    output: Path,
    architecture: str | None,
    glibc: str,
    xrootd: bool,
    channel: str,
    cache: Path | None,
) -> None:
    """Build a pilot that needs no Python on the node.

    The archive works wherever it is unpacked: `./pilot` takes the flags of `pilotage pilot`. The
    first build downloads an interpreter and the pilot's libraries.
    """
    need_linux("building a bundle")
    import platform

    from pilotage_cli.bundling.assembly import Recipe, build_bundle
    from pilotage_cli.bundling.sources import SUBDIRS, default_cache

    if not re.fullmatch(r"2\.(1[7-9]|[2-9]\d)", glibc):
        raise InvalidError(f"--glibc {glibc!r} is not a version like 2.34, from 2.17 up")
    if (architecture := architecture or platform.machine()) not in SUBDIRS:
        raise InvalidError(f"there is no Python for {architecture}: name another --architecture")
    if not output.parent.is_dir():
        raise InvalidError(f"cannot write {output}: there is no folder {output.parent}")
    cache = (cache or default_cache()).absolute()
    recipe = Recipe(architecture, glibc, channel, ("xrootd",) if xrootd else ())
    built = build_bundle(output, recipe, cache, session.note)
    session.answer(built, bundle_lines)


def bundle_lines(bundle: BundleInfo) -> Iterator[str]:
    about = bundle.manifest
    yield (
        f"Pilotage {about.version} with Python {about.python} for {about.architecture}: "
        f"{size(bundle.size)}, needs glibc {about.glibc}, sha256 {bundle.sha256}"
    )


@command("pilotage pilot-log 17.3", "pilot-log")
@click.argument("id")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
def pilot_log(session: Session, id: str, attempt: int | None) -> None:
    """Show the log of the pilot that ran a job.

    Admins may also give a pilot's id, even of one that never connected.
    """
    sites = session.client.sites
    is_pilot = re.fullmatch("[0-9a-f]{16}", id)
    session.answer(sites.pilot_log(id) if is_pilot else sites.job_pilot_log(id, attempt or 0), _log)


def _log(found: PilotLog) -> Iterator[str]:
    yield from found.log.splitlines()
    if found.batch_output:
        yield f"--- Output of the batch job of pilot {found.pilot} ---"
        yield from found.batch_output.splitlines()
