"""A workflow's nodes to a submission's parts."""

from graphlib import CycleError, TopologicalSorter

from msgspec import structs

from pilotage_common.checks import check_parts
from pilotage_common.data import Catalogue
from pilotage_common.parts import Dependency, Part, used_variables
from pilotage_jdl.description import Description
from pilotage_jdl.source import Source, suggestion
from pilotage_jdl.workflow import Node, Workflow

MAX_DEPENDENCIES = 1_000_000


def assemble(
    workflow: Workflow, dialect: str, source: Source, catalogue: Catalogue | None
) -> Description:
    _check_graph(workflow.nodes, source)
    expanded = [_expanded(node, source, catalogue) for node in workflow.nodes]
    waiting = [node for node, (_, done) in zip(workflow.nodes, expanded, strict=True) if not done]
    parts = _linked(workflow.nodes, [parts for parts, _ in expanded], source)
    with source.placing(0):
        check_parts(parts)
    known = not workflow.unread and all(n.split and n.split.makes_one_job for n in waiting)
    return Description(
        dialect=dialect,
        name=workflow.name or source.name.rpartition("/")[2],
        group=workflow.group,
        parts=parts,
        count=sum(part.count for part in parts) if known else None,
        warnings=tuple(source.warnings.values()),
        needs_catalogue=bool(waiting or workflow.unread),
        dry_run=workflow.dry_run,
    )


def _check_graph(nodes: tuple[Node, ...], source: Source) -> None:
    named: dict[str, Node] = {}
    for node in nodes:
        if named.setdefault(node.name, node) is not node:
            raise source.error(node.at, f"two nodes are called {node.name!r}", "rename one")
    parents = {node.name: [name for name, _ in node.after] for node in nodes}
    for node in nodes:
        for name in parents[node.name]:
            if name not in named:
                hint = suggestion(name, named, "check the names of the nodes")
                raise source.error(node.at, f"{node.name} follows {name!r}, which is no node", hint)
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        cause = "the dependencies form a cycle, " + " -> ".join(error.args[1])
        raise source.error(named[error.args[1][0]].at, cause, "remove one of them") from None


def _expanded(node: Node, source: Source, catalogue: Catalogue | None) -> tuple[list[Part], bool]:
    """Returns the node's parts, and whether they are final."""
    if not node.split:
        return list(node.parts), True
    from pilotage_jdl import splitting

    if catalogue is None and splitting.needs_catalogue(node.split):
        return [splitting.sample(part, node.split) for part in node.parts], False
    with source.placing(node.at):
        return splitting.split(node.parts, node.split, catalogue), True


def _linked(nodes: tuple[Node, ...], groups: list[list[Part]], source: Source) -> tuple[Part, ...]:
    positions, first = {}, 0
    for node, group in zip(nodes, groups, strict=True):
        positions[node.name] = range(first, first := first + len(group))
    parts, links = [], 0
    for node, group in zip(nodes, groups, strict=True):
        links += len(group) * sum(len(positions[name]) for name, _ in node.after)
        if links > MAX_DEPENDENCIES:
            cause = f"the nodes have over {MAX_DEPENDENCIES:,} dependencies"
            raise source.error(node.at, cause, "put a single node between two large ones")
        after = tuple(Dependency(n, when) for name, when in node.after for n in positions[name])
        for part in group:
            variables = part.variables and used_variables(part.spec, part.variables)
            parts.append(structs.replace(part, variables=variables, name=node.name, after=after))
    return tuple(parts)
