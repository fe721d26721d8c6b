"""The queue statement: queue [N] [names] [in | from | matching [files | dirs]] [slice] items."""

import glob
import re
from collections.abc import Iterator
from pathlib import Path

from msgspec import Struct

from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Counter, Values, Variable
from pilotage_jdl.dialects.htcondor_macros import Macros, number_of
from pilotage_jdl.source import load_text

MAX_LISTED = 1_000_000  # jobs of a statement that has items

_FORM = re.compile(r"(?i)(?:^|\s)(in|from|matching(?:\s++(?:files|dirs|any)\b)?)(?=[\s([]|$)")
_SLICE = re.compile(r"\[(-?\d{0,9}):(-?\d{0,9})(?::([1-9]\d{0,8})?)?\]")


class Queue(Struct, frozen=True):
    at: int
    repeat: int
    names: tuple[str, ...] = ()
    rows: tuple[tuple[str, ...], ...] = ((),)

    @property
    def count(self) -> int:
        return self.repeat * len(self.rows)

    def columns(self) -> dict[str, Variable]:
        """Returns each macro's value for each job."""
        if not self.names:
            return {"step": Counter(), "row": Counter(step=0), "itemindex": Counter(step=0)}
        steps = range(self.repeat)
        numbers = Values(tuple(str(n) for n in range(len(self.rows)) for _ in steps))
        columns: dict[str, Variable] = {"row": numbers, "itemindex": numbers}
        columns["step"] = Values(tuple(map(str, steps)) * len(self.rows))
        for position, name in enumerate(self.names):
            columns[name] = Values(tuple(row[position] for row in self.rows for _ in steps))
        return columns


def read_queue(
    macros: Macros, at: int, text: str, lines: Iterator[tuple[int, str]], folder: Path
) -> Queue:
    """Takes from `lines` the items of a list that is still open at the end of `text`."""
    text = macros.expand(text, at, {})
    with macros.source.placing(at, "queue"):
        if not (form := _FORM.search(text)):
            return Queue(at, _repeat(text, MAX_JOBS))
        words = text[: form.start()].replace(",", " ").split()
        names = [word.lower() for word in words if re.fullmatch(r"[A-Za-z_][\w.]*", word)]
        items = _items(form[1].lower().split(), text[form.end() :].strip(), lines, folder)
        if not items:
            raise InvalidError("it has no items: check its list, file or pattern")
        repeat = _repeat(" ".join(words[: len(words) - len(names)]), MAX_LISTED // len(items))
        rows = tuple(_fields(item, len(names) or 1) for item in items)
        return Queue(at, repeat, tuple(names) or ("item",), rows)


def _repeat(text: str, most: int) -> int:
    number = number_of(text) if text else 1
    if number != int(number) or not 0 <= number <= most:
        raise InvalidError(f"{text or 1} jobs for each item cannot be queued: the most is {most:,}")
    return int(number)


def _items(form: list[str], text: str, lines: Iterator[tuple[int, str]], folder: Path) -> list[str]:
    chosen = slice(None)
    if bounds := _SLICE.match(text):
        chosen = slice(*(int(each) if each else None for each in bounds.groups()))
        text = text[bounds.end() :].strip()
    if text.startswith("("):
        body = [text[1:-1]] if text.endswith(")") else [text[1:], *_until_bracket(lines)]
    elif form == ["from"] and text.endswith("|"):
        raise InvalidError("items from a command are not supported: write them to a file first")
    elif form == ["from"]:
        body = load_text(folder / text).removeprefix("\ufeff").splitlines()
    else:
        body = [text]
    items = [line.strip() for line in body if line.strip() and not line.lstrip().startswith("#")]
    if form != ["from"]:
        items = " ".join(items).replace(",", " ").split()
    if form[0] == "matching":
        paths = sorted({path for each in items for path in glob.glob(each, root_dir=folder)})
        wanted = {"files": [False], "dirs": [True]}.get(form[-1], [False, True])
        items = [path.rstrip("/") for path in paths if (folder / path).is_dir() in wanted]
    return items[chosen]


def _until_bracket(lines: Iterator[tuple[int, str]]) -> Iterator[str]:
    for _, line in lines:
        if line.startswith(")"):
            return
        yield line
    raise InvalidError("its list never ends: add a line that holds only )")


def _fields(item: str, count: int) -> tuple[str, ...]:
    """The last name takes the rest of the line."""
    fields = re.split(r"\s*+,\s*+|\s++", item, maxsplit=count - 1) if count > 1 else [item]
    return (*fields, *[""] * (count - len(fields)))
