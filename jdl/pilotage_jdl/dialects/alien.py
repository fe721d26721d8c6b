"""The JDL of AliEn and JAliEn."""

import re

from msgspec import structs

from pilotage_common.data import DataInput, DataList, ListFormat, NodeOutputs
from pilotage_common.parts import Part, When
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_common.units import GB, HOUR
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.parser import parse_file
from pilotage_jdl.classad.tokens import Syntax
from pilotage_jdl.classad.tree import Tree, other_attribute, walk
from pilotage_jdl.dialects import alien_splits
from pilotage_jdl.dialects.alien_outputs import output_folder, read_outputs
from pilotage_jdl.dialects.alien_splits import JOB_ID, MASTER_ID
from pilotage_jdl.source import Source
from pilotage_jdl.workflow import Node, Options, Workflow

DEFAULT_TTL = 6 * HOUR
MEMORY_LIMIT_PER_CORE = 8 * GB

_NO_EFFECT = {
    "a job belongs to whoever submits it": "User",
    "no mail is sent": "Email",
    "use `pilotage resubmit --failed`": "MasterResubmitThreshold MaxInitFailed",
    "it is AliEn's own bookkeeping": "GUIDFile JDLPath JDLArguments JDLProcessor OrigRequirements",
    "InputFile names the same files": "InputDownload",
}
_MACHINE = {
    "type": '"machine"',
    "ce": "other.site",
    "gridpartitions": "other.tags",
    "localdiskspace": "other.disk",
    "cpucores": "other.cores",
}


def read(source: Source, options: Options) -> Workflow:
    job = _parsed(source, options.arguments)
    main = _read_node(job, options)
    merges, unread = _read_merges(job, main, options)
    job.finish()
    if merges:
        main = structs.replace(main, name="split")
    return Workflow((main, *merges), _label(job), unread=unread)


def _parsed(source: Source, arguments: tuple[str, ...]) -> Attributes:
    """Replaces $1, $2 and so on in the text, as AliEn does, and parses the result."""

    def argument(match: re.Match[str]) -> str:
        if not match[1]:
            return match[0]
        if (number := int(match[1])) > len(arguments):
            cause = f"${number} needs {number} arguments, but {len(arguments)} were given"
            raise source.error(match.start(), cause, "put them after the file's name")
        if re.search('["\n\r]', arguments[number - 1]):
            cause = f"argument {number} holds a quote or a line break"
            raise source.error(match.start(), cause, "AliEn's strings cannot")
        return arguments[number - 1]

    text = re.sub(r"(?m)^[ \t]*+#.*|\$([1-9][0-9]?)", argument, source.text)
    filled = Source(text, source.name, source.warnings)
    return Attributes(filled, parse_file(filled, Syntax.ALIEN))


def _label(job: Attributes) -> str:
    return "; ".join(tag.removeprefix("comment:").strip() for tag in job.texts("JobTag"))[:1000]


def _read_node(job: Attributes, options: Options) -> Node:
    job.choice("Type", {"job": True})
    spec = _read_spec(job, options)
    words = tuple(word for text in job.texts("Arguments") for word in text.split())
    # Each item of SplitArguments gives its own set of jobs.
    additions = job.texts("SplitArguments") if job.text("Split").strip() else ()
    commands = [
        structs.replace(spec.command, arguments=words + tuple(text.split()))
        for text in additions or [""]
    ]
    return alien_splits.node(job, [structs.replace(spec, command=each) for each in commands])


def _read_spec(job: Attributes, options: Options) -> JobSpec:
    job.require("Executable", '"analysis.sh";')
    command, program = _program(job, "Executable", options)
    if not command:
        raise job.error("Executable", "is empty", "name the program to run")
    validation, validator = _program(job, "ValidationCommand", options)
    files = job.each(_input_file, "InputFile") + job.each(_input_file, "InputBox")
    needs = _read_needs(job)
    environment = _read_environment(job, needs)
    for reason, names in _NO_EFFECT.items():
        job.no_effect(reason, *(name for name in names.split() if name.lower() not in job.asked))
    return JobSpec(
        command,
        name=_label(job),
        needs=needs,
        environment=environment,
        expanded=("ALIEN_USER", "ALIEN_SITE"),
        validation=validation,
        data=tuple({each.source: each for each in (*files, *validator, *program)}.values()),
        data_list=_read_list(job),
        stored=read_outputs(job),
        near_timeout=job.parsed(values.duration, "RemoteTimeout"),
    )


def _program(
    job: Attributes, name: str, options: Options
) -> tuple[Command | None, list[DataInput]]:
    """A path is in the catalogue. A bare name is sought in its bin folders, then on the worker."""
    if not (path := job.text(name).strip()):
        return None, []
    if values.is_system_path(path) or path.startswith("./"):
        return Command(path), []
    if "/" in path:
        addresses = [job.parsed(values.address, name) or ""]
    else:
        places = [f"lfn:bin/{path}", f"lfn:/alice/bin/{path}", f"lfn:/bin/{path}"]
        found = options.catalogue.lookup(places) if options.catalogue else {}
        addresses = [each for each in places if each in found][:1]
    return Command(values.base_name(path)), [DataInput(each, executable=True) for each in addresses]


