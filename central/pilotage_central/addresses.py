"""The addresses of all centrals that share a home. Each keeps a note there of its own."""

import socket
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from pilotage_common.secret_files import write_secret
from pilotage_common.units import DAY

_FORGET_SECONDS = 7 * DAY  # a host under repair stays in profiles, and a retired one leaves them
_HEADING = "pilotage-central 1"


class Addresses:
    def __init__(self, folder: Path | None, listening: str, own: Sequence[str]) -> None:
        """Without `folder`, this central is the only one."""
        self.own = self.all = tuple(own)
        self._note = folder and folder / f"{socket.gethostname()}-{listening}.txt"
        if self._note:
            self._note.parent.mkdir(exist_ok=True)
            self._write_note(self._note)
        self.refresh()

    def refresh(self) -> None:
        """Blocks."""
        if not self._note:
            return
        urls, now = list[str](), time.time()
        if not self._note.exists() or now - self._note.stat().st_mtime > DAY:
            self._write_note(self._note)
        for note in sorted(self._note.parent.glob("*.txt")):
            with suppress(FileNotFoundError):
                heading, *lines = note.read_text().split("\n")
                if heading == _HEADING and now - note.stat().st_mtime < _FORGET_SECONDS:
                    urls += filter(None, lines)
        self.all = tuple(dict.fromkeys([*urls, *self.own]))

    def _write_note(self, note: Path) -> None:
        write_secret(note, "\n".join([_HEADING, *self.own, ""]).encode())
