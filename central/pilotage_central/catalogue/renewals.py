"""Takes credentials to their owners' jobs, and holds those jobs while one has expired."""

from datetime import UTC, datetime

from pilotage_central.catalogue.vault import Vault
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.dispatch import Outbox
from pilotage_central.scheduler.records import Hold, HoldKind
from pilotage_central.scheduler.work import Job
from pilotage_common.messages import Assign, Renew, Welcome

_HELD = "Held, because its owner's storage "


class Renewals:
    def __init__(self, scheduler: Scheduler, vault: Vault) -> None:
        self._scheduler, self._vault = scheduler, vault
        self._held = True  # whether any submission may have a hold of ours

    def accompany(self, outbox: Outbox) -> None:
        """Adds credentials to assignments, and tells a returning pilot what it has missed."""
        for id, messages in outbox.items():
            for message in messages if self._vault.deposits else ():
                if type(message) is Assign:
                    message.credentials = self._vault.for_transfers(message.owner)
            if messages and type(messages[0]) is Welcome and id in self._scheduler.pilots:
                jobs = (each.job for each in self._scheduler.pilots[id].jobs.values())
                messages += map(self._renewal, jobs)

    def changed(self, owner: str, now: float) -> None:
        for job in self._scheduler.attempts.values():
            if job.submission.record.owner == owner:
                self._scheduler.dispatch.send(job.attempt.pilot, self._renewal(job))
        self.review(now)

    def hold_for(self, owner: str, now: float) -> Hold | None:
        for deposit in self._vault.deposits.get(owner, ()):
            if deposit.expired(now):
                ended, kind = datetime.fromtimestamp(deposit.expires_at or 0, UTC), deposit.kind
                self._held = True
                return Hold(
                    HoldKind.PAUSED,
                    f"{_HELD}{kind} expired at {ended:%Y-%m-%d %H:%M:%S} UTC. It goes on after "
                    f"`pilotage credential put {kind} FILE`, or `pilotage credential rm {kind}`.",
                )
        return None

    def review(self, now: float) -> bool:
        """Returns whether it held or released anything."""
        holds = {owner: self.hold_for(owner, now) for owner in self._vault.deposits}
        workflow, changed = self._scheduler.workflow, False
        for submission in list(workflow.submissions.values()) if self._held else ():
            record = submission.record
            wanted = holds.get(record.owner)
            if record.hold == wanted or (record.hold and not record.hold.message.startswith(_HELD)):
                continue
            changed = True
            if wanted:
                for job in workflow.hold(submission, wanted):
                    self._scheduler.dispatch.recall(job)
            else:
                record.hold, record.tally.active_at = None, now
                self._scheduler.changes.submissions.add(submission)
                workflow.open(submission, now)
        self._held = any(holds.values())
        return changed

    def _renewal(self, job: Job) -> Renew:
        return Renew(job.attempt.token, self._vault.for_transfers(job.submission.record.owner))
