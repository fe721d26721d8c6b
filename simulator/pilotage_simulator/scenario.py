"""What to simulate: a pool, and a trace or described workloads. See `docs/scheduling.md`."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct, structs

from pilotage_central.scheduler.policy import Policy
from pilotage_common.toml_files import ByteCount, Duration, read_toml
from pilotage_common.units import GB

_Positive = Annotated[int, Meta(ge=1, le=10**7)]


class _Section(Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Site(_Section, frozen=True):
    name: str = "site"
    pilots: _Positive = 100
    cores: Annotated[int, Meta(ge=1, le=65536)] = 8
    memory_per_core: ByteCount = ByteCount(2 * GB)
    lifetime: Duration | None = None  # each pilot is followed at once by another

    def __post_init__(self) -> None:
        if self.lifetime is not None and self.lifetime < 1:
            raise ValueError("`lifetime` must be at least a second")


class Workload(_Section, frozen=True):
    name: str
    run_time: Duration  # the mean, on the median CPU
    spread: Annotated[float, Meta(ge=0, le=10)] = 0.2  # log-normal: standard deviation over mean
    count: _Positive | None = None  # None: jobs are always waiting
    start: Duration = Duration(0)
    every: Duration | None = None  # submits `count` jobs again and again
    owner: str = ""  # by default its name
    group: str = "default"
    cores: _Positive = 1
    whole_node: bool = False
    memory: ByteCount | None = None
    ttl: Duration | None = None
    priority: int = 0
    sites: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.run_time < 1 or (self.every is not None and (self.every < 1 or not self.count)):
            raise ValueError("`run_time` and `every` are at least a second; `every` needs `count`")


class Scenario(_Section, frozen=True):
    sites: Annotated[tuple[Site, ...], Meta(min_length=1)] = (Site(),)
    workloads: tuple[Workload, ...] = ()
    trace: str | None = None  # in the Standard Workload Format
    backlog: _Positive | None = (
        None  # keeps so many of the trace's jobs waiting, whatever their time
    )
    cpus: str | None = None  # a HEPScore table to draw from; None: all are alike
    duration: Duration | None = None  # None: until no job is left that could run
    warm_up: Duration = Duration(0)  # left out of the shares
    step: Duration = Duration(10)  # central matches at most this often
    policy: Policy = Policy()

    def __post_init__(self) -> None:
        if not self.workloads and not self.trace:
            raise ValueError("give `workloads` or a `trace`")
        if self.duration is None and any(each.every or not each.count for each in self.workloads):
            raise ValueError("a workload that never ends needs a `duration`")
        if self.duration is not None and self.warm_up >= self.duration:
            raise ValueError("`duration` must be longer than `warm_up`")
        if len({each.name for each in self.workloads}) < len(self.workloads):
            raise ValueError("two workloads have the same name")


class _Settings(Struct):
    policy: Policy = Policy()


def read_scenario(path: Path) -> Scenario:
    """Takes a scenario, whose paths are relative to it, or a trace for the default pool."""
    if path.suffix != ".toml":
        return Scenario(trace=str(path))
    scenario = read_toml(path, Scenario)
    trace, cpus = (name and str(path.parent / name) for name in (scenario.trace, scenario.cpus))
    return structs.replace(scenario, trace=trace, cpus=cpus)


def read_policy(path: Path) -> Policy:
    """From the `[policy]` section of a file such as central's `config.toml`."""
    return read_toml(path, _Settings).policy
