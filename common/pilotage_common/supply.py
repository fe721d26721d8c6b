"""What factories, the pilots that they send, and central tell each other over HTTPS.

Times are durations, since the three clocks never meet.
"""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.api import Name
from pilotage_common.messages import Attribute, pilot_id
from pilotage_common.resources import Resources, Seconds
from pilotage_common.spec import Digest
from pilotage_common.units import DAY, KB

BOOTSTRAP_PREFIX = "once."  # starts a token that a pilot must trade before it can work
SITE_SUFFIX = "@site"  # after a site's name, makes that of its account
SECRET_SECONDS = 14 * DAY  # how long such a token may wait in a batch queue
MAX_LOG = 128 * KB
MAX_QUEUED = 10_000
MANIFEST = "bundle.json"

PilotId = Annotated[str, Meta(pattern=r"^[0-9a-f]{16}(?!\n)$")]
Architecture = Annotated[str, Meta(pattern=r"^[a-z0-9_]{1,20}(?!\n)$")]
_Token = Annotated[str, Meta(pattern=r"^[!-~]+(?!\n)$", min_length=40, max_length=200)]
_Pilots = Annotated[int, Meta(ge=0, le=MAX_QUEUED)]
_Log = Annotated[bytes, Meta(max_length=2 * MAX_LOG)]
_Sentence = Annotated[str, Meta(max_length=2000)]


def supplied_id(secret: str) -> str:
    """The id that the pilot with this bootstrap secret will have."""
    return pilot_id(secret.encode())


class Shape(Struct, frozen=True):
    """What each pilot of a queue will offer, as far as its factory knows."""

    capacity: Resources  # a disk of zero is unknown
    lifetime: Seconds
    whole_node: bool = False  # so the capacity is the least that a node has
    attributes: dict[str, Attribute] = {}
    speed: Annotated[float, Meta(gt=0)] = 10


class QueueReport(Struct, frozen=True):
    shape: Shape
    running: int = 0
    queued: _Pilots = 0  # and expected to bring their cores
    room: _Pilots = 0  # how many more it may submit now
    start_delay: Seconds = 0
    problem: _Sentence = ""
    interval: Seconds = 30  # until the next report


class Demand(Struct, frozen=True):
    submit: int = 0  # this queue's part of what is missing
    useful: int = 0  # pilots, queued or new, that would find work if no other queue brought any
    cores: int = 0  # that those would fill


class Phase(StrEnum):
    WAITING = "waiting"  # its secret is unused
    STARTING = "starting"  # it has traded the secret, and offered nothing yet
    SERVING = "serving"
    LEFT = "left"  # or was cut off


class NewPilots(Struct, frozen=True):
    secrets: Annotated[list[_Token], Meta(max_length=MAX_QUEUED)]
    trial: bool = False  # `factory test` looks after these, and the factory does not


class SuppliedPilot(Struct, frozen=True):
    id: str
    phase: Phase
    age: float  # since it was submitted
    waited: float | None = None  # from then until it called central
    trial: bool = False
    worked: bool = False  # it has been given a job
    host: str = ""
    left_because: str = ""  # empty unless it said goodbye


class PilotEnd(Struct, frozen=True):
    """The batch job is over."""

    output: _Log = b""


class NewCredential(Struct, frozen=True):
    """The pilot makes its own token, so a lost answer loses nothing."""

    token: _Token
    architecture: str = ""
    bundle: str = ""  # the hash of the one that the bootstrap started


class Validity(Struct, frozen=True):
    seconds: float


class LogUpload(Struct, frozen=True):
    """Replaces the last."""

    secret: bytes  # as in its `Hello`
    text: _Log
    jobs: int = 0  # that it has run
    left_because: _Sentence = ""


class PilotLog(Struct, frozen=True):
    pilot: str
    log: str  # what it sent itself
    batch_output: str  # what its factory found, if it did not leave in good order


class Manifest(Struct, frozen=True):
    """In a bundle, as MANIFEST."""

    format: Annotated[int, Meta(le=1)]
    version: str
    protocol: int
    architecture: Architecture
    python: str
    glibc: str  # the oldest that it runs on


class BundleInfo(Struct, frozen=True):
    manifest: Manifest
    sha256: Digest
    size: int


class QueueStatus(Struct, frozen=True):
    name: str
    running: int
    queued: int
    start_delay: float
    demand_cores: int
    problem: str


class SiteStatus(Struct, frozen=True):
    name: Name
    queues: tuple[QueueStatus, ...]  # those whose factory has reported lately


def clipped(text: bytes) -> bytes:
    """Keeps the start and the end of a log that is over MAX_LOG."""
    gap = b"\n[... left out ...]\n"
    head = MAX_LOG // 8
    return text if len(text) <= MAX_LOG else text[:head] + gap + text[head + len(gap) - MAX_LOG :]
