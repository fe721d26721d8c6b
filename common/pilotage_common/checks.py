"""Rules that a submission must keep, whoever built it."""

from collections.abc import Iterable, Sequence
from graphlib import CycleError, TopologicalSorter

from pilotage_common.addresses import check_address, check_reachable
from pilotage_common.data import DataInput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, MAX_PARTS, Part, Values
from pilotage_common.resources import Needs
from pilotage_common.spec import JobSpec
from pilotage_common.units import format_size

MAX_PATH_LENGTH = 4096


def check_relative_path(name: str) -> None:
    """Refuses a name that could lead out of the folder that it is joined to."""
    steps = name.split("/")
    if name.startswith("/") or ".." in steps or "\0" in name or set(steps) <= {"", "."}:
        raise InvalidError(f"{name!r} must be a path inside the job's folder, without '..'")
    if len(name) > MAX_PATH_LENGTH:
        raise InvalidError(f"{name[:40]!r}... is longer than {MAX_PATH_LENGTH} characters")


def check_parts(parts: Sequence[Part]) -> None:
    total = sum(part.count for part in parts)
    if not 1 <= total <= MAX_JOBS or len(parts) > MAX_PARTS:
        raise InvalidError(
            f"a submission holds 1 to {MAX_JOBS:,} jobs in at most {MAX_PARTS:,} nodes, "
            f"not {total:,} jobs in {len(parts):,}"
        )
    for part in parts:
        _check_part(part)
    _check_dependencies(parts)
    _check_node_outputs(parts)


def addresses(part: Part) -> Iterable[str]:
    """Those of its first job, and of every other job that may have another scheme."""
    spec = part.spec
    own = [*(each.source for each in spec.data), *(each.to for each in spec.stored)]
    differ = any(name in each.partition(":")[0] for each in own for name in part.variables)
    for index in range(part.count if differ else 1):
        yield from map(part.filler(index), own)
    yield from (each.source for extra in part.extras for each in extra.data)


def check_addresses_reachable(parts: Iterable[Part]) -> None:
    for part in parts:
        for address in addresses(part):
            check_reachable(address)


def check_spec(spec: JobSpec) -> None:
    """Checks one job's own spec, with its placeholders replaced."""
    if not spec.command.executable:
        raise InvalidError("the executable is empty")
    for name in (spec.stdout, spec.stderr, *spec.outputs):
        check_relative_path(name)
    for name in spec.environment:
        if not name or "=" in name:
            raise InvalidError(f"{name!r} cannot be the name of an environment variable")
    names: set[str] = set()
    for name in _input_names(spec):
        check_relative_path(name)
        if name in names:
            raise InvalidError(f"two inputs would both be called {name!r}: rename one")
        names.add(name)
    for name in _data_paths(spec):
        check_relative_path(name)
    for address in (*(each.source for each in spec.data), *(each.to for each in spec.stored)):
        check_address(address)
    if spec.data_list and spec.data_list.name.endswith("/"):
        raise InvalidError(f"the list file {spec.data_list.name!r} has the name of a folder")
    if clash := names & {spec.stdout, spec.stderr}:
        raise InvalidError(f"{clash.pop()!r} names both an input and an output stream")
    if any("\0" in text for text in _texts(spec)):
        raise InvalidError("a command or an environment variable holds a NUL character")


def _input_names(spec: JobSpec) -> Iterable[str]:
    yield from (file.name for file in spec.inputs)
    yield from (each.local_name for each in spec.data if not each.in_place and not each.listed)
    if spec.data_list:
        yield spec.data_list.name


def _listed_names(data: Iterable[DataInput]) -> Iterable[str]:
    return (each.local_name for each in data if each.listed and not each.in_place)


def _data_paths(spec: JobSpec) -> Iterable[str]:
    yield from _listed_names(spec.data)
    for earlier in spec.node_outputs:
        yield from (earlier.node, *earlier.files)
    for output in spec.stored:
        yield from (*output.files, *filter(None, [output.archive]))


def _texts(spec: JobSpec) -> Iterable[str]:
    yield from (*spec.environment, *spec.environment.values(), spec.stdin or "")
    for command in (spec.prologue, spec.command, spec.epilogue, spec.validation):
        if command:
            yield command.executable + "".join(command.arguments)


def _check_part(part: Part) -> None:
    lengths = {len(each.values) for each in part.variables.values() if isinstance(each, Values)}
    if (lengths | {len(part.extras) or part.count}) != {part.count} or "" in part.variables:
        raise InvalidError(f"each named variable needs one value for each of {part.count} jobs")
    check_needs(part.spec.needs)
    for index in range(part.count if _names_differ(part) else 1):
        check_spec(part.job(index))
    for extra in part.extras:
        for name in _listed_names(extra.data):
            check_relative_path(name)
        for each in extra.data:
            check_address(each.source)


def _names_differ(part: Part) -> bool:
    """Whether one job cannot speak for all. Counters give only digits, so they never matter."""
    spec = part.spec
    if any(extra.inputs or not all(each.listed for each in extra.data) for extra in part.extras):
        return True
    streams = (spec.stdout, spec.stderr, *spec.outputs)
    names = [spec.command.executable, *streams, *spec.environment, *_input_names(spec)]
    names += [*_data_paths(spec), *(each.source for each in spec.data)]
    names += (each.to for each in spec.stored)
    return any(
        any(placeholder in name for name in names) or "\0" in "".join(variable.values)
        for placeholder, variable in part.variables.items()
        if isinstance(variable, Values)
    )


def check_needs(needs: Needs) -> None:
    if needs.max_cores is not None and needs.max_cores < needs.cores:
        raise InvalidError(f"the range of cores runs backwards: {needs.cores} to {needs.max_cores}")
    if needs.memory and needs.memory_limit and needs.memory > needs.memory_limit:
        raise InvalidError(
            f"Memory ({format_size(needs.memory)}) is above "
            f"MemoryLimit ({format_size(needs.memory_limit)})"
        )


def _check_node_outputs(parts: Sequence[Part]) -> None:
    for part in parts:
        wanted = {each.node for each in part.spec.node_outputs}
        if wanted and (missing := wanted - {parts[each.part].name for each in part.after}):
            raise InvalidError(
                f"{part.name} takes the outputs of {min(missing)}, so must follow it"
            )


def _check_dependencies(parts: Sequence[Part]) -> None:
    parents = {n: [each.part for each in part.after] for n, part in enumerate(parts) if part.after}
    if any(not 0 <= parent < len(parts) for each in parents.values() for parent in each):
        raise InvalidError("a dependency names a node that is not in the submission")
    try:
        TopologicalSorter(parents).prepare()
    except CycleError as error:
        path = " -> ".join(parts[n].name or str(n) for n in error.args[1])
        raise InvalidError(f"the dependencies form a cycle: {path}") from None
