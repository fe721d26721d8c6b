"""A progress bar over the bytes of several files."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

Progress = Callable[[int], object]


@contextmanager
def byte_bar(total: int | None) -> Iterator[Callable[[str], Progress]]:
    """Yields a function to call with each file's name, which returns that file's `progress`."""
    if not sys.stderr.isatty():
        yield lambda name: int
        return
    from rich import progress
    from rich.console import Console

    from pilotage_cli.text import printable, shortened

    bar = progress.Progress(
        progress.BarColumn(30),
        progress.DownloadColumn(binary_units=True),
        progress.TransferSpeedColumn(),
        progress.TimeRemainingColumn(),
        progress.TextColumn("{task.description}", markup=False),
        console=Console(stderr=True),
    )
    task = bar.add_task("", total=total)

    def begin(name: str) -> Progress:
        before = bar.tasks[0].completed
        bar.update(task, description=shortened(printable(name), 40))
        return lambda moved: bar.update(task, completed=before + moved)

    with bar:
        yield begin
