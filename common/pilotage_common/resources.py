"""What a job asks for, and what a pilot has."""

from typing import Annotated, Self

from msgspec import Meta, Struct

from pilotage_common.units import DAY, GB, TB

DEFAULT_DISK = GB
DEFAULT_MEMORY_PER_CORE = 2 * GB
MAX_CORES = 65536
MAX_SIZE = 1024 * TB
MAX_SECONDS = 3650 * DAY
MAX_EXPRESSION_LENGTH = 65536
MAX_LABEL_LENGTH = 200
MAX_AMOUNT = 1e15  # of a named resource

Size = Annotated[int, Meta(ge=0, le=MAX_SIZE)]
Seconds = Annotated[float, Meta(ge=0, le=MAX_SECONDS)]
_Cores = Annotated[int, Meta(ge=1, le=MAX_CORES)]
_Expression = Annotated[str, Meta(max_length=MAX_EXPRESSION_LENGTH)]
_Label = Annotated[str, Meta(max_length=MAX_LABEL_LENGTH)]
_Amount = Annotated[float, Meta(gt=0, le=MAX_AMOUNT)]


class Resources(Struct, frozen=True, array_like=True, gc=False):
    cores: int = 0
    memory: int = 0
    disk: int = 0
    gpus: int = 0

    def __add__(self, other: Self) -> "Resources":
        return Resources(
            self.cores + other.cores,
            self.memory + other.memory,
            self.disk + other.disk,
            self.gpus + other.gpus,
        )

    def __sub__(self, other: Self) -> "Resources":
        return Resources(
            self.cores - other.cores,
            self.memory - other.memory,
            self.disk - other.disk,
            self.gpus - other.gpus,
        )

    def holds(self, other: Self) -> bool:
        return (
            other.cores <= self.cores
            and other.memory <= self.memory
            and other.disk <= self.disk
            and other.gpus <= self.gpus
        )


class Needs(Struct, frozen=True, omit_defaults=True):
    """Everything that matching looks at. One owner's jobs with equal needs form a class."""

    cores: _Cores = 1
    max_cores: _Cores | None = None  # with `cores`, a range that takes what is free
    whole_node: bool = False  # every core of the slot, which has at least `cores`
    memory: Size | None = None  # None: its cores' share of the slot
    memory_limit: Size | None = None
    disk: Size = DEFAULT_DISK
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    ttl: Seconds | None = None
    cpu_time: Seconds | None = None  # in HS06 seconds; guides matching, never stops a job
    min_time: Seconds = 0  # wall time that a pilot must have left; never stops a job
    sites: tuple[str, ...] = ()  # empty: any
    banned_sites: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()  # the pilot must be one of them; empty: any
    tags: tuple[str, ...] = ()  # the pilot must have all of them
    packages: tuple[str, ...] = ()  # the pilot must advertise all of them
    requirements: _Expression = ""  # ClassAd text that refers to nothing but `other`
    rank: _Expression = ""
    priority: Annotated[int, Meta(ge=-(10**9), le=10**9)] = 0  # higher goes first
    oversubscribe: bool = True
    partition: _Label = ""  # of pilots that are set aside; empty: any pilot that is not
    uses: tuple[tuple[_Label, _Amount], ...] = ()  # named resources that central counts
    workload: _Label = ""  # jobs with one label are taken to be alike; empty: by executable
    near: tuple[
        str, ...
    ] = ()  # set by central: sites close to the data, while the job waits for one
