"""Tells owners who asked for it that a submission has ended or was paused.

A wish is stored until its last mail has been accepted, so after a crash a mail may come twice.
"""

import asyncio
import logging
import smtplib
import ssl
from collections.abc import Mapping
from email.message import EmailMessage
from email.utils import formatdate, make_msgid
from pathlib import Path
from typing import Annotated, Literal

from msgspec import Meta, Struct
from msgspec.msgpack import decode, encode

from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.scheduler.work import Submission
from pilotage_central.store import layout, loading
from pilotage_central.store.engine import Engine, StoreUnavailableError, pages
from pilotage_central.store.journal import Journal
from pilotage_common.errors import PilotageError, RefusedError
from pilotage_common.states import State

log = logging.getLogger(__name__)

_PREFIX = b"mail/1/"
_LOOK_SECONDS, _SMTP_SECONDS, _LONGEST_PAUSE = 1.0, 30, 120.0


class MailSettings(Struct, frozen=True, forbid_unknown_fields=True):
    host: str
    sender: str
    port: Annotated[int, Meta(ge=1, le=65535)] = 587
    security: Literal["starttls", "tls", "none"] = "starttls"
    username: str | None = None
    password_file: str | None = None
    domains: tuple[str, ...] = ()  # that mail may go to; empty: any


class _Wish(Struct):
    address: str
    told_of_pause: bool = False


class Mailer:
    def __init__(
        self,
        settings: MailSettings | None,
        engine: Engine,
        journal: Journal,
        unfinished: Mapping[int, Submission],
    ) -> None:
        self.settings = settings
        self._engine, self._journal, self._unfinished = engine, journal, unfinished
        self._wishes: dict[int, _Wish] = {}

    async def load(self) -> None:
        async for rows in pages(self._engine, _PREFIX):
            self._wishes |= {layout.number(key): decode(row, type=_Wish) for key, row in rows}

    def ask(self, id: int, address: str) -> None:
        """Replaces an earlier wish. Await the journal before telling anyone."""
        if self.settings is None:
            raise RefusedError("this central sends no mail: its operator has set no [mail] server")
        domains = [domain.lower() for domain in self.settings.domains]
        if domains and address.rpartition("@")[2].lower() not in domains:
            raise RefusedError(f"this central sends mail only to {', '.join(domains)}")
        self._keep(id, _Wish(address))

    def cancel(self, id: int) -> None:
        self._keep(id, None)

    async def send_forever(self) -> None:
        pause = _LOOK_SECONDS
        while True:
            await asyncio.sleep(pause)
            for id, wish in list(self._wishes.items()):
                try:
                    await self._tell(id, wish)
                except (OSError, StoreUnavailableError, PilotageError) as error:
                    pause = min(2 * pause, _LONGEST_PAUSE)
                    log.warning("submission=%d mail will be tried again: %s", id, error)
                    if id in self._wishes:  # to the back, so that it holds up no other
                        self._wishes[id] = self._wishes.pop(id)
                    break
            else:
                pause = _LOOK_SECONDS

    async def _tell(self, id: int, wish: _Wish) -> None:
        submission = self._unfinished.get(id)
        if self.settings is None or (
            submission and bool(submission.record.paused) == wish.told_of_pause
        ):
            return
        await self._journal.settled()
        record = await loading.load_head(self._engine, id)
        if record and (record.ended_at is not None or record.paused):
            letter = _letter(record, self.settings.sender, wish.address)
            await asyncio.to_thread(_send, self.settings, letter)
        if self._wishes.get(id) is wish:
            goes_on = record and record.ended_at is None
            self._keep(id, _Wish(wish.address, bool(record.paused)) if record and goes_on else None)

    def _keep(self, id: int, wish: _Wish | None) -> None:
        self._wishes.pop(id, None)
        if wish:
            self._wishes[id] = wish
        self._journal.write({_PREFIX + b"%012d" % id: encode(wish) if wish else None})


def _letter(record: SubmissionRecord, sender: str, address: str) -> EmailMessage:
    name = "".join(c if c.isprintable() else " " for c in record.name[:100])
    counts = ", ".join(f"{number:,} {state}" for state, number in record.counts.items() if number)
    outcome = "has succeeded" if record.counts[State.DONE] == record.count else "has ended"
    outcome, letter = "is paused" if record.hold else outcome, EmailMessage()
    letter["From"], letter["To"] = sender, address
    # The name stays out of the headers, where a mail reader would decode it.
    letter["Subject"] = f"Submission {record.id} {outcome}: {counts}"
    letter["Date"], letter["Message-ID"] = formatdate(), make_msgid(domain="pilotage.invalid")
    letter["Auto-Submitted"] = "auto-generated"
    lines = [f"Submission {record.id} ({name}) of {record.owner}: {counts}.", ""]
    lines += [record.hold.message, ""] if record.hold else []
    lines += [f"    pilotage ps {record.id}", f"    pilotage fetch {record.id} --output DIR"]
    letter.set_content("\n".join(lines))
    return letter


def _send(settings: MailSettings, letter: EmailMessage) -> None:
    """Blocks. A letter to an address that is refused for good is dropped."""
    place, tls = (settings.host, settings.port), ssl.create_default_context()
    server = (
        smtplib.SMTP_SSL(*place, timeout=_SMTP_SECONDS, context=tls)
        if settings.security == "tls"
        else smtplib.SMTP(*place, timeout=_SMTP_SECONDS)
    )
    with server:
        if settings.security == "starttls":
            server.starttls(context=tls)
        if settings.username and settings.password_file:
            server.login(settings.username, Path(settings.password_file).read_text().strip())
        try:
            server.send_message(letter)
        except smtplib.SMTPRecipientsRefused as error:
            if any(code < 500 for code, _ in error.recipients.values()):
                raise
            log.warning("the mail server refused a letter to %s: %s", letter["To"], error)
