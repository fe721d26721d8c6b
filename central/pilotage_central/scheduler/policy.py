"""The `[policy]` section of central's settings. `docs/scheduling.md` describes every key."""

from collections.abc import Iterator
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.resources import MAX_AMOUNT
from pilotage_common.toml_files import ByteCount, Duration
from pilotage_common.units import DAY, HOUR, MINUTE

SAMPLE_WINDOW = 256  # a workload's latest jobs, from which it is estimated
ANY_SITE = "*"

_Count = Annotated[int, Meta(ge=0)]
_Amount = Annotated[float, Meta(ge=0, le=MAX_AMOUNT)]
_Fraction = Annotated[float, Meta(ge=0, le=1)]
_Share = Annotated[float, Meta(ge=1e-6, le=1e9)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Order(StrEnum):
    IN_ORDER = "in-order"
    SIDE_BY_SIDE = "side-by-side"


class UserPolicy(_Section, frozen=True):
    share: _Share = 1
    max_running: _Count | None = None  # None: the limit for every user
    max_waiting: _Count | None = None


class GroupPolicy(_Section, frozen=True):
    """A group named "a.b" is inside the group "a"."""

    share: _Share = 1
    priority: Annotated[int, Meta(ge=0, le=1000)] = 0
    urgent: bool = False
    pooled: bool = False  # its members form one queue, in place of sharing equally
    order: Order | None = None
    guarantee: dict[str, _Count] = {}  # cores, by site
    site_floor: _Fraction = 0
    pool_target: _Fraction = 0
    site_target: _Fraction = 0
    max_running: _Count | None = None
    max_waiting: _Count | None = None


class Partition(_Section, frozen=True):
    """Pilots set aside for jobs that ask for them. A pilot must match each list that is given."""

    groups: tuple[str, ...]
    sites: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()  # with shell wildcards

    def __post_init__(self) -> None:
        if not self.sites and not self.hosts:
            raise ValueError("a partition needs `sites` or `hosts`")


class Limits(_Section, frozen=True):
    """The most that one submission, or one of its jobs, may ask for."""

    jobs: _Count | None = None
    cores: _Count | None = None
    memory: ByteCount | None = None
    disk: ByteCount | None = None
    gpus: _Count | None = None
    ttl: Duration | None = None


class ShortJobs(_Section, frozen=True):
    starts_per_minute: Annotated[int, Meta(ge=1)]  # for each user
    under: Duration = Duration(MINUTE)


class LowEfficiency(_Section, frozen=True):
    max_running: Annotated[int, Meta(ge=1)]  # for each workload
    under: _Fraction = 0.1


class Policy(_Section, frozen=True):
    fair_share: bool = True
    half_life: Duration = Duration(DAY)
    order: Order = Order.IN_ORDER
    users: dict[str, UserPolicy] = {}
    groups: dict[str, GroupPolicy] = {}

    learn_time: bool = True
    learn_memory: bool = True
    quantile: Annotated[float, Meta(ge=0.5, le=0.995)] = 0.95
    min_samples: Annotated[int, Meta(ge=2, le=SAMPLE_WINDOW)] = 20

    reserve_fraction: _Fraction = 0.04  # of the pilots, rounded up
    rotation: Duration = Duration(10 * MINUTE)
    partitions: dict[str, Partition] = {}

    max_running: _Count | None = None  # for each user
    max_waiting: _Count | None = None
    limits: Limits = Limits()
    resources: dict[str, _Amount | dict[str, _Amount]] = {}  # in all, or by site
    short_jobs: ShortJobs | None = None
    low_efficiency: LowEfficiency | None = None
    max_wait: Duration = Duration(14 * DAY)
    pause_after: _Count = 20
    quick_failure: Duration = Duration(MINUTE)
    quarantine_after: Annotated[int, Meta(ge=0, le=1000)] = 5
    quarantine: Duration = Duration(HOUR)

    def __post_init__(self) -> None:
        for name in ("half_life", "rotation", "max_wait", "quarantine"):
            if getattr(self, name) < 1:
                raise ValueError(f"`{name}` must be at least a second")
        for name in ("site_floor", "site_target", "pool_target"):
            outermost = (
                getattr(self.groups[group], name)
                for group in self.groups
                if not any(getattr(self.groups[up], name) for up in self.lineage(group)[:-1])
            )
            if sum(outermost) > 1.000001:
                raise ValueError(f"the groups' `{name}` values add up to more than 1")

    def lineage(self, group: str) -> list[str]:
        """The configured groups that hold `group`, outermost first."""
        return [name for name in enclosing_groups(group) if name in self.groups]

    def quota(self, user: str, name: str) -> int | None:
        own: int | None = getattr(self.users.get(user), name, None)
        return getattr(self, name) if own is None else own


def enclosing_groups(group: str) -> Iterator[str]:
    """Yields "a", "a.b" and "a.b.c" for "a.b.c"."""
    steps = group.split(".")
    return (".".join(steps[: depth + 1]) for depth in range(len(steps)))


def at_site(amounts: dict[str, float] | dict[str, int], site: str) -> float:
    """`site` is in lower case."""
    folded = {name.lower(): amount for name, amount in amounts.items()}
    return folded.get(site, folded.get(ANY_SITE, 0))


# Priority, then first come first served, by static TTL.
BASELINE = Policy(
    fair_share=False,
    learn_time=False,
    learn_memory=False,
    reserve_fraction=0,
    pause_after=0,
    quarantine_after=0,
)
