"""Deletes finished submissions when their time is up, and files that no submission uses."""

import asyncio
import logging

from pilotage_central.service import Central
from pilotage_central.store import layout, loading
from pilotage_central.store.engine import StoreUnavailableError, after, pages
from pilotage_central.store.journal import Writes
from pilotage_central.store.saving import index_keys
from pilotage_common.units import DAY, MINUTE

log = logging.getLogger(__name__)


async def retain_forever(central: Central) -> None:
    retention = central.settings.retention
    swept_at = 0.0
    while True:
        await asyncio.sleep(min(MINUTE, retention / 4))
        try:
            await expire(central, central.now() - retention)
            if central.now() - swept_at > min(DAY, retention):
                await _sweep_files(central)
                swept_at = central.now()
        except (StoreUnavailableError, OSError) as error:
            log.warning("could not delete old submissions, and will try again: %s", error)


async def expire(central: Central, ended_before: float) -> None:
    stop = layout.ended_submission(ended_before, 0)
    async for rows in pages(central.engine, layout.ENDED, stop):
        for key, owner in rows:
            id = layout.number(key)
            async with central.archive_lock:
                await central.journal.settled()
                record = await loading.load_head(central.engine, id)
                # After a resubmission this row is outdated, and a later one speaks for it.
                due = record is None or (record.ended_at or ended_before) < ended_before
                if record and due:
                    central.journal.write(dict.fromkeys([layout.head(id), *index_keys(record)]))
                    await central.journal.settled()
            if due:
                await _delete_rows(central, id, owner.decode())
            # Last, so that a crash leaves a way to find the remains.
            central.journal.write({key: None})


async def _delete_rows(central: Central, id: int, owner: str) -> None:
    uses = layout.use(id, "")
    async for rows in pages(central.engine, layout.submission(id)):
        digests = [key.removeprefix(uses).decode() for key, _ in rows if key.startswith(uses)]
        deletions: Writes = {key: None for key, _ in rows}
        deletions |= {layout.user_of_file(owner, digest, id): None for digest in digests}
        central.journal.write(deletions)
        await central.journal.settled()
        for digest in digests:
            await _delete_if_unused(central, owner, digest)
    log.info("submission=%d deleted", id)


async def _sweep_files(central: Central) -> None:
    """Finds uploads that no submission ever came to use."""
    async for owner, name in central.files.older_than(_unused_before(central)):
        await _delete_if_unused(central, owner, name)


async def _delete_if_unused(central: Central, owner: str, name: str) -> None:
    users = layout.siblings(layout.user_of_file(owner, name, 0))
    if not await central.engine.scan(users, after(users), 1):
        # A submission that has just been checked renewed the file, so its age is read last.
        await central.files.delete_if_older(owner, name, _unused_before(central))


def _unused_before(central: Central) -> float:
    return central.now() - min(DAY, central.settings.retention)
