"""What central knows of the supply of pilots, and what it does with that."""

from collections.abc import Callable
from math import inf
from pathlib import Path

from msgspec import structs

from pilotage_central.auth.accounts import Accounts
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.store.journal import Journal
from pilotage_central.supply.demand import Source, demand_of
from pilotage_central.supply.ledger import Ledger, Ticket
from pilotage_central.supply.shelf import Bundles, PilotLogs
from pilotage_common.messages import Drain
from pilotage_common.supply import Demand, Phase, QueueReport, QueueStatus, SuppliedPilot

_MISSED_REPORTS, _SLACK_SECONDS = 3, 10  # before a queue's factory is taken to be gone


class Supply:
    def __init__(
        self, journal: Journal, accounts: Accounts, scheduler: Scheduler, now: Callable[[], float]
    ) -> None:
        self.ledger = Ledger(journal, lambda: accounts.users, now)
        accounts.find_elsewhere = self.ledger.find
        self._scheduler, self._now = scheduler, now
        self._sources: dict[tuple[str, str], Source] = {}
        self._current: dict[str, str] = {}  # the hash of each architecture's bundle

    def open(self, folder: Path, retention: float) -> None:
        self.bundles = Bundles(folder / "bundles")
        self.logs = PilotLogs(folder / "pilot-logs", retention)
        self.bundles_changed()

    def bundles_changed(self) -> None:
        self._current = {each.manifest.architecture: each.sha256 for each in self.bundles.listing()}
        for id in self._scheduler.pilots:
            self.drain_if_unwanted(id)

    def drain_if_unwanted(self, id: str) -> None:
        """A pilot from an older bundle finishes its jobs and leaves. A trial pilot takes none."""
        if ticket := self.ledger.tickets.get(id):
            outdated = ticket.bundle not in ("", self._current.get(ticket.architecture))
            if outdated or ticket.trial:
                self._scheduler.dispatch.send(id, Drain())

    def advise(self, site: str, queue: str, report: QueueReport) -> Demand:
        now = self._now()
        node, seen_at = self.ledger.nodes.get(f"{site}/{queue}", (None, -inf))
        self._sources[site, queue] = source = Source(
            site, report, node, now - seen_at, now, Demand()
        )
        source.demand = demand = demand_of(self._scheduler, source, [*self._live().values()], now)
        # Other queues may ask before this one reports what it has submitted.
        queued, room = report.queued + demand.submit, report.room - demand.submit
        source.report = structs.replace(report, queued=queued, room=room)
        return demand

    def queues(self, site: str) -> tuple[QueueStatus, ...]:
        return tuple(
            QueueStatus(name, r.running, r.queued, r.start_delay, source.demand.cores, r.problem)
            for (at, name), source in sorted(self._live().items(), key=lambda item: item[0])
            for r in [source.report]
            if at == site
        )

    def describe(self, ticket: Ticket) -> SuppliedPilot:
        pilot = self._scheduler.pilots.get(ticket.id)
        if pilot and (pilot.assigns_sent or pilot.jobs) and not ticket.worked:
            ticket.worked = True
            self.ledger.save(ticket)
        if pilot:
            # An offer states the time left, which every such pilot has.
            offered = pilot.ends_at or pilot.jobs or not pilot.connected
            phase = Phase.SERVING if offered else Phase.STARTING
        elif ticket.connected or ticket.left_because:
            phase = Phase.LEFT
        else:
            phase = Phase.WAITING if ticket.traded_at is None else Phase.STARTING
        return SuppliedPilot(
            id=ticket.id,
            phase=phase,
            age=self._now() - ticket.issued_at,
            waited=None if ticket.traded_at is None else ticket.traded_at - ticket.issued_at,
            trial=ticket.trial,
            worked=ticket.worked,
            host=ticket.host,
            left_because=ticket.left_because,
        )

    def _live(self) -> dict[tuple[str, str], Source]:
        now = self._now()
        self._sources = {
            key: source
            for key, source in self._sources.items()
            if now - source.heard_at <= _MISSED_REPORTS * source.report.interval + _SLACK_SECONDS
        }
        return self._sources
