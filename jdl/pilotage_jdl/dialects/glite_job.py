"""One gLite job, plain or parametric."""

import re

from msgspec import structs

from pilotage_common.data import DataInput, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Counter, Part, Values, Variable
from pilotage_common.resources import Needs
from pilotage_common.spec import JobSpec
from pilotage_jdl import values
from pilotage_jdl.arrays import array
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.tree import List, Name
from pilotage_jdl.dialects.basics import MPI_ENVIRONMENT, read_basics, read_command, read_where

_NO_EFFECT = {
    "credentials are not renewed from a MyProxy server": "MyProxyServer",
    "`pilotage logs --follow` always works": "PerusalFileEnable PerusalTimeInterval",
    "central chooses how files travel": "AllowZippedISB ZippedISB DataAccessProtocol",
    "pilots pull jobs, so there is no queue to choose": "BatchSystem QueueName SubmitTo FuzzyRank",
    "it is a label of gLite's": "UserTags",
}
_SHELL_PIECE = r"""'[^']*'|"(?:[^"\\]|\\.)*"|\\.|\$\{\w+\}|\$[A-Za-z_]\w*|[^'"\\$`]+|."""


def note_no_effect(job: Attributes) -> None:
    for reason, names in _NO_EFFECT.items():
        job.no_effect(reason, *names.split())


def read_parts(job: Attributes) -> tuple[Part, ...]:
    kinds = ("normal", "parametric", "mpich", "interactive", "checkpointable", "partitionable")
    kind = job.choice("JobType", {each: each for each in kinds})
    if kind in kinds[3:]:
        raise job.error("JobType", f"is {kind}, and {kind} jobs are not supported", "use Normal")
    note_no_effect(job)
    if kind != "parametric" and "Parameters" not in job:
        return (Part(_read_spec(job)),)
    count, variable = _read_parameters(job)
    remote = isinstance(variable, Values) and any(":" in each for each in variable.values)
    return array(job, _read_spec, count, {"_PARAM_": variable}, ["inputsandbox"] if remote else [])


def _read_parameters(job: Attributes) -> tuple[int, Variable]:
    setting = job.require("Parameters", "10;")
    if isinstance(setting.value, List):
        texts = tuple(
            each.name if isinstance(each, Name) else job.text_of(setting, each)
            for each in setting.value.operands
        )
        if not texts:
            raise setting.error("is empty", "list one value for each job")
        return len(texts), Values(texts)
    start = job.integer("ParameterStart", least=-(10**15), most=10**15) or 0
    step = job.integer("ParameterStep", least=1) or 1
    end = job.integer("Parameters", least=-(10**15), most=10**15) or 0
    if not 1 <= (count := len(range(start, end, step))) <= MAX_JOBS:
        hint = "in gLite it is the bound that ParameterStart counts up to, not the number of jobs"
        raise setting.error(f"gives {count:,} jobs", hint)
    return count, Counter(start, step)


def _read_spec(job: Attributes) -> JobSpec:
    base = job.text("InputSandboxBaseURI").strip()
    spec = read_basics(job, job.each(lambda text: _sandbox_entry(text, base), "InputSandbox"))
    variables = job.each(_exported, "Environment")
    needs = _read_needs(job)
    for_mpi = MPI_ENVIRONMENT if needs.cores > 1 or needs.whole_node else {}
    spec = structs.replace(
        spec,
        needs=needs,
        environment=for_mpi | {name: text for name, text, _ in variables},
        expanded=tuple(name for name, _, expands in variables if expands),
        prologue=read_command(job, "Prologue", "PrologueArguments", spec.sandbox),
        epilogue=read_command(job, "Epilogue", "EpilogueArguments", spec.sandbox),
        retries=job.parsed(values.retries, "RetryCount") or 0,
        start_retries=job.parsed(values.retries, "ShallowRetryCount") or 0,
        data=spec.data + _read_input_data(job),
    )
    sent = _read_destinations(job, spec.outputs)
    return structs.replace(
        spec,
        outputs=tuple(name for name in spec.outputs if name not in sent),
        stored=(*sent.values(), *map(_read_output_data, job.records("OutputData"))),
    )


def _sandbox_entry(text: str, base: str) -> str:
    if base and not values.is_address(text):
        text = values.as_folder(base) + text.lstrip("/")
    return text.removeprefix("file://")  # on the submitter's machine


