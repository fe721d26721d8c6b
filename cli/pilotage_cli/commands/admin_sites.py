"""The admin's commands for sites and for the bundles that central serves."""

from collections.abc import Iterator
from pathlib import Path

import click

from pilotage_cli.commands.supplying import bundle_lines
from pilotage_cli.options import command
from pilotage_cli.session import Session
from pilotage_cli.text import duration, table
from pilotage_common.supply import QueueStatus, SiteStatus

_UNHEARD = QueueStatus("", 0, 0, 0, 0, "no factory is reporting")


@command("pilotage admin site add CERN > site.toml", "add")
@click.argument("name")
def _add_site(session: Session, name: str) -> None:
    """Add a site, and print a profile for its factory.

    The profile can only send pilots, and they work only under this site's name.
    """
    session.answer(session.client.sites.add(name), lambda issued: issued.profile.splitlines())


@command("pilotage admin site list", "list")
def _list_sites(session: Session) -> None:
    """List sites, with the pilots and the problems of each queue."""
    session.answer(session.client.sites.listing(), _site_lines)


def _site_lines(sites: list[SiteStatus]) -> Iterator[str]:
    return table(
        [(site.name, queue) for site in sites for queue in site.queues or [_UNHEARD]],
        {
            "SITE": lambda row: row[0],
            "QUEUE": lambda row: row[1].name,
            "RUNNING": lambda row: row[1].running,
            "QUEUED": lambda row: row[1].queued,
            "CORES WANTED": lambda row: row[1].demand_cores,
            "STARTS IN": lambda row: duration(row[1].start_delay or None),
            "PROBLEM": lambda row: row[1].problem,
        },
        "No sites.",
    )


@command("pilotage admin site remove CERN", "remove")
@click.argument("name")
def _remove_site(session: Session, name: str) -> None:
    """Cut off a site's factories and pilots, at once. Their jobs run again elsewhere."""
    session.client.sites.remove(name)
    session.answer({"removed": name}, lambda data: [f"Removed the site {data['removed']}."])


@command("pilotage admin bundle add pilot.tar.gz", "add")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
def _add_bundle(session: Session, file: Path) -> None:
    """Serve this bundle to nodes of its architecture.

    Pilots from the bundle that it replaces finish their jobs and leave.
    """
    session.answer(session.client.sites.add_bundle(file), bundle_lines)


@command("pilotage admin bundle list", "list")
def _list_bundles(session: Session) -> None:
    """List the bundles that central serves."""
    session.answer(
        session.client.sites.bundles(),
        lambda bundles: (
            [line for each in bundles for line in bundle_lines(each)] or ["No bundles."]
        ),
    )


SITE_COMMANDS = (_add_site, _list_sites, _remove_site)
BUNDLE_COMMANDS = (_add_bundle, _list_bundles)
