"""Writes our own JDL."""

from collections.abc import Mapping

from msgspec import Struct, structs

from pilotage_common.parts import Counter, Part, Values, Variable, used_variables
from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import GB, KB, MB
from pilotage_jdl.classad.printing import quoted
from pilotage_jdl.dialects.pilotage import AFTER
from pilotage_jdl.workflow import Node, Split, Workflow

_Record = dict[str, object]
_BUILT_IN = ("_INDEX_", Counter())


class _Code(Struct, frozen=True):
    text: str


def restated(workflow: Workflow) -> Workflow:
    """Gives each part a node of its own, as a node here is one array."""
    names = {
        node.name: [f"{node.name or 'job'}{n}" for n in range(len(node.parts))]
        if node.parts[1:]
        else [node.name]
        for node in workflow.nodes
    }
    nodes = []
    for node in workflow.nodes:
        after = tuple((name, when) for parent, when in node.after for name in names[parent])
        for name, part in zip(names[node.name], node.parts, strict=True):
            nodes.append(Node((part,), name, node.split, after))
    return structs.replace(workflow, nodes=tuple(nodes))


def write(workflow: Workflow) -> str:
    top: _Record = {"Dialect": "pilotage", "JobName": workflow.name, "Group": workflow.group}
    if workflow.nodes[0].name:
        top["Nodes"] = [_node(node) for node in workflow.nodes]
    else:
        top |= _node(workflow.nodes[0])
    return "".join(f"{line};\n" for line in _entries(top, ""))


def _entries(record: Mapping[str, object], indent: str) -> list[str]:
    """Leaves out what is unset. A false that matters is passed as code."""
    return [f"{name} = {_value(value, indent)}" for name, value in record.items() if value]


def _value(value: object, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict):
        return _wrapped("[", _entries(value, inner), ";", "]", indent)
    if isinstance(value, list | tuple):
        return _wrapped("{", [_value(item, inner) for item in value], ",", "}", indent)
    if isinstance(value, _Code):
        return value.text
    return quoted(value) if isinstance(value, str) else str(value).lower().removesuffix(".0")


def _wrapped(opening: str, items: list[str], separator: str, closing: str, indent: str) -> str:
    line = f"{separator} ".join(items)
    if len(line) + len(indent) > 76:
        line = f"\n{indent}  " + f"{separator}\n{indent}  ".join(items) + f"\n{indent}"
    return opening + line + closing


def _node(node: Node) -> _Record:
    part, spec = node.parts[0], node.parts[0].spec
    variables = used_variables(spec, part.variables)
    return {
        "Name": node.name,
        **{key: [name for name, w in node.after if w == when] for when, key in AFTER.items()},
        **_job(spec),
        **_needs(spec.needs),
        **_data(spec),
        "Count": part.count if part.count > 1 else None,
        "Variables": [_variable(k, v) for k, v in variables.items() if (k, v) != _BUILT_IN],
        **(_split(node.split, part) if node.split else {}),
    }


def _variable(name: str, variable: Variable) -> _Record:
    if isinstance(variable, Values):
        return {"Name": name, "Values": variable.values}
    if isinstance(variable, Counter):
        step = _Code(str(variable.step))
        return {"Name": name, "Start": variable.start, "Step": step, "Width": variable.width}
    return {"Name": name, "Id": variable.of}


def _command(command: Command | None, name: str, arguments_name: str) -> _Record:
    return {name: command.executable, arguments_name: command.arguments} if command else {}


