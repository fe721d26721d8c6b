"""A pilot as the scheduler sees it."""

from dataclasses import dataclass, field

from pilotage_central.scheduler.records import PilotRecord
from pilotage_central.scheduler.work import Job
from pilotage_common.messages import Attribute, Offer
from pilotage_common.units import MB

# What `Requirements` reads as the time left on a pilot that has no end.
_FOREVER = 10**9


@dataclass(eq=False, slots=True)
class Pilot:
    record: PilotRecord
    expires_at: float  # the end of its lease
    connected: bool = False
    jobs: dict[int, Job] = field(default_factory=dict)  # by token
    offer: Offer = field(default_factory=lambda: Offer(0))  # what is left of the latest
    ends_at: float | None = None
    assigns_sent: int = 0
    attributes: dict[str, Attribute] = field(init=False)

    def __post_init__(self) -> None:
        info = self.record.info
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
        return bool(self.offer.free.cores > 0 or self.offer.ahead or self.offer.guests.cores > 0)

    def time_left(self, now: float) -> float | None:
        return None if self.ends_at is None else max(0.0, self.ends_at - now)

    def attributes_at(self, now: float) -> dict[str, Attribute]:
        left = self.time_left(now)
        self.attributes["timeleft"] = self.attributes["ttl"] = (
            _FOREVER if left is None else int(left)
        )
        self.attributes["freecores"] = self.offer.free.cores
        return self.attributes

    def names(self, attribute: str) -> tuple[str, ...]:
        value = self.attributes.get(attribute, ())
        return value if isinstance(value, tuple) else (str(value),)
