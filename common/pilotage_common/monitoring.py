"""The bodies of the API calls that show what the grid is doing, and what it has done."""

from enum import StrEnum
from typing import Annotated, Literal

from msgspec import Meta, Struct

from pilotage_common.states import Fault, Reason, State

ANY_SITE = "any"  # where jobs wait that are not bound to exactly one site
DIMENSIONS = ("user", "group", "site")
Period = Literal["all", "day", "week", "month", "year"]


class Idle(StrEnum):
    """Why a core has no job."""

    NO_DEMAND = "no_demand"
    MEMORY = "memory"
    DISK = "disk"
    TIME_LEFT = "time_left"
    RESERVATION = "reservation"
    TOO_FEW = "too_few"  # the waiting jobs are wider than what is free
    LIMIT = "limit"  # a quota, a throttle or a counted resource
    CLOSED = "closed"  # its pilot is draining, in quarantine or cut off


IDLE_WORDS = {
    Idle.NO_DEMAND: "no job wants them",
    Idle.MEMORY: "too little memory is left",
    Idle.DISK: "too little disk is left",
    Idle.TIME_LEFT: "their pilots end too soon",
    Idle.RESERVATION: "kept for a large job",
    Idle.TOO_FEW: "too few on one node",
    Idle.LIMIT: "a quota or throttle holds jobs back",
    Idle.CLOSED: "their pilots are closed or cut off",
}


class Cores(Struct):
    """Of one site, or of the whole grid."""

    site: str = ""
    pilots: int = 0
    offered: int = 0
    allocated: int = 0  # reserved for jobs
    used: float = 0  # as measured, guests included
    guests: int = 0  # asked for by guests, on top of `allocated`
    idle: dict[Idle, int] = {}


class Backlog(Struct):
    group: str
    site: str
    waiting: int = 0
    oldest_seconds: float = 0  # since the oldest submission with a waiting job was made


class Failures(Struct, frozen=True):
    reason: Reason
    fault: Fault | None
    attempts: int


class Notice(Struct, frozen=True):
    """Something that needs attention."""

    serious: bool
    text: str
    page: str  # of the dashboard, that tells more


class Overview(Struct, frozen=True):
    time: float  # of the survey
    total: Cores
    sites: list[Cores]
    jobs: dict[State, int]  # unfinished ones
    queues: list[Backlog]  # the longest
    succeeded: int  # attempts in the last hour,
    failures: list[Failures]  # and so are these
    notices: list[Notice]


class LoginLink(Struct, frozen=True):
    url: str
    expires_at: float


class MailRequest(Struct, frozen=True):
    address: Annotated[
        str, Meta(pattern=r"^[A-Za-z0-9_][A-Za-z0-9_.+'-]*@[A-Za-z0-9.-]+(?!\n)$", max_length=254)
    ]


class Totals(Struct):
    """Sums over attempts that have ended. This is also a stored format."""

    jobs: int = 0  # each counts once, with its first attempt
    attempts: int = 0
    failed_attempts: int = 0  # for whatever reason, preemption included
    preempted_attempts: int = 0
    core_seconds: float = 0  # wall time times cores
    cpu_seconds: float = 0
    normalised_seconds: float = 0  # core-seconds times the core's benchmark score
    wasted_core_seconds: float = 0  # of the failed attempts
    guest_cpu_seconds: float = 0  # of attempts that began as guests and succeeded
    wait_seconds: float = 0  # from submission to the first attempt

    def add(self, other: "Totals") -> None:
        for name in Totals.__struct_fields__:
            setattr(self, name, getattr(self, name) + getattr(other, name))


class ReportRow(Totals):
    """What the report is not split by is None."""

    period: str | None = None
    user: str | None = None
    group: str | None = None
    site: str | None = None
    efficiency: float | None = None  # CPU time over core time


class FeatureUse(Struct):
    name: str
    submissions: int = 0
    jobs: int = 0


class Report(Struct, frozen=True):
    rows: list[ReportRow]
    total: ReportRow
    dialects: list[FeatureUse]
    features: list[FeatureUse]
