"""What a pilot is started with: its flags, and the site's settings file."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.messages import Attribute
from pilotage_common.spec import Pinning
from pilotage_common.toml_files import ByteCount, Duration, read_toml
from pilotage_common.units import MB
from pilotage_pilot.node.limits import Limits
from pilotage_pilot.planner.policy import Policy, Weights

_POLICY = Policy()


class PilotOptions(Struct, frozen=True):
    profile: Path
    limits: Limits = Limits()
    site: str | None = None
    workdir: Path | None = None
    idle_timeout: float = 600
    cgroup: Path | None = None
    config: Path | None = None
    own_jobs: bool = False  # they run as the caller, even for root


class SiteSettings(Struct, frozen=True, forbid_unknown_fields=True):
    site: Annotated[str, Meta(max_length=200)] = "local"
    tags: tuple[str, ...] = ()
    platforms: tuple[str, ...] = ()  # besides those that the pilot finds
    attributes: dict[str, Attribute] = {}  # for `Requirements`
    packages: tuple[str, ...] = ()  # that jobs may ask for
    package_hook: str = ""  # a file that the job's shell sources, with its packages as arguments
    speed: Annotated[float, Meta(gt=0)] = 10  # HS06 for each core
    self_test: str = ""  # shell text that must succeed before the pilot takes work

    job_user: str = "nobody"  # when the pilot is root
    namespaces: bool = True
    hide: tuple[str, ...] = ()
    pass_environment: tuple[str, ...] = ()
    environment: dict[str, str] = {}
    apptainer: str = "apptainer"
    container_binds: tuple[str, ...] = ()
    max_stream: ByteCount = ByteCount(16 * MB)

    pinning: Pinning = _POLICY.pinning
    guests_per_core: Annotated[int, Meta(ge=0)] = _POLICY.guests_per_core
    grace: Duration = Duration(_POLICY.grace)
    starvation: Duration = Duration(_POLICY.starvation)
    preemption: Weights = _POLICY.weights
    cpu_caps: bool = False
    processes_per_core: Annotated[int, Meta(ge=1)] = 4096

    @property
    def policy(self) -> Policy:
        grace, starvation = float(self.grace), float(self.starvation)
        return Policy(self.pinning, self.guests_per_core, grace, starvation, self.preemption)


def read_site_settings(path: Path | None) -> SiteSettings:
    return read_toml(path, SiteSettings) if path else SiteSettings()
