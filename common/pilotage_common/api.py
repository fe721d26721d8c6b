"""The bodies of central's HTTP API, as JSON. Times are seconds since the epoch."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.control import Forecast
from pilotage_common.parts import Part
from pilotage_common.results import Census, OutputFile
from pilotage_common.spec import Digest
from pilotage_common.states import FINAL_STATES, Fault, Reason, State
from pilotage_common.units import GB, KB, MB

PREFIX = "/api/v1"
MAX_BODY = 256 * MB
MAX_SANDBOX_FILE = 16 * GB
MAX_BUNDLED_FILE = 64 * KB
MAX_BUNDLE_FILES = 500
MAX_WAIT_SECONDS = 60
PAGE_SIZE = 2000
LOG_CHUNK = MB

Name = Annotated[str, Meta(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.@-]*(?!\n)$", max_length=64)]
_Key = Annotated[str, Meta(min_length=8, max_length=128)]


class Problem(Struct, frozen=True):
    """The body of every error."""

    error: str


class SubmitRequest(Struct, frozen=True, omit_defaults=True):
    key: _Key  # made by the client; a repeat with the same key queues nothing new
    parts: tuple[Part, ...]
    name: Annotated[str, Meta(max_length=1000)] = ""
    dialect: Annotated[str, Meta(max_length=20)] = "pilotage"
    group: str | None = None
    dry_run: bool = False  # check and explain, but queue nothing and need no uploads


class Explanation(Struct, frozen=True):
    id: str | None
    lines: tuple[str, ...]  # sentences, the most telling first
    can_run: bool  # whether some connected pilot could take it once that pilot is empty


class Submitted(Struct, frozen=True):
    id: str | None  # None for a dry run
    count: int
    warnings: tuple[str, ...] = ()
    explanation: Explanation | None = None  # for a dry run


class ResubmitRequest(Struct, frozen=True):
    key: _Key
    failed_only: bool = False


class Status(Struct, frozen=True):
    """Of a submission, or of one job."""

    id: str
    name: str
    owner: str
    group: str
    count: int
    counts: dict[State, int]
    submitted_at: float
    ended_at: float | None
    kept_until: float | None  # when its records and files will be deleted
    paused: str | None = None  # why central starts no more of its jobs; `wait` then returns
    forecast: Forecast | None = None
    notes: tuple[str, ...] = ()  # a hold, and advice on what its jobs ask for

    @property
    def ended(self) -> int:
        return sum(self.counts[state] for state in FINAL_STATES)

    @property
    def finished(self) -> bool:
        return self.ended == self.count

    @property
    def succeeded(self) -> bool:
        return self.counts[State.DONE] == self.count


class JobInfo(Struct, frozen=True):
    """A job, with the figures of its latest attempt."""

    id: str
    name: str
    state: State
    reason: Reason | None = None
    fault: Fault | None = None
    message: str = ""
    exit_code: int | None = None
    attempts: int = 0
    site: str | None = None
    pilot: str | None = None
    guest: bool = False
    cores: int | None = None  # these three are what was reserved for it
    memory_bytes: int | None = None
    disk_bytes: int | None = None
    wall_seconds: float | None = None
    cpu_seconds: float | None = None
    cpu_efficiency: float | None = None  # CPU time over wall time and cores
    peak_memory_bytes: int | None = None
    peak_disk_bytes: int | None = None
    read_bytes: int | None = None
    written_bytes: int | None = None
    kept_until: float | None = None  # set once its whole submission has ended


class JobPage(Struct, frozen=True):
    jobs: list[JobInfo]
    next: int | None  # the `start` of the next page


class JobFiles(Struct, frozen=True):
    index: int
    files: tuple[OutputFile, ...]


class FilesPage(Struct, frozen=True):
    """The files of each job's latest attempt that returned any."""

    jobs: list[JobFiles]
    next: int | None


class Event(Struct, frozen=True):
    time: float
    event: str
    detail: str = ""
    attempt: int | None = None
    pilot: str | None = None


class LogChunk(Struct, frozen=True):
    data: bytes
    next_offset: int
    attempt: int  # 0 before the first; pass it back to stay with this attempt
    complete: bool  # this attempt's stream has no more
    final: bool  # the job has ended and this is its last attempt
    more: bool = False  # asking again at once will bring more


class JobProfile(Struct, frozen=True):
    job: JobInfo
    census: Census | None  # None unless the job had `Profile = true` and has ended


class Digests(Struct, frozen=True):
    digests: list[Digest]


class Bundle(Struct, frozen=True):
    """The contents of small files, sent together so that they share a request."""

    contents: Annotated[
        list[Annotated[bytes, Meta(max_length=MAX_BUNDLED_FILE)]], Meta(max_length=MAX_BUNDLE_FILES)
    ]


class PilotStatus(Struct, frozen=True):
    id: str
    site: str
    host: str
    mode: str
    connected: bool
    cores: int
    memory_bytes: int
    disk_bytes: int
    gpus: int
    jobs: int
    time_left: float | None


class Role(StrEnum):
    ADMIN = "admin"
    USER = "user"
    PILOT = "pilot"
    JOB = "job"  # a running attempt
    SITE = "site"  # a factory
    BOOTSTRAP = "bootstrap"  # a factory's pilot that has yet to trade its secret


class User(Struct, frozen=True, forbid_unknown_fields=True):
    name: Name
    role: Role = Role.USER
    groups: tuple[Name, ...] = ()  # the first is charged by default
    manages: tuple[Name, ...] = ()  # groups whose jobs they may see and control


class UserInfo(Struct, frozen=True):
    user: User
    credentials: tuple[str, ...]  # their ids


class Group(Struct, frozen=True):
    name: str
    members: tuple[str, ...]
    managers: tuple[str, ...]


class Imported(Struct, frozen=True):
    added: tuple[str, ...]
    changed: tuple[str, ...]
    unchanged: tuple[str, ...]


class Issued(Struct, frozen=True):
    user: str
    credential: str  # its id
    profile: str  # the text of a profile file
