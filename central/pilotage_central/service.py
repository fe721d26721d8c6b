"""The shell around the scheduler: feeds it the time, stores its changes, then sends its messages.

Nothing is told before it is durable. A handler reads or changes memory, awaits
`journal.settled()`, and only then answers.
"""

import asyncio
import logging
import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pilotage_central.addresses import Addresses
from pilotage_central.auth.accounts import Accounts, may_control
from pilotage_central.auth.audit import AuditLog
from pilotage_central.auth.issuers import Issuers
from pilotage_central.catalogue.service import Data
from pilotage_central.mail import Mailer
from pilotage_central.metrics import Metrics
from pilotage_central.monitor.core import Monitor
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.records import Fence
from pilotage_central.scheduler.work import Changes, Submission
from pilotage_central.settings import Settings
from pilotage_central.store import layout, loading
from pilotage_central.store.engine import Engine
from pilotage_central.store.files import Files
from pilotage_central.store.journal import Journal, Writes
from pilotage_central.store.saving import save
from pilotage_central.supply.desk import Supply
from pilotage_common.api import User
from pilotage_common.errors import NotFoundError
from pilotage_common.ids import Target
from pilotage_common.messages import CentralMessage, Peeked, Welcome

log = logging.getLogger(__name__)
attempt_log = logging.getLogger("pilotage_central.attempts")

_TICK_SECONDS = 0.5


class Link(Protocol):
    """A pilot's connection."""

    token: str  # the credential that opened it
    secret: bytes  # the pilot's own, from which its jobs' tokens are derived

    def send(self, messages: Sequence[CentralMessage]) -> None: ...

    def close(self) -> None: ...

    async def peek(self, token: int, stderr: bool, offset: int) -> Peeked | None: ...


class Central:
    def __init__(
        self,
        engine: Engine,
        files: Files,
        settings: Settings,
        vault_key: Path,
        addresses: Addresses | None = None,
    ) -> None:
        self.engine, self.files, self.settings = engine, files, settings
        self.journal = Journal(engine)
        self.addresses = addresses or Addresses(None, "", ())
        self.accounts = Accounts(self.journal)
        self.issuers = Issuers(settings.issuers, self.accounts, self.addresses)
        self.audit = AuditLog(engine, self.journal)
        self.scheduler = Scheduler(settings.rules, lambda: secrets.randbits(63), settings.policy)
        self.supply = Supply(self.journal, self.accounts, self.scheduler, self.now)
        self.data = Data(engine, self.journal, files, self.scheduler, settings, vault_key)
        self.metrics = Metrics()
        self.monitor = Monitor(self.scheduler, self.journal, self.metrics, self.now)
        self.mailer = Mailer(
            settings.mail, engine, self.journal, self.scheduler.workflow.submissions
        )
        self.links: dict[str, Link] = {}
        self.last_id = 0
        # Held while a finished submission is brought back or deleted.
        self.archive_lock = asyncio.Lock()
        self._watchers: dict[int, dict[asyncio.Event, Callable[[], bool]]] = {}
        self._epoch = time.time() - time.monotonic()

    def now(self) -> float:
        """The date, on a clock that cannot jump."""
        return self._epoch + time.monotonic()

    async def load(self) -> None:
        await self.accounts.load(self.engine)
        await self.audit.load()
        await self.data.vault.load(self.engine)
        self.last_id = int(await self.engine.get(layout.LAST_ID) or 0)
        pilots, submissions = await loading.load_unfinished(self.engine)
        facts = await loading.load_facts(self.engine)
        # In a thread, so that the leader's lease is renewed however long this takes.
        await asyncio.to_thread(self.scheduler.restore, pilots, submissions, self.now(), facts)
        await self.supply.ledger.load(self.engine, self.scheduler.pilots)
        await self.monitor.load(self.engine)
        await self.mailer.load()

    async def commit_forever(self) -> None:
        await self.journal.run(self._collect, self.metrics.commits.observe)

    async def tick_forever(self) -> None:
        while True:
            before = self.now()
            await asyncio.sleep(_TICK_SECONDS)
            if (late := self.now() - before - _TICK_SECONDS) > _TICK_SECONDS:
                self.scheduler.extend_leases(late)
            for pilot in self.scheduler.expire_leases(self.now()):
                log.warning("pilot=%s lease ended", pilot.record.id)
                if link := self.links.pop(pilot.record.id, None):
                    link.close()
            self.scheduler.tick(self.now())
            self.journal.wake()

    async def find(self, user: User, target: Target) -> Submission:
        """Returns the submission in memory or, if it has finished, a copy from the store."""
        unfinished, id = self.scheduler.workflow.submissions, target.submission
        submission = unfinished.get(id)
        if submission is None:
            await self.journal.settled()
            if (record := await loading.load_head(self.engine, id)) and may_control(user, record):
                submission = await loading.load_submission(self.engine, record)
            submission = unfinished.get(id, submission)
        if submission is None or not may_control(user, submission.record):
            raise NotFoundError(f"you have no submission {id}; it may have passed its retention")
        if target.job is not None and target.job >= submission.record.count:
            last = submission.record.count - 1
            raise NotFoundError(f"there is no job {target}: the last is {id}.{last}")
        return submission

    async def watch(self, id: int, condition: Callable[[], bool], seconds: float) -> None:
        """Waits until a change to the submission makes `condition` true."""
        if seconds <= 0 or condition():
            return
        watchers, met = self._watchers.setdefault(id, {}), asyncio.Event()
        watchers[met] = condition
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await met.wait()
        finally:
            del watchers[met]
            if not watchers:
                del self._watchers[id]

    def tell_addresses(self, link: Link) -> None:
        if len(urls := self.addresses.all) > 1:
            link.send([Welcome(self.scheduler.rules.lease / 6, urls)])

    def close_revoked_links(self) -> None:
        for link in list(self.links.values()):
            if not self.accounts.find(link.token):
                link.close()

    def _collect(self, batch: Writes) -> Callable[[], None]:
        started = self.now()
        changes, outbox = self.scheduler.flush(started)
        if outbox:
            self.data.renewals.accompany(outbox)
            self.metrics.matching.observe(self.now() - started)
        save(changes, self.scheduler.pilots, batch)
        self.monitor.record(changes, batch)
        self._report(changes)
        # Bound now: a pilot that reconnects during the commit must not get these.
        deliveries = [(self.links.get(id), messages) for id, messages in outbox.items()]

        def announce() -> None:
            for link, messages in deliveries:
                if link:
                    link.send(messages)
            for submission in changes.submissions:
                for met, condition in self._watchers.get(submission.record.id, {}).items():
                    if condition():
                        met.set()

        return announce

    def _report(self, changes: Changes) -> None:
        tally: Counter[tuple[str, str]] = Counter()
        lines = []
        for job, number in changes.ended_attempts:
            attempt = job.record.attempts[number - 1]
            if attempt.result:
                ending = attempt.result.ending
                reason, fault = ending.reason or "success", ending.fault or "none"
                tally[reason, fault] += 1
                lines.append(
                    f"job={job.id} attempt={number} pilot={attempt.pilot} "
                    f"ended={reason} fault={fault} state={job.record.state}"
                )
        for fact in changes.facts.values():
            if isinstance(fact, Fence) and fact.until:
                log.warning("%s=%r is in quarantine: %r", fact.extent, fact.name, fact.reason)
        if lines:
            attempt_log.info("\n".join(lines))
        for labels, attempts in tally.items():
            self.metrics.attempts.labels(*labels).inc(attempts)
