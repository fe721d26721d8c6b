"""gLite's collections and DAGs."""

import re

from msgspec import structs

from pilotage_common.data import NodeOutputs
from pilotage_common.parts import MAX_PARTS, When
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes, Setting
from pilotage_jdl.classad.parser import parse_file
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.classad.tree import List, Literal, Name, Record, Select, Tree, with_children
from pilotage_jdl.dialects.glite_job import note_no_effect, read_parts
from pilotage_jdl.source import Source, load_text, suggestion
from pilotage_jdl.workflow import Node, Options

# What a node takes from the outer record if it says nothing itself, by the outer names.
_INHERITED = {
    "RetryCount": ("DefaultNodeRetryCount", "RetryCount"),
    "ShallowRetryCount": ("DefaultNodeShallowRetryCount", "ShallowRetryCount"),
    "InputSandbox": ("InputSandbox",),
    "InputSandboxBaseURI": ("InputSandboxBaseURI",),
    "OutputSandboxBaseDestURI": ("OutputSandboxBaseDestURI",),
    "Requirements": ("Requirements",),
    "Rank": ("Rank",),
}
_EARLIER_OUTPUT = r"(?i)root\.nodes\.(\w+)(?:\.description)?\.OutputSandbox(?:\[(\d{1,9})\])?"


def read_nodes(top: Attributes, options: Options) -> tuple[Node, ...]:
    note_no_effect(top)
    holders, inner_dependencies = _holders(top)
    jobs = {key: _job_of(holder, top, options) for key, (_, holder) in holders.items()}
    names = {key: name for key, (name, _) in holders.items()}
    parents: dict[str, dict[str, None]] = {key: {} for key in holders}
    for setting in filter(None, [top.get("Dependencies"), inner_dependencies]):
        _add_dependencies(setting, names, parents)
    nodes = []
    for key, (name, holder) in holders.items():
        inputs = _take_earlier_outputs(jobs[key], jobs, names)
        parts = read_parts(jobs[key].changed(lambda tree: _without_root(tree, top)))
        if inputs:
            specs = [structs.replace(part.spec, node_outputs=inputs) for part in parts]
            parts = tuple(structs.replace(p, spec=s) for p, s in zip(parts, specs, strict=True))
        earlier = parents[key] | dict.fromkeys(each.node for each in inputs)
        nodes.append(
            Node(parts, name, after=tuple((e, When.SUCCESS) for e in earlier), at=holder.at)
        )
        jobs[key].finish()
        holder.finish()
    return tuple(nodes)


def _holders(top: Attributes) -> tuple[dict[str, tuple[str, Attributes]], Setting | None]:
    """Returns each node's name and record by its lower-case name, and inner Dependencies."""
    setting = top.require("Nodes", '{ [ Executable = "/bin/date"; ] };')
    dependencies = None
    if isinstance(setting.value, Record):
        inner = Attributes(top.source, setting.value)
        dependencies = inner.settings.pop("dependencies", None)
        named = [(s.name, top.record_of(s, s.value)) for s in inner.settings.values()]
    else:
        records = top.records("Nodes")
        named = [(each.text("NodeName") or f"Node_{n}", each) for n, each in enumerate(records)]
    if not 1 <= len(named) <= MAX_PARTS:
        raise setting.error(f"holds {len(named):,} nodes", f"give it 1 to {MAX_PARTS:,}")
    holders: dict[str, tuple[str, Attributes]] = {}
    for name, holder in named:
        if holders.setdefault(name.lower(), (name, holder))[1] is not holder:
            raise top.source.error(holder.at, f"two nodes are called {name!r}", "rename one")
    return holders, dependencies


def _job_of(holder: Attributes, top: Attributes, options: Options) -> Attributes:
    holder.get("Node_Type")  # "edg-jdl" is its only value
    if setting := holder.get("Description"):
        job = holder.record_of(setting, setting.value)
    elif setting := holder.get("File"):
        path = options.folder / holder.text("File")
        with setting.placing():
            source = Source(load_text(path), str(path), top.source.warnings)
        job = Attributes(source, parse_file(source))
    else:
        job = holder
    job.choice("Type", {"job": True})
    job.get("NodeName")
    if job.text("VirtualOrganisation") not in ("", top.text("VirtualOrganisation")):
        job.no_effect("the outer record sets it for every node", "VirtualOrganisation")
    job.inherit("RetryCount", holder.get("NodeRetryCount", "Node_Retry_Count"))
    for name, outer_names in _INHERITED.items():
        job.inherit(name, top.get(*outer_names))
    return job


def _add_dependencies(
    setting: Setting, names: dict[str, str], parents: dict[str, dict[str, None]]
) -> None:
    def members(tree: Tree) -> list[str]:
        if isinstance(tree, List):
            return [key for each in tree.operands for key in members(each)]
        name = str(tree.value) if isinstance(tree, Literal) else printed(tree)
        if name.lower() not in names:
            hint = suggestion(name, names.values(), "check the names in Nodes")
            raise setting.error(f"names {name}, which is no node", hint, tree.at)
        return [name.lower()]

    pairs = setting.value.operands if isinstance(setting.value, List) else [setting.value]
    if len(pairs) == 2 and any(isinstance(each, Name) for each in pairs):
        pairs = [setting.value]  # one pair, without the outer braces
    for pair in pairs:
        if not isinstance(pair, List) or len(pair.operands) != 2:
            raise setting.error("takes pairs", "write { {parent, child}, ... }", pair.at)
        earlier = dict.fromkeys(names[key] for key in members(pair.operands[0]))
        for child in members(pair.operands[1]):
            parents[child] |= earlier


def _take_earlier_outputs(
    job: Attributes, jobs: dict[str, Attributes], names: dict[str, str]
) -> tuple[NodeOutputs, ...]:
    """Takes references such as root.nodes.a.description.OutputSandbox[0] out of InputSandbox."""
    if not (setting := job.get("InputSandbox")):
        return ()
    kept, inputs = [], []
    for item in setting.value.operands if isinstance(setting.value, List) else [setting.value]:
        if not (match := re.fullmatch(_EARLIER_OUTPUT, printed(item))):
            kept.append(item)
            continue
        earlier = jobs.get(match[1].lower())
        files = earlier.each(values.relative_path, "OutputSandbox") if earlier else ()
        if not (files := files[int(match[2]) :][:1] if match[2] else files):
            raise setting.error(f"names {match[0]}", "that node has no such output", item.at)
        inputs.append(NodeOutputs(names[match[1].lower()], files, flat=True))
    job.settings["inputsandbox"] = structs.replace(setting, value=List(setting.value.at, kept))
    return tuple(inputs)


def _without_root(tree: Tree, top: Attributes) -> Tree:
    match tree:
        case Select(base=Name(name=base), name=name) if base.lower() == "root":
            if name.lower() != "nodes" and (setting := top.get(name)):
                return setting.value
    return with_children(tree, lambda child: _without_root(child, top))
