"""Values and tables as plain text."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from typing import TypeVar

from pilotage_common.units import format_duration, format_size

_T = TypeVar("_T")

_ROWS_AT_ONCE = 2000

Columns = Mapping[str, Callable[[_T], object]]  # by heading; None and "" are shown as "-"


def printable(text: str) -> str:
    """Spells out control characters, so that what a job says cannot steer the terminal."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() or c == "\t" else ascii(c)[1:-1] for c in text)


def table(rows: Iterable[_T], columns: Columns[_T], if_empty: str = "") -> Iterator[str]:
    """Streams: a column widens when a later batch of rows needs it."""
    remaining, cells = iter(rows), list(columns.values())
    widths = [0] * len(columns)
    lines = [list(columns)]
    while batch := list(islice(remaining, _ROWS_AT_ONCE)):
        lines += ([_cell(cell(row)) for cell in cells] for row in batch)
        needed = (max(map(len, column)) for column in zip(*lines, strict=True))
        widths = list(map(max, widths, needed))
        yield from ("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)
        lines = []
    if lines and if_empty:
        yield if_empty


def _cell(value: object) -> str:
    return "-" if value is None or value == "" else printable(str(value))


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else text[: width - 3] + "..."


def size(value: float | None) -> str:
    return "-" if value is None else format_size(value)


def duration(seconds: float | None) -> str:
    return "-" if seconds is None else format_duration(seconds)


def percent(fraction: float | None) -> str:
    return "-" if fraction is None else f"{fraction:.0%}"


def date(moment: float | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
    return "-" if moment is None else time.strftime(layout, time.localtime(moment))