def _exported(text: str) -> tuple[str, str, bool]:
    """gLite's wrapper hands each entry to a shell's `export`, which takes quotes and $NAME."""
    name, value = values.assignment(text)
    pieces = _shell_pieces(value, quoted=False)
    if not any(is_name for _, is_name in pieces):
        return name, "".join(piece for piece, _ in pieces), False
    parts = [f"${{{piece}}}" if is_name else piece.replace("$", "$$") for piece, is_name in pieces]
    return name, "".join(parts), True


def _shell_pieces(text: str, quoted: bool) -> list[tuple[str, bool]]:
    """Returns literal text and the names of variables, with True for the names."""
    if re.search(r"`|\$\(|\$\{(?!\w+\})", text if quoted else re.sub(r"'[^']*'", "", text)):
        raise InvalidError(f"{text!r} needs a shell to work it out: set it in the job's script")
    pieces = []
    pattern = r"""\\[$"\\]|\$\{\w+\}|\$[A-Za-z_]\w*|.""" if quoted else _SHELL_PIECE
    for piece in re.findall(pattern, text, re.DOTALL):
        if len(piece) == 1 and not quoted and piece in "'\"":
            raise InvalidError(
                f"{text!r} has a quote that is not closed: write \\\\{piece} for one"
            )
        if piece[0] == '"' and not quoted:
            pieces += _shell_pieces(piece[1:-1], quoted=True)
        elif piece[0] == "'" and not quoted:
            pieces.append((piece[1:-1], False))
        elif piece[0] in "$\\" and piece[1:]:
            pieces.append((piece[1:].strip("{}"), True) if piece[0] == "$" else (piece[1], False))
        else:
            pieces.append((piece, False))
    return pieces


def _read_needs(job: Attributes) -> Needs:
    cores = job.parsed(values.cores, "CPUNumber", "NodeNumber")
    per_node = job.parsed(values.cores, "SMPGranularity")
    if (hosts := job.parsed(values.cores, "HostNumber") or 1) > 1:
        cause = f"asks for {hosts} nodes, and MPI across nodes is not supported"
        raise job.error("HostNumber", cause, "ask for the cores of one node with CPUNumber")
    requirements, rank = read_where(job)
    if setting := job.get("CERequirements"):
        from pilotage_jdl.matching import expression_text, quoted_expression

        extra = expression_text(quoted_expression(setting, job.text(setting.name)), {})
        requirements = (
            f"({requirements}) && ({extra})" if requirements and extra else (requirements or extra)
        )
    return Needs(
        # SMPGranularity is the least on any one node, so one node with every core satisfies it.
        cores=max(cores or 1, per_node or 1),
        whole_node=bool(job.flag("WholeNodes")),
        gpus=job.parsed(values.gpus, "GPUNumber") or 0,
        requirements=requirements,
        rank=rank,
    )


def _read_input_data(job: Attributes) -> tuple[DataInput, ...]:
    """gLite only runs the job close to these files. The job fetches them itself."""
    addresses = list(job.each(values.address, "InputData"))
    for record in job.records("DataRequirements"):
        addresses += record.each(values.address, "InputData")
        record.no_effect("names are looked up in our catalogue", "DataCatalogType", "DataCatalog")
        record.finish()
    return tuple(DataInput(each, in_place=True, listed=True) for each in addresses)


def _read_destinations(job: Attributes, outputs: tuple[str, ...]) -> dict[str, StoredOutput]:
    places = job.texts("OutputSandboxDestURI")
    if places and len(places) != len(outputs):
        cause = f"has {len(places)} entries for {len(outputs)} files"
        raise job.error("OutputSandboxDestURI", cause, "give one for each in OutputSandbox")
    if not places:
        base = job.text("OutputSandboxBaseDestURI").strip()
        places = (values.as_folder(base),) * len(outputs) if base else ()
    sent = {}
    for name, place in zip(outputs, places, strict=False):
        if values.is_address(place) and not re.match(r"gsiftp://localhost(?:/|$)", place):
            sent[name] = StoredOutput((name,), place)
        elif not values.is_address(place) and place != name:
            job.source.warn(job.at, f"{name} is returned under its own name, not as {place}")
    return sent


def _read_output_data(record: Attributes) -> StoredOutput:
    record.require("OutputFile", '"result.dat";')
    name = record.parsed(values.relative_path, "OutputFile") or ""
    to = record.parsed(values.address, "LogicalFileName") or values.address(name)
    output = StoredOutput((name,), to, storage=record.words("StorageElement"))
    record.finish()
    return output
