"""Our own JDL. docs/jdl.md is its reference."""

import re
from collections.abc import Callable
from pathlib import PurePosixPath

from msgspec import structs

from pilotage_common.parts import MAX_JOBS, Counter, Identity, Part, Values, Variable, When
from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_common.spec import InputFile, JobSpec, Pinning
from pilotage_common.units import MB
from pilotage_jdl import values
from pilotage_jdl.arrays import array
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.parser import parse_file
from pilotage_jdl.classad.tree import Literal, Record, Tree, with_strings
from pilotage_jdl.detection import DIALECTS, read_workflow
from pilotage_jdl.dialects.basics import names_or_any, read_basics, read_command, read_where
from pilotage_jdl.dialects.pilotage_data import read_inputs_from, read_split, with_data
from pilotage_jdl.source import Source, load_text
from pilotage_jdl.workflow import Node, Options, Workflow

AFTER = {When.SUCCESS: "After", When.FAILURE: "AfterFailure", When.EITHER: "AfterEither"}
_NOT_INHERITED = ("nodes", "dialect", "group", "jobname")


def read(source: Source, options: Options) -> Workflow:
    top = Attributes(source, _with_arguments(source, parse_file(source), options.arguments))
    top.choice("Dialect", {"pilotage": True})
    if top.get("Nodes") and options.included:
        raise top.error("Nodes", "cannot be in a node's own file", "move them to the outer file")
    nodes = _read_nodes(top, options) if "Nodes" in top else [_read_job(top, options)]
    workflow = Workflow(tuple(nodes), top.text("JobName"), top.text("Group") or None)
    top.finish()
    return workflow


def _with_arguments(source: Source, record: Record, arguments: tuple[str, ...]) -> Record:
    """Replaces _ARG1_, _ARG2_ and so on. It happens after parsing, so values stay text."""
    used = set()

    def change(literal: Literal, text: str) -> Tree:
        def argument(match: re.Match[str]) -> str:
            if (number := int(match[1])) > len(arguments):
                cause = f"{match[0]} needs argument {number}, but {len(arguments)} were given"
                raise source.error(literal.at, cause, "put it after the file's name")
            used.add(number)
            return arguments[number - 1]

        return Literal(literal.at, re.sub(r"_ARG([1-9][0-9]?)_", argument, text))

    changed = with_strings(record, change) if "_ARG" in source.text else record
    for number in range(1, len(arguments) + 1):
        if number not in used:
            source.warn(0, f"argument {number} has no effect: the file has no _ARG{number}_")
    assert isinstance(changed, Record)
    return changed


def _read_nodes(top: Attributes, options: Options) -> list[Node]:
    nodes = []
    defaults = {key: each for key, each in top.settings.items() if key not in _NOT_INHERITED}
    for position, job in enumerate(top.records("Nodes")):
        if job.get("File"):
            node = _read_file(job, options)
        else:
            for key, setting in defaults.items():
                job.inherit(key, setting)
            node = _read_job(job, options)
            top.asked |= job.asked
        name = job.parsed(values.relative_path, "Name", "JobName") or f"node{position}"
        after = [(parent, when) for when, key in AFTER.items() for parent in job.each(str, key)]
        node = _with_inputs_from(job, structs.replace(node, name=name, after=tuple(after)))
        nodes.append(structs.replace(node, at=job.at))
        job.finish()
    if not nodes:
        raise top.error("Nodes", "is empty", "list records such as [Name = ...; Executable = ...]")
    return nodes


def _with_inputs_from(job: Attributes, node: Node) -> Node:
    if not (inputs := read_inputs_from(job)):
        return node
    parents = {name for name, _ in node.after}
    implied = {(each.node, When.SUCCESS): None for each in inputs if each.node not in parents}
    changed = _with_specs(node, lambda spec: structs.replace(spec, node_outputs=inputs))
    return structs.replace(changed, after=(*node.after, *implied))


def _with_specs(node: Node, change: Callable[[JobSpec], JobSpec]) -> Node:
    parts = tuple(structs.replace(part, spec=change(part.spec)) for part in node.parts)
    return structs.replace(node, parts=parts)


def _read_file(job: Attributes, options: Options) -> Node:
    """Reads a node from a job file of any dialect."""
    name = job.text("File")
    path = options.folder / name
    with job.settings["file"].placing():
        source = Source(load_text(path), str(path), job.source.warnings)
    arguments = job.texts("FileArguments")
    inner = structs.replace(options, folder=path.parent, arguments=arguments, included=True)
    dialect = job.choice("Dialect", {each: each for each in DIALECTS})
    _, workflow = read_workflow(source, inner, dialect)
    if workflow.nodes[1:] or workflow.unread or workflow.dry_run:
        cause = f"{name} is a workflow or a simulation"
        raise job.error("File", cause, "a node's file describes one job, array or split")
    if workflow.group:
        source.warn(0, f"the group {workflow.group} has no effect here: the outer file sets it")

    def rebased(spec: JobSpec) -> JobSpec:
        folder = PurePosixPath(name).parent
        return structs.replace(spec, sandbox=tuple(str(folder / each) for each in spec.sandbox))

    return _with_specs(workflow.nodes[0], rebased)


