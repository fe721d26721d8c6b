"""Everything about data that central holds, and what it makes of a submission's addresses."""

import asyncio
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec import structs

from pilotage_central.catalogue.closeness import Closeness
from pilotage_central.catalogue.elements import sites_close_to, with_central
from pilotage_central.catalogue.entries import Entries
from pilotage_central.catalogue.names import check_writable
from pilotage_central.catalogue.renewals import Renewals
from pilotage_central.catalogue.vault import Vault
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.settings import Settings
from pilotage_central.store.engine import Engine
from pilotage_central.store.files import Files
from pilotage_central.store.journal import Journal
from pilotage_common.addresses import catalogue_path, host, is_name
from pilotage_common.api import User
from pilotage_common.catalogue import MAX_BATCH
from pilotage_common.parts import Part

_REVIEW_SECONDS = 0.5


class Data:
    def __init__(
        self,
        engine: Engine,
        journal: Journal,
        files: Files,
        scheduler: Scheduler,
        settings: Settings,
        key_file: Path,
    ) -> None:
        self.elements = elements = with_central(settings.storage)
        self.entries = Entries(engine, journal, files, elements)
        self.vault = Vault(journal, key_file, [host(each.url) for each in elements if each.url])
        self.renewals = Renewals(scheduler, self.vault)
        # By attempt: the owner of each file at central, by digest, that its pilot may read.
        self.readable: dict[int, dict[str, str]] = {}
        self._closeness = Closeness(scheduler, float(settings.near_timeout))
        self._journal, self._scheduler = journal, scheduler

    async def review_forever(self, now: Callable[[], float]) -> None:
        while True:
            await asyncio.sleep(_REVIEW_SECONDS)
            if self._closeness.review(now()) | self.renewals.review(now()):
                self._journal.wake()
            for token in self.readable.keys() - self._scheduler.attempts.keys():
                del self.readable[token]

    async def admit(self, user: User, parts: Sequence[Part]) -> tuple[Part, ...]:
        """Refuses outputs that could not be registered, and ties parts to their data's sites."""
        for part in parts:
            for output in part.job(0).stored if part.spec.stored else ():
                if is_name(output.to):
                    folder = "/" * output.to.endswith(("/", ":"))
                    check_writable(user, catalogue_path(output.to, user.name) + folder)
        if not any(each.sites for each in self.elements):
            return tuple(parts)
        return tuple([await self._near_its_data(user, part) for part in parts])

    async def _near_its_data(self, user: User, part: Part) -> Part:
        spec, needs = part.spec, part.spec.needs
        names = [each.source for each in spec.data if each.listed and is_name(each.source)]
        holders = set(spec.near)
        if names and not holders:  # a job that was not split
            entries = await self.entries.lookup(user, names[:MAX_BATCH])
            places = [{each.element for each in entry.replicas} for entry in entries if entry]
            holders = set.intersection(*places) if places else holders
        sites = set(sites_close_to(self.elements, holders))
        sites -= set(map(str.lower, needs.banned_sites))
        sites &= set(map(str.lower, needs.sites)) or sites
        if not sites or spec.near_timeout == 0:
            return part
        needs = structs.replace(needs, near=tuple(sorted(sites)))
        return structs.replace(part, spec=structs.replace(spec, needs=needs))
