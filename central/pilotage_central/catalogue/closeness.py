"""Jobs wait for a site that is close to their data, until a timeout."""

from msgspec import structs

from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.work import Job, Run


class Closeness:
    """The wait counts from when a job could first run, and starts again when central does."""

    def __init__(self, scheduler: Scheduler, timeout: float) -> None:
        self._scheduler, self._timeout = scheduler, timeout
        self._since: dict[Run | Job, float] = {}

    def review(self, now: float) -> bool:
        """Lets those go anywhere that have waited long enough. Returns whether there were any."""
        self._since = {
            entry: self._since.get(entry, now)
            for job_class in self._scheduler.queue.classes.values()
            if job_class.needs.near
            for ticket in job_class.tickets
            if (entry := ticket[-1]).ticket is ticket
        }
        due = [each for each, since in self._since.items() if now - since >= self._patience(each)]
        for entry in due:
            self._let_go(entry)
        return bool(due)

    def _patience(self, entry: Run | Job) -> float:
        own = (entry.run if isinstance(entry, Job) else entry).part.spec.near_timeout
        return self._timeout if own is None else own

    def _let_go(self, entry: Run | Job) -> None:
        queue, changes = self._scheduler.queue, self._scheduler.changes
        anywhere = structs.replace(entry.needs, near=())
        queue.remove(entry)
        if isinstance(entry, Job):
            entry.record.needs = anywhere
            changes.jobs.add(entry)
        else:
            entry.set_needs(anywhere)
            changes.runs.add(entry)
        queue.add(entry)
