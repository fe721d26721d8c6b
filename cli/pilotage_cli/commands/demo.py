"""`demo`: a grid to look at."""

import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from math import inf

import click

from pilotage_cli.commands.services import need_linux
from pilotage_cli.options import TIME, command
from pilotage_cli.session import Session

_TOP_UP_SECONDS = 45


@command("pilotage demo\npilotage demo --duration 10m", needs_central=False)
@click.option("--duration", type=TIME, help="Stop after this long. Default: at Ctrl-C.")
def demo(session: Session, duration: float | None) -> None:
    """Start a small grid on this machine, and print its dashboard's link.

    Three small pilots at two sites run busy jobs, jobs that mostly wait, jobs that fail, and a
    memory hog. Nothing is left behind.
    """
    need_linux("the demo")
    from pilotage_cli.demo_grid import DemoGrid

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), DemoGrid() as grid, ExitStack() as stack:
        admin = grid.populate(stack)
        grid.top_up()
        end = time.monotonic() + (inf if duration is None else duration)
        session.answer({"url": admin.monitoring.login_link().url, "profile": grid.profile}, _lines)
        while (left := end - time.monotonic()) > 0:
            time.sleep(min(left, _TOP_UP_SECONDS))
            grid.top_up()


def _lines(demo: dict[str, str]) -> Iterator[str]:
    yield f"Dashboard: {demo['url']}"
    yield "  The link works once. Your browser will warn of the demo's own certificate."
    yield f"In another terminal: export PILOTAGE_PROFILE={demo['profile']}"
    yield "  and try `pilotage top`, `pilotage ps`, `pilotage report` or `pilotage dashboard`."
    yield "Ctrl-C stops the demo."
