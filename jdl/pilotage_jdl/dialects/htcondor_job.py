"""One job's submit commands, with their macros expanded, to its spec."""

import fnmatch
import os
import re
from collections.abc import Callable
from pathlib import PurePosixPath

from msgspec import structs

from pilotage_common.data import DataInput, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import DAY, HOUR, KB, MB, MINUTE
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.tree import Literal, Name, Select, Tree, walk
from pilotage_jdl.dialects.htcondor_macros import number_of
from pilotage_jdl.matching import expression_text, quoted_expression, renamed

# CERN's names for time limits.
_FLAVOURS = {
    "espresso": 20 * MINUTE,
    "microcentury": HOUR,
    "longlunch": 2 * HOUR,
    "workday": 8 * HOUR,
    "tomorrow": DAY,
    "testmatch": 3 * DAY,
    "nextweek": 7 * DAY,
}
_MACHINE = {
    "opsys": '"LINUX"',
    "arch": "toUpper(other.architecture)",
    "machine": "other.host",
    "cpus": "other.cores",
    "totalcpus": "other.cores",
    "totalmemory": "other.memory",
    "disk": "other.disk * 1024",
    "glidein_site": "other.site",
    "hasfiletransfer": "true",
    "lastremotehost": "undefined",
}
_NO_EFFECT = {
    "`pilotage trace` gives a job's history": "log",
    "no mail is sent": "notify_user",
    "`pilotage logs --follow` always works": "stream_output stream_error",
    "a credential is deposited, not sent with a job": "x509userproxy use_x509userproxy",
    "`pilotage fetch` gives each job a folder": "transfer_output_remaps",
}


class Commands(Attributes):
    @staticmethod
    def key(name: str) -> str:
        return name.lower().replace("_", "")

    def path(self, name: str) -> str:
        """Returns a file's name, or "" for none."""
        return "" if (text := self.text(name)) == "/dev/null" else text


def read_spec(job: Commands) -> JobSpec:
    container = _read_container(job)
    job.require("executable", "run.sh")
    if not (executable := job.text("executable")):
        raise job.error("executable", "is empty", "name the program to run")
    # In a container an absolute path is the image's own.
    is_there = values.is_system_path(executable) or (container and executable.startswith("/"))
    ships = job.flag("transfer_executable") is not False and not is_there
    stdin, folder = job.path("input"), PurePosixPath(job.text("initialdir"))
    inputs = [*job.words("transfer_input_files"), *filter(None, [stdin])]
    # A folder that ends in a slash stands for what it holds.
    local = [str(folder / re.sub("/$", "/*", e)) for e in inputs if not values.is_address(e)]
    spec = JobSpec(
        Command(
            values.base_name(executable) if ships else executable,
            job.parsed(_words, "arguments", "args") or (),
        ),
        name=job.text("JobBatchName", "batch_name").strip('"'),
        needs=_read_needs(job),
        environment=_read_environment(job),
        stdin=values.base_name(stdin) or None,
        sandbox=tuple(dict.fromkeys([str(PurePosixPath(executable))] * ships + local)),
        data=tuple(DataInput(values.address(e)) for e in inputs if values.is_address(e)),
        retries=job.parsed(values.retries, "max_retries") or 0,
        container=container,
    )
    return _with_outputs(job, spec)


def note_the_rest(job: Commands) -> None:
    for reason, names in _NO_EFFECT.items():
        job.no_effect(reason, *names.split())
    if job.text("notification").lower() != "never":
        job.no_effect("no mail is sent", "notification")
    if job.choice("should_transfer_files", {"yes": False, "if_needed": False, "no": True}):
        job.no_effect("a job runs in its own folder, not the submitter's", "should_transfer_files")
    if job.text("when_to_transfer_output").lower() != "on_exit":
        job.no_effect("outputs return when an attempt ends", "when_to_transfer_output")
    job.get("accounting_group", "+AccountingGroup")


def _read_container(job: Commands) -> str | None:
    universe = job.text("universe").lower()
    if universe not in ("", "vanilla", "docker", "container"):
        kind = "MPI across nodes" if universe in ("parallel", "mpi") else f"the {universe} universe"
        hint = "use vanilla, docker or container"
        raise job.error("universe", f"is {universe}, and {kind} is not supported", hint)
    if job.flag("interactive"):
        raise job.error("interactive", "jobs are not supported", "submit a script")
    if image := job.text("docker_image"):
        return "docker://" + image.removeprefix("docker://")
    image = job.text("container_image", "+SingularityImage").strip('"')
    if not image and universe in ("docker", "container"):
        raise job.error("universe", f"is {universe}, but has no image", f"add {universe}_image")
    return image or None


