"""Sets the node up for jobs, with as much confinement as it turns out to allow."""

import os
import pwd
import shutil
import stat
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from msgspec import structs

from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.units import MB
from pilotage_pilot.node import processes
from pilotage_pilot.node.cgroups import Cgroups
from pilotage_pilot.node.delegation import find_delegated
from pilotage_pilot.node.slot import Slot
from pilotage_pilot.options import PilotOptions, SiteSettings
from pilotage_pilot.planner.policy import Abilities
from pilotage_pilot.pool import Pool, RunnerError
from pilotage_pilot.runner.protocol import Setup

_PILOT_MEMORY, _RUNNERS_MEMORY_PER_CORE = 80 * MB, 12 * MB
_PILOT_GROWTH = 32 * MB
# Where a batch system, or the user, may have put credentials that are the pilot's and not a job's.
_CREDENTIAL_VARIABLES = (
    "X509_USER_PROXY",
    "BEARER_TOKEN_FILE",
    "_CONDOR_CREDS",
    "PILOTAGE_PROFILE",
)


@dataclass
class Premises:
    slot: Slot
    settings: SiteSettings
    folder: Path
    pool: Pool
    cgroups: Cgroups | None
    user_name: str
    apptainer: str | None
    setbacks: dict[str, str] = field(default_factory=dict)  # what was tried and failed, and why

    def __post_init__(self) -> None:
        self.all_cpus = tuple(cpu.id for cpu in self.slot.cpus)
        self.controllers = self.cgroups.controllers if self.cgroups else frozenset[str]()
        self.abilities = Abilities(
            owns_cpus=self.slot.owns_cpus,
            restores_priority="cpu" in self.controllers or processes.can_restore_priority(),
            stalls_at_limit="memory" in self.controllers,
        )

    @property
    def isolated(self) -> bool:
        return self.pool.setup.namespaces

    @property
    def mode(self) -> str:
        return describe_mode(self.controllers if self.cgroups else None, self.isolated)

    def memory_ceiling(self) -> int:
        """The slot's memory, less the pilot's own. Reaching its limit would end every job."""
        memory, cores = self.slot.resources.memory, self.slot.resources.cores
        own = min(memory // 4, _PILOT_MEMORY + _RUNNERS_MEMORY_PER_CORE * cores)
        if self.cgroups and self.abilities.stalls_at_limit:
            measured = self.cgroups.memory_beside_jobs() + _PILOT_GROWTH
            own = min(memory * 3 // 4, max(own, measured - measured % (8 * MB)))
            self.cgroups.set_ceiling(memory - own)
        return memory - own


def describe_mode(controllers: frozenset[str] | None, isolated: bool) -> str:
    confinement = "no cgroup"
    if controllers is not None:
        confinement = f"cgroup v2 ({' '.join(sorted(controllers)) or 'no controllers'})"
    return f"{confinement}, {'jobs isolated' if isolated else 'no isolation: one owner only'}"


def default_workdir() -> Path:
    return Path(os.environ.get("_CONDOR_SCRATCH_DIR") or tempfile.gettempdir())


async def open_premises(
    pilot: str, options: PilotOptions, settings: SiteSettings, slot: Slot, use_cgroup: bool = True
) -> Premises:
    user = _job_user(options, settings)
    setbacks: dict[str, str] = {}
    cgroups = _enter_cgroup(pilot, options.cgroup, setbacks) if use_cgroup else None
    folder = _make_folder(options.workdir or default_workdir(), pilot)
    barrier = _barrier(folder.parent, user) if user else None
    setup = Setup(
        folder="",
        namespaces=settings.namespaces,
        user=(user.pw_uid, user.pw_gid) if user else None,
        cover=str(barrier or folder.parent),
        hidden=_hidden(options, settings),
        read_only=_read_only(options, cgroups),
        cgroup=str(cgroups.jobs) if cgroups else "",
    )
    pool = Pool(folder, setup, spares=4 * slot.resources.cores)
    try:
        await _try_runner(pool, barrier, setbacks)
    except BaseException:
        await pool.close(patience=5)
        raise
    name = user.pw_name if user else _own_name()
    premises = Premises(
        slot, settings, folder, pool, cgroups, name, shutil.which(settings.apptainer), setbacks
    )
    premises.memory_ceiling()
    return premises


async def _try_runner(pool: Pool, barrier: Path | None, setbacks: dict[str, str]) -> None:
    if pool.setup.namespaces:
        try:
            return pool.give_back(await pool.take(""))
        except RunnerError as error:
            setbacks["isolation"] = str(error)
            pool.setup = structs.replace(pool.setup, namespaces=False)
    if barrier:
        raise RefusedError(f"the jobs' user cannot enter {barrier}: choose another --workdir")
    try:
        return pool.give_back(await pool.take(""))
    except RunnerError as error:
        raise RefusedError(f"this node cannot run jobs: {error}") from None


def _job_user(options: PilotOptions, settings: SiteSettings) -> pwd.struct_passwd | None:
    if os.geteuid() or options.own_jobs:
        return None
    try:
        user = pwd.getpwnam(settings.job_user)
    except KeyError:
        raise InvalidError(f"job_user: there is no account {settings.job_user!r}") from None
    if user.pw_uid == 0:
        raise InvalidError("job_user must not be root")
    return user


def _own_name() -> str:
    try:
        return pwd.getpwuid(os.geteuid()).pw_name
    except KeyError:  # common in containers
        return str(os.geteuid())


def _enter_cgroup(pilot: str, named: Path | None, setbacks: dict[str, str]) -> Cgroups | None:
    delegated = find_delegated(named)
    try:
        return Cgroups(delegated, pilot) if delegated else None
    except OSError as error:
        if named:
            raise RefusedError(f"cannot use the cgroup {named}: {error}") from None
        setbacks["cgroup"] = f"{delegated}: {error}"
        return None


def _make_folder(workdir: Path, pilot: str) -> Path:
    """One user's pilots share a parent, so hiding it hides each from the others' jobs."""
    parent = workdir.resolve() / f"pilotage-{os.geteuid()}"
    try:
        (parent / pilot).mkdir(parents=True)
        if parent.lstat().st_uid != os.geteuid() or parent.is_symlink():
            raise RefusedError(f"{parent} belongs to someone else: choose another --workdir")
        for folder in (parent, parent / pilot):
            folder.chmod(0o711)
    except OSError as error:
        raise InvalidError(f"cannot work in {workdir}: {error.strerror}") from None
    return parent / pilot


def _barrier(folder: Path, user: pwd.struct_passwd) -> Path | None:
    """Returns the topmost ancestor that the jobs' user may not enter."""
    for ancestor in reversed(folder.parents):
        found = ancestor.stat()
        needed = stat.S_IXGRP if found.st_gid == user.pw_gid else stat.S_IXOTH
        if not found.st_mode & (stat.S_IXUSR if found.st_uid == user.pw_uid else needed):
            return ancestor
    return None


def _hidden(options: PilotOptions, settings: SiteSettings) -> tuple[str, ...]:
    paths = [options.profile, *map(Path, settings.hide)]
    if not options.own_jobs:
        paths += [Path(os.environ[name]) for name in _CREDENTIAL_VARIABLES if name in os.environ]
        paths.append(Path(os.path.expanduser("~/.config/pilotage")))
    if os.path.exists((home := options.profile.parent) / "private/authority.pem"):
        paths += [home / "private", home / "admin.toml", home / "config.toml"]
    real = {os.path.realpath(path) for path in paths}
    return tuple(sorted(path for path in real if os.path.isfile(path) or os.path.isdir(path)))


def _read_only(options: PilotOptions, cgroups: Cgroups | None) -> tuple[str, ...]:
    paths = []
    if cgroups:
        paths.append(str(next(p for p in (cgroups.slot, *cgroups.slot.parents) if p.is_mount())))
    # A job with the pilot's uid could otherwise change the code that the next pilot runs.
    if os.geteuid() and not options.own_jobs:
        ours = (module for name, module in sys.modules.items() if name.startswith("pilotage"))
        packages = {module.__path__[0] for module in ours if module.__name__ == module.__package__}
        code = {sys.prefix, *packages}
        tops = (path for path in code if not any(path.startswith(f"{each}/") for each in code))
        paths += (path for path in tops if os.access(path, os.W_OK))
    return tuple(paths)
