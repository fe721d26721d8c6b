"""Translates a job file of any dialect to our JDL or to JSDL.

What is lost is found by reading the new text back and comparing, so the list cannot go stale.
"""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from pilotage_common.errors import InvalidError
from pilotage_common.parts import Part
from pilotage_jdl.assembly import assemble
from pilotage_jdl.detection import read_workflow
from pilotage_jdl.source import Source, load_text, shortened
from pilotage_jdl.workflow import Node, Options, Workflow
from pilotage_jdl.writers import jsdl, pilotage

TARGETS = ("jdl", "jsdl")


class Conversion(Struct, frozen=True):
    dialect: str  # of the original
    text: str  # its relative paths are the original's, so it belongs in the same folder
    lost: tuple[str, ...]  # what the target cannot express
    warnings: tuple[str, ...]  # from reading the original; what has no effect is left out too


def convert_job_file(
    path: Path,
    target: str,
    arguments: Sequence[str] = (),
    *,
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
) -> Conversion:
    if target not in TARGETS:
        raise InvalidError(f"cannot convert to {target!r}: choose {' or '.join(TARGETS)}")
    source = Source(load_text(path), str(path))
    options = Options(path.parent, tuple(arguments), entities or {})
    dialect, workflow = read_workflow(source, options, dialect)
    warnings = assemble(workflow, dialect, source, None).warnings
    writer, language = (pilotage, "pilotage") if target == "jdl" else (jsdl, "jsdl")
    workflow = writer.restated(workflow)
    text = writer.write(workflow)
    _, again = read_workflow(Source(text, f"{path} as {target}"), Options(path.parent), language)
    return Conversion(dialect, text, tuple(dict.fromkeys(_losses(workflow, again))), warnings)


def _losses(before: Workflow, after: Workflow) -> Iterator[str]:
    if before.group != after.group:
        yield f"the group, {before.group}"
    if before.dry_run:
        yield "that it is only a simulation: use `pilotage submit --dry-run`"
    yield from (f"the job that {address} describes" for address in before.unread)
    for node in before.nodes[len(after.nodes) :]:
        yield f"the node {node.name}" + (", and what it follows" if node.after else "")
    for old, new in zip(before.nodes, after.nodes, strict=False):
        yield from _node_losses(old, new)


def _node_losses(old: Node, new: Node) -> Iterator[str]:
    if set(old.after) != set(new.after):
        yield f"what the node {old.name} follows"
    if old.split and not (
        new.split and _fields(old.split, "fields") == _fields(new.split, "fields")
    ):
        yield "the split of the input files"
    counts = [sum(part.count for part in node.parts) for node in (old, new)]
    if counts[0] != counts[1]:
        yield f"{counts[0] - counts[1]:,} of the {counts[0]:,} jobs, which differ too much"
    for old_part, new_part in zip(old.parts, new.parts, strict=False):
        yield from _part_losses(old_part, new_part)


def _part_losses(old: Part, new: Part) -> Iterator[str]:
    lost: dict[str, object] = {}
    for index in {0, min(old.count, new.count) - 1}:
        jobs = old.job(index, submission=1), new.job(index, submission=1)
        wanted, got = (_fields(job, "needs") | _fields(job.needs) for job in jobs)
        lost = {name: value for name, value in wanted.items() if got[name] != value} | lost
    for name, value in lost.items():
        yield f"{name.replace('_', ' ')}: {shortened(_shown(value))}"


def _fields(struct: Struct, without: str = "") -> dict[str, object]:
    return {name: value for name, value in structs.asdict(struct).items() if name != without}


def _shown(value: object) -> str:
    if isinstance(value, Struct):
        return _shown(structs.astuple(value)[0])  # the first field is the one that names it
    if isinstance(value, tuple | dict):
        return ", ".join(map(_shown, value))
    return str(value)
