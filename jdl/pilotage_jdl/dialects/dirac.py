"""DIRAC's JDL."""

import re
from urllib.parse import unquote

from msgspec import structs

from pilotage_common.data import CATALOGUE_SCHEME, DataInput, StoredOutput
from pilotage_common.parts import MAX_JOBS, Counter, Identity, Part, Values, Variable
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import GB
from pilotage_jdl import values
from pilotage_jdl.arrays import Fill, array, one_part_each
from pilotage_jdl.attributes import Attributes, Setting
from pilotage_jdl.classad.parser import parse_file
from pilotage_jdl.classad.tokens import Syntax
from pilotage_jdl.classad.tree import List, Literal, Record, Tree, with_strings
from pilotage_jdl.dialects.basics import names_or_any, read_basics
from pilotage_jdl.source import Source
from pilotage_jdl.workflow import Node, Options, Workflow

MAX_COMPUTED = 1_000_000  # values of a sequence that is no plain counter

_Lists = dict[str, list[tuple[str, ...]]]  # parameters whose values are lists, by placeholder


def read(source: Source, options: Options) -> Workflow:
    job = Attributes(source, parse_file(source, Syntax.DIRAC))
    job.choice("Type", {"job": True})
    job.no_effect("as in DIRAC, use Site, CPUTime and Tags", "Requirements", "Rank")
    job.no_effect("a job belongs to whoever submits it", "Owner", "OwnerDN", "OwnerName")
    job.no_effect("it is a label of DIRAC's", "JobType", "JobGroup", "LogLevel", "DIRACSetup")
    if "OutputData" not in job:
        job.no_effect("there is no OutputData", "OutputSE", "OutputPath")
    node = Node(_read_parts(job), at=job.at)
    name = re.sub(r"%[snj]|%\(\w+\)s", "*", job.text("JobName"))
    group = job.text("OwnerGroup", "VirtualOrganization") or None
    job.finish()
    return Workflow((node,), name, group)


def _read_parts(job: Attributes) -> tuple[Part, ...]:
    count, variables, lists = _read_parameters(job)
    if not lists:
        return array(job, _read_spec, count, variables, not_plain=_maybe_remote(variables))

    def build(index: int, fill: Fill) -> JobSpec:
        def change(literal: Literal, text: str) -> Tree:
            if text in lists:
                return List(literal.at, [Literal(literal.at, each) for each in lists[text][index]])
            return Literal(literal.at, fill(text))

        return _read_spec(job.changed(lambda tree: with_strings(tree, change)))

    with job.source.placing(job.at):
        return one_part_each(build, count, variables)


def _maybe_remote(variables: dict[str, Variable]) -> tuple[str, ...]:
    listed = (each.values for each in variables.values() if isinstance(each, Values))
    return ("inputsandbox",) if any(":" in text for each in listed for text in each) else ()


def _read_parameters(job: Attributes) -> tuple[int, dict[str, Variable], _Lists]:
    variables: dict[str, Variable] = {"%j": Identity("job")}
    lists: _Lists = {}
    main = job.get("Parameters")
    if main and isinstance(main.value, Record):
        main.warn("has no effect here: it is neither a number nor a list")
        main = None
    sequences = [s for s in job.settings.values() if s.name.lower().startswith("parameters.")]
    listed = [s for s in filter(None, [main, *sequences]) if isinstance(s.value, List)]
    counts = {len(s.value.operands) for s in listed if isinstance(s.value, List)}
    if main and main not in listed:
        counts.add(job.integer("Parameters", least=1, most=MAX_JOBS) or 1)
    if not counts:
        return 1, variables, lists
    if len(counts) > 1 or 0 in counts:
        lengths = " and ".join(map(str, sorted(counts)))
        raise listed[-1].error(f"gives {lengths} jobs", "each list needs one value for each job")
    count = counts.pop()
    variables["%n"] = Counter(width=len(str(count - 1)))
    started = [s for s in job.settings.values() if s.name.lower().startswith("parameterstart.")]
    for suffix in ["", *("." + s.name.partition(".")[2] for s in started)]:
        variables[_placeholder(suffix)] = _read_sequence(job, suffix, count, listed)
    for setting in listed:
        placeholder = _placeholder(setting.name[len("Parameters") :])
        rows = _rows(job, setting)
        variables[placeholder] = Values(tuple(";".join(row) for row in rows))
        if any(len(row) != 1 for row in rows):
            lists[placeholder] = rows
    return count, variables, lists


def _placeholder(suffix: str) -> str:
    return f"%({suffix[1:]})s" if suffix else "%s"


def _rows(job: Attributes, setting: Setting) -> list[tuple[str, ...]]:
    job.get(setting.name)
    assert isinstance(setting.value, List)
    rows = [job.items(setting, each) for each in setting.value.operands]
    return [tuple(job.text_of(setting, item) for item in row) for row in rows]