def _words(text: str) -> tuple[str, ...]:
    """In double quotes, single quotes group words, and a doubled quote stands for itself."""
    if not text.startswith('"'):
        return tuple(text.replace('\\"', '"').split())
    if not re.fullmatch(r'"(?:[^"]|"")*+"', text):
        raise InvalidError('a double quote is not closed: inside the outer ones, write "" for one')
    body = text[1:-1].replace('""', '"')
    if body.count("'") % 2:
        raise InvalidError("a single quote is not closed: inside single quotes, write '' for one")
    group = r"'((?:[^']|'')*+)'"
    words = [match[0] for match in re.finditer(rf"(?:[^\s']|{group})++", body)]
    return tuple(re.sub(group, lambda match: match[1].replace("''", "'"), word) for word in words)


def _read_environment(job: Commands) -> dict[str, str]:
    def variables(text: str) -> dict[str, str]:
        entries = _words(text) if text.startswith('"') else text.split(";")
        return dict(values.assignment(entry) for entry in entries if entry.strip())

    patterns = job.text("getenv").replace(",", " ").split()
    if [each.lower() for each in patterns] == ["true"]:
        job.no_effect("name the variables to copy, as in getenv = HOME, MY_*", "getenv")
    copied = {name: os.environ[name] for p in patterns for name in fnmatch.filter(os.environ, p)}
    return copied | (job.parsed(variables, "environment") or {})


def _with_outputs(job: Commands, spec: JobSpec) -> JobSpec:
    def stream(name: str, default: str) -> str:
        path = job.path(name) and job.parsed(
            lambda t: values.relative_path(values.base_name(t)), name
        )
        return path or default

    stdout, stderr = stream("output", "stdout"), stream("error", "stderr")
    if stdout == stderr and job.path("output") != job.path("error"):
        stderr += ".err"  # they differed only in their folders
    spec = structs.replace(spec, stdout=stdout, stderr=stderr)
    files: tuple[str, ...] = ("*",)
    if setting := job.get("transfer_output_files"):
        with setting.placing():
            names = (name.strip('"').rstrip("/") for name in job.words(setting.name))
            files = tuple(values.relative_path(name) for name in names if name)
    if files and job.text("output_destination"):
        to = values.as_folder(job.parsed(values.address, "output_destination") or "")
        return structs.replace(spec, stored=(StoredOutput(files, to),))
    return structs.replace(spec, outputs=files, skip_unchanged=not setting)


def _size(text: str, bare_unit: int) -> int:
    is_plain = re.fullmatch(r"[\d.]+\s*[A-Za-z]*", text)
    return values.size(text if is_plain else f"{number_of(text):f}", bare_unit)


def _read_needs(job: Commands) -> Needs:
    def request(name: str, parse: Callable[[str], int]) -> int | None:
        return job.parsed(parse, f"request_{name}", f"+Request{name.title()}")

    disk = request("disk", lambda text: _size(text, KB))
    limit = job.parsed(values.duration, "+MaxRuntime", "allowed_execute_duration")
    flavour = job.parsed(lambda text: values.choice(text.strip('"'), _FLAVOURS), "+JobFlavour")
    needs = Needs(
        cores=request("cpus", lambda text: values.cores(str(number_of(text)))) or 1,
        memory=request("memory", lambda text: _size(text, MB)),
        disk=DEFAULT_DISK if disk is None else disk,
        gpus=request("gpus", lambda text: values.gpus(str(number_of(text)))) or 0,
        ttl=limit or job.parsed(values.duration, "allowed_job_duration") or flavour,
        sites=tuple(site.strip('" ') for site in job.words("+DESIRED_Sites")),
        priority=job.parsed(values.priority, "priority") or 0,
    )
    clauses = [_expression(job, "requirements", needs)]
    if gpu_memory := job.parsed(values.size, "gpus_minimum_memory"):
        clauses = [
            *(f"({each})" for each in clauses if each),
            f"other.gpumemory >= {gpu_memory // MB}",
        ]
    rank = _expression(job, "rank", needs)
    return structs.replace(needs, requirements=" && ".join(clauses), rank=rank)


def _expression(job: Commands, name: str, needs: Needs) -> str:
    if not (setting := job.get(name)) or not job.text(name):
        return ""
    setting = quoted_expression(setting, job.text(name))
    requests = {
        "requestcpus": needs.cores,
        "requestmemory": (needs.memory or 0) // MB,
        "requestdisk": needs.disk // KB,
        "requestgpus": needs.gpus,
    }
    own: dict[str, Tree] = {key: Literal(0, number) for key, number in requests.items()}
    for node in walk(setting.value):
        if isinstance(node, Name | Select) and f"+{node.name}" in job:
            custom = job.settings[job.key(f"+{node.name}")]
            own.setdefault(
                node.name.lower(), quoted_expression(custom, job.text(custom.name)).value
            )
    return expression_text(setting, own, lambda clause: renamed(clause, _MACHINE))
