"""What every command shares: the way to central, and the way to the user."""

import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import msgspec

from pilotage_cli.text import printable

if TYPE_CHECKING:
    from pilotage import Client

_T = TypeVar("_T")

_JSON_IN_MEMORY = 8 * 1024**2


class Session:
    """Answers go to stdout, as one JSON document or as lines. All else goes to stderr."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.profile: Path | None = None
        self._answered = False

    @cached_property
    def client(self) -> "Client":
        from pilotage import Client

        return Client(self.profile, notify=self.note)

    def answer(self, data: _T, as_lines: Callable[[_T], Iterable[str]]) -> None:
        """`as_lines` sees nothing but what the JSON holds, so the two cannot drift apart."""
        if self.as_json:
            self._write_json(data)
        else:
            self._write_lines(as_lines(data))

    def answer_many(
        self, rows: Iterable[_T], as_lines: Callable[[Iterable[_T]], Iterable[str]]
    ) -> None:
        """Answers with a list of any length, in bounded memory."""
        if not self.as_json:
            self._write_lines(as_lines(rows))
            return
        from shutil import copyfileobj
        from tempfile import SpooledTemporaryFile

        # Held back until it is whole, so that an error on the way is the only document.
        with SpooledTemporaryFile(_JSON_IN_MEMORY) as held:
            held.write(b"[")
            for position, row in enumerate(rows):
                held.write((b",\n" if position else b"") + msgspec.json.encode(row))
            held.write(b"]\n")
            held.seek(0)
            self._answered = True
            copyfileobj(held, sys.stdout.buffer)

    def note(self, message: str) -> None:
        sys.stderr.write("".join(printable(line) + "\n" for line in message.split("\n")))

    def warn(self, warnings: Iterable[str]) -> None:
        for warning in warnings:
            self.note(f"warning: {warning}")

    def fail(self, message: str, status: int, *, told: bool = False) -> int:
        if not told:
            self.note(f"error: {message}")
        if self.as_json and not self._answered:
            text = message.encode(errors="backslashreplace").decode()
            self._write_json({"error": text, "exit_status": status})
        return status

    def _write_json(self, data: object) -> None:
        sys.stdout.buffer.write(msgspec.json.encode(data) + b"\n")
        sys.stdout.buffer.flush()
        self._answered = True

    def _write_lines(self, lines: Iterable[str]) -> None:
        for line in lines:
            sys.stdout.buffer.write(printable(line).encode() + b"\n")
        sys.stdout.buffer.flush()
