"""The scheduler's durable state. These structs are the stored format: see `store/layout.py`."""

from msgspec import Struct

from pilotage_common.api import Event
from pilotage_common.messages import PilotInfo, Tier
from pilotage_common.resources import Needs, Resources
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.states import State


class Attempt(Struct, omit_defaults=True):
    token: int
    pilot: str
    site: str
    resources: Resources
    tier: Tier
    assigned_at: float
    started_at: float | None = None
    ended_at: float | None = None
    result: Result | None = None


class JobRecord(Struct, omit_defaults=True):
    """A job has no record until something happens to it alone."""

    state: State
    attempts: list[Attempt] = []
    events: list[Event] = []  # those that the attempts do not already tell
    ending: Ending | None = None  # set while the state is final
    needs: Needs | None = None  # replaces its part's, once an attempt has shown them wrong
    killed_by: str | None = None  # set while its pilot is stopping it
    job_failures: int = 0
    start_failures: int = 0
    site_failures: int = 0
    guest_evictions: int = 0
    usage: Usage | None = None  # so far, of the running attempt

    @property
    def succeeded(self) -> bool:
        return self.ending is not None and self.ending.reason is None


class Closure(Struct, frozen=True):
    """The common end of a part's jobs that have no record."""

    state: State
    ending: Ending
    time: float


class PartRecord(Struct, omit_defaults=True):
    next: int = 0  # every index below this has a record,
    touched: set[int] = set()  # and so have these
    closure: Closure | None = None
    unfinished: int = 0
    unsuccessful: int = 0
    skipped: int = 0


class SubmissionRecord(Struct, omit_defaults=True):
    id: int
    key: str
    owner: str
    group: str
    name: str
    dialect: str
    count: int
    counts: dict[State, int]
    submitted_at: float
    ended_at: float | None = None
    resubmit_key: str | None = None


class PilotRecord(Struct, omit_defaults=True):
    id: str
    credential: str  # the account that it connected with
    info: PilotInfo
    owner: str | None = None  # the only one that it may serve

    @classmethod
    def unknown(cls, attempt: Attempt) -> "PilotRecord":
        """Stands in for a lost record, until the pilot connects or its lease ends."""
        return cls(attempt.pilot, "", PilotInfo(attempt.site, attempt.resources))
