"""A job file's text, and the errors and warnings that point into it."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

from pilotage_common.errors import InvalidError
from pilotage_common.units import MB, format_size

MAX_FILE_SIZE = 64 * MB
MAX_NESTING = 64


class PlacedError(InvalidError):
    """An error whose text already says where it is."""


class Source:
    """Places are offsets into `text`. They become lines and columns only in a message."""

    def __init__(self, text: str, name: str, warnings: dict[str, str] | None = None) -> None:
        self.text = text.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
        self.name = name
        # Each message with its first place. A file shares them with the files that it names.
        self.warnings = {} if warnings is None else warnings
        if len(text) > MAX_FILE_SIZE:
            raise self.error(0, f"the file is over {format_size(MAX_FILE_SIZE)}", "split it up")
        if "\0" in text:
            raise self.error(self.text.index("\0"), "a NUL character", "save the file as UTF-8")

    @cached_property
    def line_starts(self) -> list[int]:
        return [0, *(match.end() for match in re.finditer("\n", self.text))]

    def place(self, at: int) -> str:
        line = bisect_right(self.line_starts, at)
        return f"{self.name}:{line}:{at - self.line_starts[line - 1] + 1}"

    def error(self, at: int, cause: str, hint: str = "") -> PlacedError:
        return PlacedError(f"{self.place(at)}: {cause}" + (f": {hint}" if hint else ""))

    def warn(self, at: int, message: str) -> None:
        if message not in self.warnings:
            self.warnings[message] = f"{self.place(at)}: {message}"

    @contextmanager
    def placing(self, at: int, subject: str = "") -> Iterator[None]:
        """Gives a place to errors from code that knows nothing of files."""
        try:
            yield
        except PlacedError:
            raise
        except InvalidError as error:
            raise self.error(at, f"{subject}: {error}" if subject else str(error)) from None


def load_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            return file.read(MAX_FILE_SIZE + 1).decode()
    except OSError as error:
        raise InvalidError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        before = Source(error.object[: error.start].decode(), str(path))
        raise before.error(len(before.text), "this is not UTF-8", "save it as UTF-8") from None


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """Returns the choice that `word` looks like a misspelling of."""
    from difflib import get_close_matches  # only files with a mistake pay for the import

    spellings = {choice.lower(): choice for choice in choices}
    matches = get_close_matches(word.lower()[:100], spellings, n=1, cutoff=0.8)
    return spellings[matches[0]] if matches else None


def suggestion(word: str, choices: Iterable[str], otherwise: str = "") -> str:
    match = nearest(word, choices)
    return f"did you mean {match}?" if match else otherwise


def shortened(text: str) -> str:
    return text if len(text) <= 60 else text[:57] + "..."
