"""A pilot as the scheduler sees it, and the jobs that it holds."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from math import inf

from pilotage_central.scheduler.meters import Holdings
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.queue import JobClass
from pilotage_central.scheduler.records import CpuRecord, Fence, PilotRecord
from pilotage_central.scheduler.work import Job
from pilotage_common.messages import Attribute, Offer, Tier
from pilotage_common.resources import Resources
from pilotage_common.states import State
from pilotage_common.units import MB
from pilotage_jdl import glue

# What `Requirements` reads as the time left on a pilot that has no end.
_FOREVER = 10**9


@dataclass(eq=False, slots=True)
class Placement:
    """A job that is with a pilot, and what it is charged."""

    job: Job
    job_class: JobClass
    cores: float  # by its dominant resource; nothing for a guest
    holdings: Holdings

    @property
    def is_guest(self) -> bool:
        attempt = self.job.attempt
        return attempt.tier is Tier.GUEST and attempt.promoted_at is None

    @property
    def is_queued(self) -> bool:
        """It was fetched ahead, and as far as central knows it holds nothing yet."""
        return self.job.attempt.tier is Tier.AHEAD and self.job.record.state is State.ASSIGNED

    @property
    def reserved(self) -> Resources:
        given = self.job.attempt.resources
        suspended = self.job.record.state is State.SUSPENDED
        return given - Resources(cores=given.cores) if suspended else given


@dataclass(eq=False, slots=True)
class Pilot:
    record: PilotRecord
    cpu: CpuRecord
    expires_at: float  # the end of its lease
    connected: bool = False
    jobs: dict[int, Placement] = field(default_factory=dict)  # by token
    offer: Offer = field(default_factory=lambda: Offer(0))  # what is left of the latest
    ends_at: float | None = None
    lifetime: float = 0  # the most time that it has offered
    assigns_sent: int = 0
    tried_at: float = 0  # when every class was last tried against its offer
    partition: str = ""
    fence: Fence | None = None  # why it gets no jobs
    preempted: dict[int, Placement] = field(default_factory=dict)  # suspended for urgent work
    site: str = field(init=False)  # in lower case
    host: str = field(init=False)
    attributes: dict[str, Attribute] = field(init=False)

    def __post_init__(self) -> None:
        info = self.record.info
        self.site, self.host = info.site.lower(), str(info.attributes.get("host", "")).lower()
        self.attributes = {
            **info.attributes,
            "site": info.site,
            "cores": info.capacity.cores,
            "memory": info.capacity.memory // MB,
            "disk": info.capacity.disk // MB,
            "gpus": info.capacity.gpus,
        }

    @property
    def has_room(self) -> bool:
        offer = self.offer
        return bool(offer.free.cores > 0 or offer.ahead or offer.guests.cores > 0)

    def time_left(self, now: float) -> float | None:
        return None if self.ends_at is None else max(0.0, self.ends_at - now)

    def attributes_at(self, now: float) -> dict[str, object]:
        """Only `Requirements` and `Rank` ask, so other jobs never pay for the Glue names."""
        left = self.time_left(now)
        self.attributes["timeleft"] = self.attributes["ttl"] = (
            _FOREVER if left is None else int(left)
        )
        self.attributes["freecores"] = self.offer.free.cores
        return glue.answer(self.attributes)

    def names(self, attribute: str) -> tuple[str, ...]:
        value = self.attributes.get(attribute, ())
        return value if isinstance(value, tuple) else (str(value),)

    def join_partition(self, policy: Policy) -> None:
        matching = (
            name
            for name, partition in policy.partitions.items()
            if (not partition.sites or self.site in map(str.lower, partition.sites))
            and any(fnmatchcase(self.host, each.lower()) for each in partition.hosts or ("*",))
        )
        self.partition = next(matching, "")

    def occupants(self) -> Iterator[Placement]:
        return (each for each in self.jobs.values() if not each.is_guest and not each.is_queued)

    def unreserved(self) -> Resources:
        """What is free by central's own count, whatever was offered."""
        room = self.record.info.capacity
        for placement in self.occupants():
            room -= placement.reserved
        return room

    def expected_end(self, placement: Placement, now: float) -> float:
        job, job_class = placement.job, placement.job_class
        seconds = min(job_class.workload.typical(self.cpu), job_class.needs.ttl or inf)
        if job.record.state is State.SUSPENDED:
            return inf
        started = job.attempt.started_at
        return max(now, (job.attempt.assigned_at if started is None else started) + seconds)
