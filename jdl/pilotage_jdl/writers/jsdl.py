"""Writes JSDL 1.0 with the POSIX extension, in the order that the schemas demand.

A document holds one job or one sweep, so only the first part of a workflow is written.
"""

import re
import shlex
from collections.abc import Iterator
from urllib.parse import quote
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from msgspec import structs

from pilotage_common.parts import (
    Counter,
    Identity,
    Part,
    Values,
    Variable,
    placeholder_pattern,
    used_variables,
)
from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_common.spec import Command, JobSpec
from pilotage_jdl import values
from pilotage_jdl.arrays import filler
from pilotage_jdl.dialects.jsdl import JOB_ID
from pilotage_jdl.workflow import Workflow

_NAMESPACES = {
    "jsdl": "http://schemas.ggf.org/jsdl/2005/11/jsdl",
    "posix": "http://schemas.ggf.org/jsdl/2005/11/jsdl-posix",
    "sweep": "http://schemas.ogf.org/jsdl/2009/03/sweep",
    "function": "http://schemas.ogf.org/jsdl/2009/03/sweep/functions",
}


def restated(workflow: Workflow) -> Workflow:
    """Says the same in JSDL's terms: words instead of shell text, and one file to a staging."""
    first, *others = workflow.nodes
    parts = tuple(structs.replace(part, spec=_restated(part)) for part in first.parts)
    return structs.replace(workflow, nodes=(structs.replace(first, parts=parts), *others))


def _restated(part: Part) -> JobSpec:
    spec = part.spec
    data = [structs.replace(each, name=each.local_name) for each in spec.data]
    stored = [
        structs.replace(each, files=(name,))
        for each in spec.stored
        for name in (each.files if not each.archive else ())
    ]
    archives = [each for each in spec.stored if each.archive]
    command = _as_words(part)
    return structs.replace(spec, command=command, data=tuple(data), stored=(*stored, *archives))


def _as_words(part: Part) -> Command:
    command = part.spec.command
    if not isinstance(command.arguments, str) and not command.expand:
        return command
    text = (
        command.arguments if isinstance(command.arguments, str) else shlex.join(command.arguments)
    )
    listed = [each.values for each in part.variables.values() if isinstance(each, Values)]
    plain = r"[\w@%+=:,./-]"
    plain_values = all(re.fullmatch(f"{plain}+", value) for each in listed for value in each)
    if plain_values and not command.expand and re.fullmatch(rf"(?:{plain}| |'[^']*')*+", text):
        return Command(command.executable, tuple(shlex.split(text)))
    program = f'"{command.executable}"' if command.expand else shlex.quote(command.executable)
    prefix = "" if "/" in command.executable else 'PATH="$PWD:$PATH" '  # its folder comes first
    return Command("/bin/sh", ("-c", f"{prefix}{program} {text}".strip()))


