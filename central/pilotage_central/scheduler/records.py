"""The scheduler's durable state. These structs are the stored format: see `store/layout.py`."""

from enum import StrEnum

from msgspec import Struct, field

from pilotage_common.api import Event
from pilotage_common.control import Extent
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
    promoted_at: float | None = None  # when a guest got cores of its own
    suspended_at: float | None = None  # the latest time
    preempted: bool = False  # it is suspended for urgent work, so central will resume it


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
    needs: Needs | None = None  # replaces its spec's, after an edit


class HoldKind(StrEnum):
    HELD = "held"
    PAUSED = "paused"  # by central, because its jobs fail
    SUSPENDED = "suspended"  # so are its running jobs


class Hold(Struct, frozen=True):
    kind: HoldKind
    message: str


class Tally(Struct, omit_defaults=True):
    """What a submission's jobs have done, for forecasts and advice."""

    started_at: float | None = None
    active_at: float = 0  # when a job last ended, or someone last acted on it
    early_failures: set[int] = set()  # indexes
    # The rest is of the jobs that succeeded on cores of their own.
    jobs: int = 0
    log_sum: float = 0  # of their seconds on the reference CPU
    log_squares: float = 0
    core_seconds: float = 0
    cpu_seconds: float = 0
    most_cores: int = 0
    longest: float = 0
    asked_ttl: float | None = None
    peak_memory: int = 0
    asked_memory: int | None = None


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
    signal_key: str | None = None
    hold: Hold | None = None  # while it is set, none of its jobs starts
    tally: Tally = field(default_factory=Tally)

    @property
    def paused(self) -> str | None:
        """Why, if central has paused it."""
        return self.hold.message if self.hold and self.hold.kind is HoldKind.PAUSED else None


class PilotRecord(Struct, omit_defaults=True):
    id: str
    credential: str  # the account that it connected with
    info: PilotInfo
    owner: str | None = None  # the only one that it may serve

    @classmethod
    def unknown(cls, attempt: Attempt) -> "PilotRecord":
        """Stands in for a lost record, until the pilot connects or its lease ends."""
        return cls(attempt.pilot, "", PilotInfo(attempt.site, attempt.resources))


class UsageRecord(Struct, frozen=True, tag="usage"):
    account: str
    cores: float  # a decaying average,
    time: float  # as it was then

    @property
    def key(self) -> str:
        return f"usage/{self.account}"


class CpuRecord(Struct, omit_defaults=True, tag="cpu"):
    id: int
    name: str
    slowness: float  # the logarithm of a job's time here over its time on the reference CPU
    variance: float
    jobs: int = 0
    score: float | None = None

    @property
    def key(self) -> str:
        return f"cpu/{self.id}"


class WorkloadRecord(Struct, omit_defaults=True, tag="workload"):
    id: str
    used_at: float = 0
    times: list[tuple[int, float, bool]] = []  # CPU, log of seconds, whether it ran to its end
    memories: list[int] = []
    efficiency: float | None = None

    @property
    def key(self) -> str:
        return f"workload/{self.id}"


class Fence(Struct, frozen=True, omit_defaults=True, tag="fence"):
    """A drain, or a quarantine."""

    extent: Extent
    name: str  # in lower case
    reason: str
    site: str = ""  # to which a quarantine is confined, since hosts' names repeat
    until: float | None = None  # set for a quarantine

    @property
    def key(self) -> str:
        return f"fence/{self.extent}/{self.name!r}/{self.site}"


# What the policy has learned or been told, as against the work itself.
Fact = UsageRecord | CpuRecord | WorkloadRecord | Fence
