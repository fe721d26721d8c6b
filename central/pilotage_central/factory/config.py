"""A factory's settings file."""

import re
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, structs

from pilotage_common.api import Name
from pilotage_common.errors import InvalidError
from pilotage_common.resources import DEFAULT_MEMORY_PER_CORE, MAX_CORES, MAX_SECONDS, Resources
from pilotage_common.supply import MAX_QUEUED, Shape
from pilotage_common.toml_files import ByteCount, Duration, convert_settings, read_toml
from pilotage_common.units import DAY, HOUR, MB, MINUTE

_Line = Annotated[str, Meta(pattern=r"^[^\n\x00]+(?!\n)$")]
_Variable = Annotated[str, Meta(pattern=r"^[A-Za-z_][A-Za-z0-9_]*(?!\n)$")]


class Queue(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    batch: str  # the adapter's name
    adapter: dict[str, Any] = {}  # its own settings
    options: tuple[_Line, ...] = ()  # native: flags, or lines of a submit file

    cores: Annotated[int, Meta(ge=1, le=MAX_CORES)] = 1
    memory: ByteCount | None = None
    disk: ByteCount | None = None
    gpus: Annotated[int, Meta(ge=0, le=1024)] = 0
    whole_node: bool = False
    lifetime: Duration = Duration(DAY)
    idle_timeout: Duration = Duration(10 * MINUTE)

    setup: str = ""  # shell text, run before the pilot
    scratch: _Line | None = None  # these three are paths on the node, and may use $VARIABLES
    cache: _Line | None = None
    bundle: _Line | None = None
    command: tuple[_Line, ...] = ()  # a pilot that is installed on the node, in place of the bundle
    environment: dict[_Variable, str] = {}  # of jobs
    pilot: dict[str, Any] = {}  # as in the file of `pilot --config`

    max_pilots: Annotated[int, Meta(ge=0, le=100_000)] = 100
    max_queued: Annotated[int, Meta(ge=0, le=MAX_QUEUED // 2)] = 20
    per_minute: Annotated[int, Meta(ge=1, le=10_000)] = 20
    surplus_after: Duration = Duration(2 * MINUTE)
    start_timeout: Duration = Duration(20 * MINUTE)
    backoff: Duration = Duration(MINUTE)
    max_backoff: Duration = Duration(HOUR)
    command_timeout: Duration = Duration(2 * MINUTE)

    def __post_init__(self) -> None:
        for name in ("lifetime", "start_timeout", "command_timeout"):
            if not 1 <= getattr(self, name) <= MAX_SECONDS:
                raise ValueError(f"`{name}` must be from a second to ten years")
        for name in ("memory", "disk"):
            if (size := getattr(self, name)) is not None and size < MB:
                raise ValueError(f"`{name}` must be at least 1 MB")

    @property
    def capacity(self) -> Resources:
        memory = int(self.memory or self.cores * DEFAULT_MEMORY_PER_CORE)
        return Resources(self.cores, memory, int(self.disk or 0), self.gpus)

    @property
    def megabytes(self) -> int:
        return -(-self.capacity.memory // MB)

    @property
    def minutes(self) -> int:
        return int(-(-self.lifetime // MINUTE))

    def shape(self) -> Shape:
        """Expects `pilot` to have been checked."""
        attributes = {
            "tags": [*self.pilot.get("tags", ()), *(["gpu"] if self.gpus else [])],
            **{name: self.pilot.get(name, ()) for name in ("platforms", "packages")},
            **{name.lower(): value for name, value in self.pilot.get("attributes", {}).items()},
        }
        shape = Shape(self.capacity, float(self.lifetime), self.whole_node, attributes)
        shape = structs.replace(shape, speed=self.pilot.get("speed", shape.speed))
        return msgspec.convert(msgspec.to_builtins(shape), Shape)


class _File(Struct, forbid_unknown_fields=True):
    queues: Annotated[dict[Name, dict[str, Any]], Meta(min_length=1)]
    state: str | None = None
    interval: Duration = Duration(30)


class Config(Struct, frozen=True):
    path: Path
    queues: dict[str, Queue]
    state: Path  # holds batch scripts and their output, and what has been learned
    interval: float


def read_config(path: Path) -> Config:
    file = read_toml(path, _File)
    if not 0.1 <= file.interval <= HOUR:
        raise InvalidError(f"{path}: `interval` must be from 0.1s to 1h")
    state = (path.parent / Path(file.state or f"{path.stem}-state").expanduser()).resolve()
    if not re.fullmatch(r"[\w./+=-]+", str(state), re.ASCII):
        raise InvalidError(
            f"{path}: batch systems misread a path like {str(state)!r}: set `state` to a folder "
            "whose path has only letters, digits and _./+=-"
        )
    queues = {
        name: convert_settings(table, Queue, f"{path}: [queues.{name}]")
        for name, table in file.queues.items()
    }
    return Config(path, queues, state, float(file.interval))
