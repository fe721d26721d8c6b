"""The bodies of the API calls that steer jobs and pilots, and that show the policy at work."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.resources import MAX_CORES, MAX_EXPRESSION_LENGTH, Seconds, Size


class Edit(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    """New needs for waiting jobs. None leaves one as it is."""

    priority: Annotated[int, Meta(ge=-(10**9), le=10**9)] | None = None
    cores: Annotated[int, Meta(ge=1, le=MAX_CORES)] | None = None
    memory: Size | None = None
    disk: Size | None = None
    ttl: Seconds | None = None
    sites: tuple[str, ...] | None = None
    requirements: Annotated[str, Meta(max_length=MAX_EXPRESSION_LENGTH)] | None = None


class SignalRequest(Struct, frozen=True):
    key: Annotated[str, Meta(min_length=8, max_length=128)]  # a repeat sends nothing
    number: Annotated[int, Meta(ge=1, le=64)]


class Forecast(Struct, frozen=True):
    """When a submission will finish, in seconds since the epoch."""

    earliest: float
    likely: float
    latest: float


class Extent(StrEnum):
    PILOT = "pilot"
    HOST = "host"
    SITE = "site"


class DrainRequest(Struct, frozen=True):
    extent: Extent
    name: Annotated[str, Meta(min_length=1, max_length=255)]
    reason: Annotated[str, Meta(max_length=500)] = ""


class Closed(Struct, frozen=True):
    """A pilot, host or site that gets no jobs."""

    extent: Extent
    name: str
    reason: str
    until: float | None  # the end of a quarantine; None for a drain
    pilots: int


class CpuScores(Struct, frozen=True):
    """HEPScore for each logical CPU, by model and SMT state."""

    scores: list[tuple[str, bool, Annotated[float, Meta(ge=0.01, le=10_000)]]]


class CpuFactor(Struct, frozen=True):
    model: str
    factor: float  # its speed; a HEPScore of 10 is 1
    uncertainty: float  # one standard deviation, as a fraction
    jobs: int  # that have shown its speed
    score: float | None  # that it was seeded with


class ShareUse(Struct, frozen=True):
    account: str
    cores: float  # held now, by dominant resource
    recent_cores: float  # a decaying average over finished jobs
