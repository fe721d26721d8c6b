"""Waits for jobs with a progress bar, and tells why those that failed did."""

import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice

from pilotage import Client, JobInfo, State, Status
from pilotage_cli.job_views import state_counts
from pilotage_cli.session import Session
from pilotage_cli.text import shortened
from pilotage_common.units import KB, counted

_SHOWN_FAILURES = 5
_SHOWN_LINES = 5
_BAR_WIDTH = 30


def wait_with_progress(
    session: Session,
    client: Client,
    id: str,
    timeout: float | None = None,
    check: Callable[[], None] = lambda: None,
) -> Status:
    """`check` is called at least every few seconds, and may raise to end the wait."""
    with ExitStack() as stack:
        show: Callable[[Status], None] | None = None

        def progress(status: Status) -> None:
            nonlocal show
            check()
            # A short job ends before the bar would have loaded.
            if show is None and not status.finished:
                show = _live_bar(stack) if sys.stderr.isatty() else _logged_bar(session)
            if show:
                show(status)

        return client.wait(id, timeout, progress)


def _live_bar(stack: ExitStack) -> Callable[[Status], None]:
    from rich import progress
    from rich.console import Console

    bar = progress.Progress(
        progress.BarColumn(_BAR_WIDTH),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
        auto_refresh=False,
    )
    task = bar.add_task("")
    stack.enter_context(bar)
    return lambda status: bar.update(
        task,
        total=status.count,
        completed=status.ended,
        description=state_counts(status),
        refresh=True,
    )


def _logged_bar(session: Session) -> Callable[[Status], None]:
    """For a log file: a line for each tenth of the jobs, at most one a second."""
    shown_tenth, shown_at = -1, float("-inf")

    def show(status: Status) -> None:
        nonlocal shown_tenth, shown_at
        tenth = 10 * status.ended // status.count
        if status.finished or (tenth != shown_tenth and time.monotonic() - shown_at >= 1):
            shown_tenth, shown_at = tenth, time.monotonic()
            bar = ("#" * (_BAR_WIDTH * status.ended // status.count)).ljust(_BAR_WIDTH, ".")
            session.note(f"[{bar}] {status.ended:,}/{status.count:,}  {state_counts(status)}")

    return show


def tell_failures(session: Session, client: Client, status: Status) -> None:
    state = State.FAILED if status.counts[State.FAILED] else State.KILLED
    shown = min(status.counts[state], _SHOWN_FAILURES)
    for job in islice((job for job in client.ps(status.id) if job.state is state), shown):
        fault = f", {job.fault.phrase}" if job.fault and state is State.FAILED else ""
        session.note(f"{job.id} {job.state} ({job.reason}{fault}): {job.message}")
        for line in _last_errors(client, job):
            session.note(f"    | {shortened(line, 200)}")
    if others := status.counts[state] - shown:
        session.note(f"... and {counted(others, f'more {state} job')}.")


def _last_errors(client: Client, job: JobInfo) -> list[str]:
    last = deque((piece.data for piece in client.logs(job.id, streams=["stderr"])), maxlen=2)
    return b"".join(last)[-4 * KB :].decode(errors="replace").splitlines()[-_SHOWN_LINES:]
