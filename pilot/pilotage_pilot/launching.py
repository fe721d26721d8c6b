"""Turns a job into the order for its runner: steps, environment and container."""

import os
import re
import shlex
from collections.abc import Callable

from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import MB
from pilotage_pilot.jobs import Job
from pilotage_pilot.premises import Premises
from pilotage_pilot.runner.protocol import Launch, Step
from pilotage_pilot.staging import credentials

_PASSED_ON = ("PATH", "LANG", "LC_ALL", "TZ", "http_proxy", "https_proxy", "no_proxy")
_THREAD_COUNTS = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "ROOT_MAX_THREADS",
    "JULIA_NUM_THREADS",
    "GOMAXPROCS",
    "PILOTAGE_CORES",
)
_PLAIN_WORDS = re.compile(r"[\w@%+=:,./ -]*", re.ASCII)  # which a shell would only split
_SET_BY_APPTAINER = {"PATH", "LD_LIBRARY_PATH"}


class Launcher:
    def __init__(
        self, premises: Premises, site: str, pilot: str, access: Callable[[int], dict[str, str]]
    ) -> None:
        """`access` gives the variables with which an attempt may reach its own data."""
        self._premises, self._access = premises, access
        settings = premises.settings
        passed = (*_PASSED_ON, *settings.pass_environment)
        self._base = {
            "PATH": "/usr/local/bin:/usr/bin:/bin",
            **{name: os.environ[name] for name in passed if name in os.environ},
            "USER": premises.user_name,
            "LOGNAME": premises.user_name,
            "PILOTAGE_SITE": site,
            "PILOTAGE_PILOT": pilot,
            **settings.environment,
        }

    def launch(self, job: Job) -> Launch:
        spec, tenant, premises = job.spec, job.tenant, self._premises
        folder, cpus = str(job.folder), tenant.cpus or premises.all_cpus
        environment = spec.environment_over(
            {
                **dict.fromkeys(_THREAD_COUNTS, str(tenant.resources.cores)),
                **self._base,
                **self._access(tenant.token),
                "HOME": folder,
                "TMPDIR": folder,
                "PILOTAGE_OWNER": job.owner,
                "PILOTAGE_JOB_ID": job.id,
                "PILOTAGE_JOB_INDEX": str(job.grant.index),
                "PILOTAGE_ATTEMPT": str(job.grant.attempt),
                "PILOTAGE_MEMORY_MB": str(tenant.resources.memory // MB),
            }
        )
        for each in job.credentials:
            environment[credentials.VARIABLES[each.kind]] = (
                f"{folder}/{credentials.file_name(each.kind)}"
            )
        wrapper = self._container(job, folder, environment) if spec.container else ()
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(tenant.gpus)
        return Launch(
            folder=job.folder_name,
            workload=tenant.workload,
            steps=_steps(spec),
            environment=environment,
            stdin=spec.stdin,
            stdout=spec.stdout,
            stderr=spec.stderr,
            cpus=cpus,
            staged=bool(job.transit),
            collected=bool(job.transit or spec.stored)
            or not {spec.stdout, spec.stderr}.issuperset(spec.outputs),
            grace=float(premises.settings.grace),
            idle_priority=tenant.idle_priority and "cpu" not in premises.controllers,
            cgroup=job.group.leaf if job.group else "",
            # Each recorded CPU adds to the cost of every fork. Only a guest is sure to move.
            census_cpus=(tenant.own_cpus or premises.all_cpus) if spec.profile else (),
            container=wrapper + self._set_up(spec) if spec.needs.packages else wrapper,
        )

    def _set_up(self, spec: JobSpec) -> tuple[str, ...]:
        """The hook gets the site's own spelling of each package, and so none of the job's text."""
        settings = self._premises.settings
        known = {name.lower(): name for name in settings.packages}
        packages = [known[name] for name in map(str.lower, spec.needs.packages) if name in known]
        script = f'set_up() {{ . "$0"; }}; set_up {shlex.join(packages)} && exec "$@"'
        return ("/bin/sh", "-c", script, settings.package_hook) if settings.package_hook else ()

    def _container(self, job: Job, folder: str, environment: dict[str, str]) -> tuple[str, ...]:
        image, settings = job.spec.container or "", self._premises.settings
        words = [self._premises.apptainer or settings.apptainer, "--silent", "exec", "--no-eval"]
        words += ["--home", folder, "--pwd", folder]
        for path in ("/cvmfs", settings.package_hook, *settings.container_binds):
            words += ["--bind", path] if os.path.exists(path.partition(":")[0]) else []
        words += ["--nv"] if job.tenant.gpus else []
        if not (os.path.isdir(os.path.join(folder, image)) or _fuse_is_for_everyone()):
            words.append("--unsquash")
        for name in _SET_BY_APPTAINER & job.spec.environment.keys():
            environment[f"APPTAINERENV_{name}"] = environment[name]
        environment["PATH"] = self._base["PATH"]
        environment.pop("LD_LIBRARY_PATH", None)
        return (*words, "--", image)


def _fuse_is_for_everyone() -> bool:
    return os.path.exists("/dev/fuse") and os.stat("/dev/fuse").st_mode & 0o006 == 0o006


def commands(spec: JobSpec) -> list[tuple[str, Command]]:
    named = (
        ("prologue", spec.prologue),
        ("command", spec.command),
        ("epilogue", spec.epilogue),
        ("validation", spec.validation),
    )
    return [(name, command) for name, command in named if command]


def _steps(spec: JobSpec) -> tuple[Step, ...]:
    return tuple([_step(name, command) for name, command in commands(spec)])


def _step(name: str, command: Command) -> Step:
    arguments = command.arguments
    if isinstance(arguments, str):
        if not _PLAIN_WORDS.fullmatch(arguments):
            return Step(name, command.executable, (), arguments, command.expand)
        arguments = tuple(arguments.split())
    return Step(name, command.executable, arguments, "", command.expand)