def _job(spec: JobSpec) -> _Record:
    variables = spec.environment.items()
    return {
        "JobName": spec.name,
        **_command(spec.command, "Executable", "Arguments"),
        "Environment": [f"{k}={v}" for k, v in variables if k not in spec.expanded],
        "ExpandedEnvironment": [f"{k}={v}" for k, v in variables if k in spec.expanded],
        "StdInput": spec.stdin,
        "StdOutput": spec.stdout != "stdout" and spec.stdout,
        "StdError": spec.stderr != "stderr" and spec.stderr,
        "InputSandbox": spec.sandbox,
        "InlineFiles": [
            {"Name": file.name, "Text": file.text, "Executable": file.executable}
            for file in spec.inputs
        ],
        "OutputSandbox": spec.outputs,
        "SkipUnchanged": spec.skip_unchanged,
        **_command(spec.prologue, "Prologue", "PrologueArguments"),
        **_command(spec.epilogue, "Epilogue", "EpilogueArguments"),
        **_command(spec.validation, "Validation", "ValidationArguments"),
        "RetryCount": spec.retries,
        "ShallowRetryCount": spec.start_retries,
        "Pinning": spec.pinning,
        "Profile": spec.profile,
        "Container": spec.container,
    }


def _size(size: int | None) -> str | None:
    if size is None:
        return None
    units = ((GB, "GB"), (MB, "MB"), (KB, "KB"), (1, "B"))
    return next(f"{size // unit} {name}" for unit, name in units if size % unit == 0)


def _needs(needs: Needs) -> _Record:
    most = "all" if needs.whole_node else needs.max_cores
    return {
        "CPUCores": (needs.cores, most) if most else needs.cores > 1 and needs.cores,
        "Memory": _size(needs.memory),
        "MemoryLimit": _size(needs.memory_limit),
        "Disk": needs.disk != DEFAULT_DISK and _size(needs.disk),
        "GPUs": needs.gpus,
        "TTL": needs.ttl,
        "CPUTime": needs.cpu_time,
        "MinTime": needs.min_time,
        "Site": needs.sites,
        "BannedSites": needs.banned_sites,
        "Platform": needs.platforms,
        "Tags": needs.tags,
        "Packages": needs.packages,
        "Requirements": needs.requirements and _Code(needs.requirements),
        "Rank": needs.rank and _Code(needs.rank),
        "Priority": needs.priority,
        "Oversubscribe": not needs.oversubscribe and _Code("false"),
        "Partition": needs.partition,
        "Uses": tuple(f"{name}={amount!r}" for name, amount in needs.uses),
        "Workload": needs.workload,
    }


def _data(spec: JobSpec) -> _Record:
    return {
        "DataInputs": [
            {
                "Source": each.source,
                "Name": each.name,
                "InPlace": each.in_place,
                "Executable": each.executable,
                "Listed": not each.listed and _Code("false"),
            }
            for each in spec.data
        ],
        "DataList": spec.data_list and spec.data_list.name,
        "DataListFormat": spec.data_list and spec.data_list.format,
        "InputsFrom": [
            {"Node": e.node, "Files": e.files, "Flat": e.flat} for e in spec.node_outputs
        ],
        "DataOutputs": [
            {
                "Files": each.files,
                "To": each.to,
                "Archive": each.archive,
                "Copies": each.copies > 1 and each.copies,
                "Storage": each.storage,
                "Avoid": each.avoid,
                "AfterFailure": each.after_failure,
            }
            for each in spec.stored
        ],
        "NearTimeout": spec.near_timeout,
    }


def _split(split: Split, part: Part) -> _Record:
    used = used_variables(part.spec, dict.fromkeys(split.fields, Counter()))
    return {
        "SplitInputs": [
            {each.kind.title(): each.text, "InPlace": each.in_place, "Limit": each.limit}
            for each in split.files
        ],
        "SplitBy": split.by,
        "FilesPerJob": split.max_files,
        "MinFilesPerJob": split.min_files,
        "SizePerJob": _size(split.max_bytes),
        "OrderBy": split.order_by,
        "TimePerFile": split.seconds_per_file,
        "FileVariables": [
            {"Name": name, **{key.title(): value for key, value in structs.asdict(field).items()}}
            for name, field in split.fields.items()
            if name in used
        ],
    }