def write(workflow: Workflow) -> str:
    part = workflow.nodes[0].parts[0]
    root = Element("jsdl:JobDefinition", {f"xmlns:{k}": v for k, v in _NAMESPACES.items()})
    job = SubElement(root, "jsdl:JobDescription")
    labels = SubElement(job, "jsdl:JobIdentification")
    _add(labels, "jsdl:JobName", part.spec.name)
    _add(labels, "jsdl:JobProject", workflow.group)
    _add_program(
        SubElement(SubElement(job, "jsdl:Application"), "posix:POSIXApplication"), part.spec
    )
    _add_resources(SubElement(job, "jsdl:Resources"), part.spec.needs)
    _add_staging(job, part.spec)
    _add_sweep(root, part)
    indent(root)
    text = re.sub("[\x00-\x08\x0b\x0c\x0e-\x1f]", "", tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{text}\n'


def _add(parent: Element, path: str, value: object) -> None:
    if value:
        for tag in path.split("/"):
            parent = SubElement(parent, tag)
        parent.text = str(value)


def _add_program(program: Element, spec: JobSpec) -> None:
    _add(program, "posix:Executable", spec.command.executable)
    for word in spec.command.arguments:
        SubElement(program, "posix:Argument").text = word
    _add(program, "posix:Input", spec.stdin)
    _add(program, "posix:Output", spec.stdout)
    _add(program, "posix:Error", spec.stderr)
    for name, text in spec.environment.items():
        if name not in spec.expanded:
            SubElement(program, "posix:Environment", name=name).text = text
    _add(program, "posix:WallTimeLimit", spec.needs.ttl and max(1, round(spec.needs.ttl)))
    _add(program, "posix:MemoryLimit", spec.needs.memory_limit)


def _add_resources(resources: Element, needs: Needs) -> None:
    _add(resources, "jsdl:ExclusiveExecution", needs.whole_node and "true")
    _add(resources, "jsdl:TotalCPUTime/jsdl:LowerBoundedRange", needs.min_time * needs.cores)
    count = SubElement(resources, "jsdl:TotalCPUCount")
    if needs.max_cores:
        span = SubElement(count, "jsdl:Range")
        _add(span, "jsdl:LowerBound", needs.cores)
        _add(span, "jsdl:UpperBound", needs.max_cores)
    else:
        _add(count, "jsdl:Exact", needs.cores)
    _add(resources, "jsdl:TotalPhysicalMemory/jsdl:LowerBoundedRange", needs.memory)
    disk = needs.disk != DEFAULT_DISK and needs.disk
    _add(resources, "jsdl:TotalDiskSpace/jsdl:LowerBoundedRange", disk)


def _add_staging(job: Element, spec: JobSpec) -> None:
    def stage(name: str, direction: str, uri: str) -> None:
        staging = SubElement(job, "jsdl:DataStaging")
        _add(staging, "jsdl:FileName", name)
        _add(staging, "jsdl:CreationFlag", "overwrite")
        _add(SubElement(staging, direction), "jsdl:URI", uri)

    for path in spec.sandbox:
        if (name := values.base_name(path)) not in ("", ".", ".."):
            stage(name, "jsdl:Source", re.sub("[ :]", lambda match: quote(match[0]), path))
    for each in spec.data:
        if not each.in_place:
            stage(each.local_name, "jsdl:Source", each.source)
    for name in spec.outputs:
        stage(name, "jsdl:Target", "")
    for output in spec.stored:
        if not output.archive and not output.after_failure:
            stage(output.files[0], "jsdl:Target", output.to)


def _with_paths(element: Element, path: str) -> Iterator[tuple[Element, str]]:
    """Yields every element below `element`, with its XPath."""
    seen: dict[str, int] = {}
    for child in element:
        seen[child.tag] = seen.get(child.tag, 0) + 1
        yield child, (child_path := f"{path}/{child.tag}[{seen[child.tag]}]")
        yield from _with_paths(child, child_path)


def _add_sweep(root: Element, part: Part) -> None:
    variables = used_variables(part.spec, part.variables)
    swept = {name: each for name, each in variables.items() if not isinstance(each, Identity)}
    matches: dict[str, list[str]] = {name: [] for name in swept}
    for element, path in _with_paths(root, "/jsdl:JobDefinition"):
        for name in (name for name, each in variables.items() if each == Identity("job")):
            element.text = element.text and element.text.replace(name, JOB_ID)
        for text, where in ((element.text, path), (element.get("name"), f"{path}/@name")):
            for found in placeholder_pattern(tuple(swept)).finditer((text or "").strip()):
                matches[found[0]].append(
                    f"substring({where}, {found.start() + 1}, {len(found[0])})"
                )
    if part.count > 1 and not any(matches.values()):  # equal jobs still need something to sweep
        root[0][0].insert(bool(part.spec.name), Element("jsdl:JobAnnotation"))
        swept[""], matches[""] = Counter(), ["//jsdl:JobAnnotation"]
    sweep = Element("sweep:Sweep")
    for name, paths in matches.items():
        if paths:
            _add_assignment(SubElement(sweep, "sweep:Assignment"), paths, swept[name], part.count)
    if len(sweep):
        root.append(sweep)


def _add_assignment(assignment: Element, paths: list[str], variable: Variable, count: int) -> None:
    for path in paths:
        node = SubElement(assignment, "sweep:DocumentNode")
        for prefix in ("jsdl", "posix"):
            SubElement(node, "sweep:NamespaceBinding", ns=_NAMESPACES[prefix], prefix=prefix)
        _add(node, "sweep:Match", path)
    if isinstance(variable, Counter) and variable.step and not variable.width:
        end = variable.start + variable.step * (count - 1)
        bounds = {"start": str(variable.start), "end": str(end), "step": str(variable.step)}
        SubElement(assignment, "function:LoopInteger", bounds)
    else:
        listed = SubElement(assignment, "function:Values")
        for index in range(count):
            SubElement(listed, "function:Value").text = filler({"x": variable}, index)("x")