def _input_file(text: str) -> DataInput:
    address, in_place = alien_splits.input_address(text)
    return DataInput(address, in_place=in_place)


def _read_list(job: Attributes) -> DataList | None:
    if not (name := job.parsed(values.relative_path, "InputDataList")):
        return None
    formats = {"xml-single": ListFormat.XML, "txt-list": ListFormat.TEXT, "json": ListFormat.JSON}
    if job.text("InputDataListFormat").lower().startswith(("merge:", "xml-group")):
        job.no_effect("the list is written as xml-single", "InputDataListFormat")
        return DataList(name, ListFormat.XML)
    by_suffix = {"xml": ListFormat.XML, "json": ListFormat.JSON}.get(name.rpartition(".")[2])
    return DataList(
        name, job.choice("InputDataListFormat", formats) or by_suffix or ListFormat.TEXT
    )


def _read_environment(job: Attributes, needs: Needs) -> dict[str, str]:
    environment = {
        "ALIEN_PROC_ID": JOB_ID,
        "ALIEN_MASTERJOB_ID": MASTER_ID if "Split" in job else JOB_ID,
        "ALIEN_USER": "${PILOTAGE_OWNER}",
        "ALIEN_SITE": "${PILOTAGE_SITE}",
        "ALIEN_JDL_CPUCORES": str(needs.cores),
    }
    for name in job.words("JDLVariables"):
        if name in job:
            environment[f"ALIEN_JDL_{name.upper()}"] = "##".join(job.texts(name))
        elif name.lower() != "cpucores":
            job.settings["jdlvariables"].warn(f"names {name}, which is not set")
    return environment


def _read_needs(job: Attributes) -> Needs:
    cores = job.parsed(values.cores, "CPUCores") or 1
    ttl = job.parsed(values.duration, "TTL")
    if ttl and not job.text("TTL").strip().isdigit():
        job.settings["ttl"].warn(
            f"is read as {ttl:.0f} seconds; AliEn itself would use its default"
        )
    price = job.parsed(values.real, "Price") or 1
    disk = job.parsed(values.size, "WorkDirectorySize")
    return Needs(
        cores,
        memory_limit=job.parsed(values.size, "MemorySize") or MEMORY_LIMIT_PER_CORE * cores,
        disk=10 * GB * cores if disk is None else disk,
        ttl=ttl or DEFAULT_TTL,
        packages=job.words("Packages"),
        priority=round(min(max(price, 1), 10**9)) - 1,  # the least price is our usual priority
        requirements=_read_requirements(job),
    )


def _read_requirements(job: Attributes) -> str:
    if not (setting := job.get("Requirements")):
        return ""
    from pilotage_jdl.matching import expression_text, renamed

    def translate(clause: Tree) -> Tree | None:
        names = set(map(other_attribute, walk(clause)))
        if names & {"price", "closese", "cvmfs_revision"}:
            return None
        if "ttl" in names and "TTL" in job:  # the server's copy of the job's own TTL
            return None
        return renamed(clause, _MACHINE)

    return expression_text(setting, job.scope(setting.value), translate)


def _read_merges(
    job: Attributes, main: Node, options: Options
) -> tuple[list[Node], tuple[str, ...]]:
    """Each item of Merge, "file:merge.jdl:result", is a job that follows the split."""
    nodes, unread = [], []
    target = job.get("MergeOutputDir") if "Merge" in job else None
    for number, text in enumerate(job.each(str, "Merge")):
        if not (match := re.fullmatch(r"([^:]+):(.+):([^:]+)", text)):
            raise job.error("Merge", f"cannot be {text!r}", 'write "file:merge.jdl:result"')
        with job.settings["merge"].placing():
            file, address = values.relative_path(match[1]), values.address(match[2])
        if not options.catalogue:
            unread.append(address)
            continue
        source = Source(options.catalogue.read_text(address), address, job.source.warnings)
        folder = output_folder(job).partition("#")[0].removeprefix("lfn:").rstrip("/")
        merge = _parsed(source, (MASTER_ID, file, match[3], "-", folder))
        if target:
            merge.settings["outputdir"] = target
        node = _read_node(merge, options)
        merge.finish()
        parts = tuple(_fed(part, file) for part in node.parts)
        after = (("split", When.SUCCESS),)
        nodes.append(
            Node(parts, f"merge{number or ''}", node.split, after, job.settings["merge"].at)
        )
    return nodes, tuple(unread)


def _fed(part: Part, file: str) -> Part:
    spec = structs.replace(part.spec, node_outputs=(NodeOutputs("split", (file,)),))
    return structs.replace(part, spec=spec)
