"""The commands that show the grid as it is now, and that ask to be told."""

import sys
import time
from collections.abc import Iterator, Mapping

import click

from pilotage_cli.options import TIME, command, id_argument
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, date, duration, percent, printable, table
from pilotage_common.monitoring import IDLE_WORDS, Backlog, Cores, Failures, Idle, Overview
from pilotage_common.units import counted

CERTIFICATE_NOTE = (
    "If central uses its own CA, the browser warns until you trust the `authority` in your profile."
)
_SHOWN = 8


def _main_cause(idle: Mapping[Idle, int]) -> str:
    return IDLE_WORDS[max(idle, key=idle.__getitem__)] if idle else ""


_SITES: Columns[Cores] = {
    "SITE": lambda site: site.site,
    "PILOTS": lambda site: f"{site.pilots:,}",
    "CORES": lambda site: f"{site.offered:,}",
    "ALLOCATED": lambda site: f"{site.allocated:,}",
    "USED": lambda site: f"{site.used:,.1f}",
    "GUESTS": lambda site: f"{site.guests:,}",
    "IDLE": lambda site: f"{site.offered - site.allocated:,}",
    "MOSTLY BECAUSE": lambda site: _main_cause(site.idle),
}
_QUEUES: Columns[Backlog] = {
    "GROUP": lambda queue: queue.group,
    "FOR SITE": lambda queue: queue.site,
    "WAITING": lambda queue: f"{queue.waiting:,}",
    "OLDEST": lambda queue: duration(round(queue.oldest_seconds)),
}
_FAILURES: Columns[Failures] = {
    "FAILURE": lambda failure: failure.reason,
    "FAULT": lambda failure: failure.fault,
    "LAST HOUR": lambda failure: f"{failure.attempts:,}",
}


@command("pilotage dashboard")
def dashboard(session: Session) -> None:
    """Print a link that logs a browser in to the dashboard, as you.

    It works once, within ten minutes.
    """
    session.answer(session.client.monitoring.login_link(), lambda link: [link.url])
    session.note(CERTIFICATE_NOTE)


@command("pilotage mail 17 ada@example.org\npilotage mail 17 --cancel")
@id_argument()
@click.argument("address", required=False)
@click.option("--cancel", is_flag=True, help="Send no mail after all.")
def mail(session: Session, id: str, address: str | None, cancel: bool) -> None:
    """Ask for a mail when a submission ends or is paused."""
    if cancel == bool(address):
        raise click.UsageError("Give either an ADDRESS or --cancel.")
    session.client.monitoring.mail(id, address)
    promise = f"{address} will be told when {id} ends or is paused."
    line = promise if address else f"No mail will be sent about {id}."
    session.answer({"id": id, "address": address}, lambda _: [line])


@command("pilotage top\npilotage top --once")
@click.option("--once", is_flag=True, help="Print it once, as it does into a pipe.")
@click.option("--every", type=TIME, default="2s", show_default=True, help="Refresh this often.")
def top(session: Session, once: bool, every: float) -> None:
    """Show the grid's overview, live until Ctrl-C."""
    overview = session.client.monitoring.overview
    if once or session.as_json or not sys.stdout.isatty():
        session.answer(overview(), _overview_lines)
        return
    from contextlib import suppress

    from rich.live import Live
    from rich.text import Text

    with suppress(KeyboardInterrupt), Live(screen=True, auto_refresh=False) as screen:
        while True:
            lines = "\n".join(map(printable, _overview_lines(overview())))
            screen.update(Text(lines, no_wrap=True), refresh=True)
            time.sleep(max(every, 0.2))


def _overview_lines(overview: Overview) -> Iterator[str]:
    total, failed = overview.total, sum(each.attempts for each in overview.failures)
    allocated, used = (percent(n / (total.offered or 1)) for n in (total.allocated, total.used))
    yield f"{date(overview.time)}   {counted(total.pilots, 'pilot')}"
    yield (
        f"Cores      {total.offered:,} offered, {total.allocated:,} allocated "
        f"({allocated}), {total.used:,.1f} used ({used})"
    )
    for cause, idle in sorted(total.idle.items(), key=lambda each: -each[1]):
        yield f"           {idle:,} idle: {IDLE_WORDS[cause]}"
    yield "Jobs       " + ", ".join(f"{n:,} {state}" for state, n in overview.jobs.items())
    yield f"Last hour  {counted(overview.succeeded, 'attempt')} succeeded, {failed:,} did not"
    yield ""
    notices = [f"{'!!' if each.serious else ' !'} {each.text}" for each in overview.notices]
    yield from notices or ["Nothing needs attention."]
    for lines in (
        list(table(overview.sites[: 2 * _SHOWN], _SITES)),
        list(table(overview.queues[:_SHOWN], _QUEUES)),
        list(table(overview.failures[:_SHOWN], _FAILURES)),
    ):
        yield from ["", *lines] if lines else ()
