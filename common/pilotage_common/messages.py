"""What a pilot and central say over their WebSocket. Each frame is a MessagePack list of these.

An attempt is named by a random `token`. Unknown fields are ignored, so adding one needs no new
`PROTOCOL`. Times are durations: the two clocks never meet.
"""

from enum import StrEnum
from hashlib import sha256
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.credentials import Deposits
from pilotage_common.resources import MAX_CORES, Resources, Size
from pilotage_common.results import Result, Usage
from pilotage_common.spec import JobSpec
from pilotage_common.units import MB

PROTOCOL = 1
MAX_FRAME = 256 * MB
MAX_AHEAD = 4096

Attribute = str | int | float | bool | tuple[str, ...]


class _Message(Struct, omit_defaults=True, tag=True, tag_field="_"):
    pass


class PilotInfo(Struct, frozen=True, omit_defaults=True):
    site: Annotated[str, Meta(max_length=200)]
    capacity: Resources
    attributes: dict[str, Attribute] = {}  # lower-case names, for `Requirements`
    mode: str = ""  # how it confines jobs, in words
    single_owner: bool = False  # it cannot keep owners apart, so it serves only the first
    speed: Annotated[float, Meta(gt=0)] = 10  # HS06 for each core


def pilot_id(secret: bytes) -> str:
    """The id is public. Only the pilot that knows the secret can speak under it."""
    return sha256(secret).hexdigest()[:16]


class Hello(_Message):
    """Opens every connection. Central re-adopts `held`, and requeues what else it had given."""

    protocol: int
    secret: bytes
    info: PilotInfo
    held: tuple[int, ...] = ()
    owner: str | None = None  # whom a single-owner pilot has served


class Offer(_Message):
    """Replaces the last offer, unless an `Assign` crossed it on the wire."""

    seen: int  # how many `Assign` messages this connection has brought
    free: Resources = Resources()
    time_left: float | None = None
    ahead: Annotated[int, Meta(ge=0, le=MAX_AHEAD)] = 0  # jobs to queue on the node,
    ahead_each: Resources = Resources()  # each no larger than this
    guests: Resources = Resources()  # idle cores, and the most that one guest may ask for


class Started(_Message):
    token: int
    seconds_ago: float = 0


class Progress(_Message):
    token: int
    usage: Usage
    memory: int = 0  # in use now


class CpuPlace(Struct, frozen=True, array_like=True, gc=False):
    id: int
    core: int
    l3: int
    socket: int


class Seat(Struct, frozen=True, array_like=True, gc=False):
    token: int
    cpus: tuple[int, ...]  # empty if it is not pinned


class NodeNews(_Message):
    """What the node is doing, to be shown. Nothing is decided by it."""

    cores_used: Annotated[float, Meta(ge=0, le=MAX_CORES)] = 0
    memory_used: Size = 0
    seats: tuple[Seat, ...] | None = None  # None: as before
    cpus: tuple[CpuPlace, ...] = ()  # sent once on each connection


class Noted(_Message):
    """An event for the job's history."""

    token: int
    event: Annotated[str, Meta(max_length=40)]
    detail: Annotated[str, Meta(max_length=1000)] = ""


class Requeue(StrEnum):
    """Why an attempt that the pilot cut short costs its job nothing."""

    MORE_MEMORY = "memory"
    MORE_DISK = "disk"
    MORE_TIME = "time"
    GUEST = "guest"


class Finished(_Message):
    token: int
    result: Result
    requeue: Requeue | None = None
    before_command: bool = False  # it failed in stage-in or in the prologue


class Returned(_Message):
    """The attempt never started, and never will here."""

    token: int
    detail: Annotated[str, Meta(max_length=1000)] = ""


class Peeked(_Message):
    request: int
    data: bytes = b""
    next_offset: int = 0


class Goodbye(_Message):
    pass


PilotMessage = (
    Hello | Offer | Started | Progress | Noted | Finished | Returned | Peeked | NodeNews | Goodbye
)


class Welcome(_Message):
    heartbeat_seconds: float
    centrals: tuple[str, ...] = ()  # where to look when this one is lost


class Refusal(_Message):
    """Trying again will not help."""

    message: str


class Tier(StrEnum):
    FREE = "free"  # on resources that the pilot offered
    AHEAD = "ahead"  # to wait on the node for a short job to end
    GUEST = "guest"  # on cores that other jobs leave idle


class Grant(Struct, frozen=True, array_like=True, gc=False):
    token: int
    index: int
    attempt: int
    resources: Resources
    tier: Tier


class Assign(_Message):
    """Jobs of one submission that share a spec."""

    submission: int
    owner: str
    spec: JobSpec
    grants: list[Grant]
    credentials: Deposits = ()  # the owner's, for storage


class Stop(_Message):
    """The owner killed the job."""

    token: int


class Recall(_Message):
    """Give the job back, if it has not started."""

    token: int


class Drop(_Message):
    """The attempt is stale: end it, and report nothing."""

    token: int


class Suspend(_Message):
    """Freeze the job and its TTL. Its cores become free, and its memory stays reserved."""

    token: int


class Resume(_Message):
    """Let a suspended job run again, as soon as cores are free."""

    token: int


class Signal(_Message):
    token: int
    number: Annotated[int, Meta(ge=1, le=64)]


class Renew(_Message):
    """The storage credentials of the job's owner are now these."""

    token: int
    credentials: Deposits


class Reserve(_Message):
    """A large job waits here, so promote no guest and fetch nothing ahead. Zeros end it."""

    cores: int
    memory: int


class Drain(_Message):
    """Take no more jobs, and leave when the last has ended."""


class Received(_Message):
    """These results are durable, or stale. The pilot may forget them."""

    tokens: list[int]


class Peek(_Message):
    request: int
    token: int
    stderr: bool
    offset: int


Order = Stop | Recall | Drop | Suspend | Resume | Signal | Renew
CentralMessage = Welcome | Refusal | Assign | Order | Reserve | Drain | Received | Peek