def _read_job(job: Attributes, options: Options) -> Node:
    count = job.integer("Count", least=1, most=MAX_JOBS)
    variables: dict[str, Variable] = {"_INDEX_": Counter()}
    variables |= dict(map(_read_variable, job.records("Variables")))
    lengths = {len(each.values) for each in variables.values() if isinstance(each, Values)}
    if 0 in lengths or len(lengths | {count} - {None}) > 1:
        raise job.error("Variables", "has lists of differing lengths", "give one value a job")
    split = read_split(job, options)
    if split and (count or lengths):
        raise job.error("SplitInputs", "decides the number of jobs", "leave out Count and Values")
    if split:
        return Node((Part(_read_spec(job), variables=variables),), split=split, at=job.at)
    return Node(array(job, _read_spec, count or min(lengths, default=1), variables), at=job.at)


def _read_variable(record: Attributes) -> tuple[str, Variable]:
    record.require("Name", '"_SEED_";')
    if not (name := record.text("Name")):
        raise record.error("Name", "is empty", "give the text to replace")
    variable: Variable
    if record.get("Values"):
        variable = Values(record.texts("Values"))
    elif record.get("Id"):
        kinds = {"job": Identity("job"), "submission": Identity("submission")}
        variable = record.choice("Id", kinds | {"number": Identity("number")}) or kinds["job"]
    else:
        start, step = (
            record.integer(key, least=-(10**15), most=10**15) for key in ("Start", "Step")
        )
        width = record.integer("Width", most=64) or 0
        variable = Counter(start or 0, 1 if step is None else step, width)
    record.finish()
    return name, variable


def _read_spec(job: Attributes) -> JobSpec:
    spec = read_basics(job, job.each(str, "InputSandbox"))
    literal = _read_environment(job, "Environment")
    expanded = _read_environment(job, "ExpandedEnvironment")
    job.no_effect("credentials are not renewed from a MyProxy server", "MyProxyServer")
    spec = structs.replace(
        spec,
        needs=_read_needs(job),
        environment=literal | expanded,
        expanded=tuple(expanded),
        inputs=tuple(map(_read_inline_file, job.records("InlineFiles"))),
        prologue=read_command(job, "Prologue", "PrologueArguments", spec.sandbox),
        epilogue=read_command(job, "Epilogue", "EpilogueArguments", spec.sandbox),
        validation=read_command(job, "Validation", "ValidationArguments", spec.sandbox),
        retries=job.parsed(values.retries, "RetryCount") or 0,
        start_retries=job.parsed(values.retries, "ShallowRetryCount") or 0,
        pinning=job.choice("Pinning", {each.value: each for each in Pinning}),
        profile=bool(job.flag("Profile")),
        container=job.text("Container").strip() or None,
        skip_unchanged=bool(job.flag("SkipUnchanged")),
    )
    return with_data(job, spec)


def _read_environment(job: Attributes, name: str) -> dict[str, str]:
    if not (setting := job.get(name)):
        return {}
    if isinstance(setting.value, Record):
        record = Attributes(setting.source, setting.value)
        return {each.name: record.text(each.name) for each in record.settings.values()}
    with setting.placing():
        return dict(values.assignment(text) for text in job.texts(name) if text)


def _read_inline_file(record: Attributes) -> InputFile:
    record.require("Name", '"run.sh";')
    name = record.parsed(values.relative_path, "Name") or ""
    file = InputFile(name, text=record.text("Text"), executable=bool(record.flag("Executable")))
    record.finish()
    return file


def _read_needs(job: Attributes) -> Needs:
    disk = job.parsed(values.size, "Disk")
    needs = structs.replace(
        _read_cores(job),
        memory=job.parsed(values.size, "Memory"),
        memory_limit=job.parsed(values.size, "MemoryLimit"),
        disk=DEFAULT_DISK if disk is None else disk,
        gpus=job.parsed(values.gpus, "GPUs") or 0,
        ttl=job.parsed(values.duration, "TTL"),
        cpu_time=job.parsed(values.duration, "CPUTime"),
        min_time=job.parsed(values.duration, "MinTime") or 0,
        sites=names_or_any(job, "Site"),
        banned_sites=job.words("BannedSites"),
        platforms=names_or_any(job, "Platform"),
        tags=job.words("Tags"),
        packages=job.words("Packages"),
        priority=job.parsed(values.priority, "Priority") or 0,
        oversubscribe=job.flag("Oversubscribe") is not False,
        partition=job.parsed(values.label, "Partition") or "",
        uses=tuple(dict(job.each(values.counted_resource, "Uses")).items()),
        workload=job.parsed(values.label, "Workload") or "",
    )
    if needs.memory_limit is not None and (needs.memory or 1) > needs.memory_limit:
        raise job.error("MemoryLimit", "is 0 or below Memory", "raise it, or lower Memory")
    # In an expression, sizes and times are numbers in the units that pilots answer in.
    numbers = {
        "memory": needs.memory and needs.memory // MB,
        "memorylimit": needs.memory_limit and needs.memory_limit // MB,
        "disk": needs.disk // MB,
        "ttl": needs.ttl,
        "cpucores": needs.cores,
    }
    own = {key: Literal(0, n) for key, n in numbers.items() if key in job and n is not None}
    requirements, rank = read_where(job, own)
    return structs.replace(needs, requirements=requirements, rank=rank)


def _read_cores(job: Attributes) -> Needs:
    if not (setting := job.get("CPUCores")):
        return Needs()
    texts = [text.strip().lower() for text in job.texts("CPUCores")]
    with setting.placing():
        match texts:
            case ["all"]:
                return Needs(whole_node=True)
            case [least]:
                return Needs(values.cores(least))
            case [least, "all"]:
                return Needs(values.cores(least), whole_node=True)
            case [least, most] if values.cores(least) <= values.cores(most):
                return Needs(values.cores(least), values.cores(most))
    raise setting.error("cannot be read", 'write a number, a range such as {4, 16}, or "all"')