def _read_sequence(job: Attributes, suffix: str, count: int, listed: list[Setting]) -> Variable:
    """Each value is the one before, times the factor, plus the step."""
    if any(each.name.lower() == f"parameters{suffix}".lower() for each in listed):
        return Counter()  # the list takes its place, and a start or a step has no effect
    numbers = []
    for name, default in (("ParameterStart", 1), ("ParameterStep", 0), ("ParameterFactor", 1)):
        number = job.parsed(_number, name + suffix)
        numbers.append(default if number is None else number)
    value, step, factor = numbers
    if factor == 1 and isinstance(value, int) and isinstance(step, int):
        return Counter(value, step)
    texts = []
    for _ in range(count):
        if count > MAX_COMPUTED or abs(value) > 1e100:
            cause = "the parameter sequence is too long, or grows too large"
            raise job.source.error(job.at, cause, "lower Parameters or ParameterFactor")
        texts.append(str(value))
        value = value * factor + step
    return Values(tuple(texts))


def _number(text: str) -> int | float:
    number = values.real(text)
    return values.integer(text, -(10**15), 10**15) if text.strip("+- ").isdigit() else number


def _read_spec(job: Attributes) -> JobSpec:
    spec = read_basics(job, job.each(str, "InputSandbox"))
    policy = job.text("InputDataPolicy").lower()
    wanted = [a for each in job.each(_addresses, "InputData") for a in each]
    data = [DataInput(each, in_place="protocol" in policy, listed=True) for each in wanted]
    pairs = job.each(values.assignment, "ExecutionEnvironment", "Environment")
    return structs.replace(
        spec,
        command=_as_shell_runs_it(spec.command),
        # DIRAC's names for the streams, which files list in OutputSandbox without setting them.
        stdout=spec.stdout if "StdOutput" in job else "std.out",
        stderr=spec.stderr if "StdError" in job else "std.err",
        needs=_read_needs(job),
        environment={name: unquote(text) for name, text in pairs},
        data=spec.data + tuple(data),
        retries=job.parsed(values.retries, "RetryCount") or 0,
        stored=job.each(lambda text: _stored(job, text), "OutputData"),
    )


def _addresses(text: str) -> list[str]:
    return [values.address(each) for each in text.split(";") if each.strip()]


def _as_shell_runs_it(command: Command) -> Command:
    executable, *rest = command.executable.split(maxsplit=1)
    if not rest or (command.arguments and not isinstance(command.arguments, str)):
        return command
    return Command(executable, f"{rest[0]} {command.arguments or ''}".strip(), command.expand)


def _stored(job: Attributes, text: str) -> StoredOutput:
    storage = job.words("OutputSE")
    if values.is_address(text):
        name = values.relative_path(values.base_name(text))
        return StoredOutput((name,), values.address(text), storage=storage)
    # DIRAC takes even an absolute OutputPath to be under the owner's folder.
    path = job.text("OutputPath").strip() or "%j"
    folder = values.address(path if values.is_address(path) else CATALOGUE_SCHEME + path.strip("/"))
    return StoredOutput((values.relative_path(text),), values.as_folder(folder), storage=storage)


def _read_needs(job: Attributes) -> Needs:
    tags = job.words("Tags") + job.words("Tag")
    cores = job.parsed(values.cores, "NumberOfProcessors", "MinNumberOfProcessors")
    most = job.parsed(values.cores, "MaxNumberOfProcessors")
    memory = job.parsed(values.size, "MinRAM")
    whole_node, labels = bool(job.flag("WholeNode")), []
    for tag in tags:  # DIRAC spells some resources as tags
        if match := re.fullmatch(r"(?i)([1-9]\d{0,3})Processors", tag):
            cores = cores or int(match[1])
        elif match := re.fullmatch(r"([1-9]\d{0,3})GB", tag):
            memory = memory or int(match[1]) * GB
        elif tag.lower() == "wholenode":
            whole_node = True
        elif tag.lower() != "multiprocessor":
            labels.append(tag)
    return Needs(
        cores=cores or 1,
        max_cores=most if most != (cores or 1) else None,
        whole_node=whole_node,
        memory=memory,
        memory_limit=job.parsed(values.size, "MaxRAM"),
        cpu_time=job.parsed(values.duration, "CPUTime", "MaxCPUTime"),
        sites=names_or_any(job, "Site", "Sites", "Destination"),
        banned_sites=job.words("BannedSites", "BannedSite"),
        platforms=names_or_any(job, "Platform"),
        tags=tuple(labels),
        priority=job.parsed(values.priority, "Priority") or 0,
    )
