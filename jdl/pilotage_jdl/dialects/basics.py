"""The attributes that our JDL, gLite's and DIRAC's have in common."""

from collections.abc import Iterable

from msgspec import structs

from pilotage_common.data import DataInput
from pilotage_common.spec import Command, JobSpec
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.scopes import Scope
from pilotage_jdl.classad.tree import List

# Open MPI would bind its ranks to CPUs of its own choice, and counts only physical cores.
MPI_ENVIRONMENT = {
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_hwloc_default_binding_policy": "none",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}


def read_basics(job: Attributes, sandbox: Iterable[str]) -> JobSpec:
    """Reads the command, the streams and the sandboxes."""
    setting = job.require("Executable", '"/bin/hostname";')
    entries = tuple(sandbox)
    local = tuple(entry for entry in entries if not values.is_address(entry))
    remote = [DataInput(values.address(entry)) for entry in entries if values.is_address(entry)]
    command = read_command(job, "Executable", "Arguments", local)
    if not command:
        raise setting.error("is empty", "name the program to run")
    stdin = job.text("StdInput").strip()
    return JobSpec(
        command,
        name=job.text("JobName"),
        stdin=_as_shipped(stdin, local) or None,
        stdout=read_stream(job, "StdOutput") or "stdout",
        stderr=read_stream(job, "StdError") or "stderr",
        sandbox=local,
        data=tuple(
            structs.replace(each, executable=each.local_name == command.executable)
            for each in remote
        ),
        outputs=job.each(values.relative_path, "OutputSandbox"),
    )


def read_command(
    job: Attributes, name: str, arguments_name: str, sandbox: tuple[str, ...]
) -> Command | None:
    if not (executable := job.text(name).strip()):
        return None
    setting = job.get(arguments_name)
    listed = setting and isinstance(setting.value, List)
    arguments = job.texts(arguments_name) if listed else job.text(arguments_name).strip()
    return Command(_as_shipped(executable, sandbox), arguments or (), expand="$" in executable)


def read_where(job: Attributes, own: Scope | None = None) -> tuple[str, str]:
    """Returns Requirements and Rank."""
    if not (job.get("Requirements") or job.get("Rank")):
        return "", ""
    from pilotage_jdl.matching import read_expression  # most files need no evaluator

    return read_expression(job, "Requirements", own), read_expression(job, "Rank", own)


def names_or_any(job: Attributes, *names: str) -> tuple[str, ...]:
    words = job.words(*names)
    return () if "any" in map(str.lower, words) else words


def _as_shipped(path: str, sandbox: tuple[str, ...]) -> str:
    return values.base_name(path) if path in sandbox else path


def read_stream(job: Attributes, name: str) -> str | None:
    if job.text(name).strip() in ("", "/dev/null"):
        job.no_effect("the output streams are always kept", name)
        return None
    return job.parsed(values.relative_path, name)
