"""A job with placeholders to the parts of an array."""

from collections.abc import Callable, Collection
from typing import TypeVar

from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_PARTS, Identity, Part, Variable
from pilotage_common.spec import Command, JobSpec
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.tree import Literal, Tree, walk, with_strings

Fill = Callable[[str], str]
_Job = TypeVar("_Job", bound=Attributes)
_NO_JOB = JobSpec(Command(""))

# Their text reaches the spec as it is, so a placeholder in it can wait until the job starts.
_PLAIN_TEXT = frozenset(
    """jobname executable arguments environment expandedenvironment executionenvironment stdinput
    stdoutput stderror inputsandbox outputsandbox prologue prologuearguments epilogue
    epiloguearguments validation validationarguments container inlinefiles variables datainputs
    datalist dataoutputs inputsfrom outputpath outputsandboxbasedesturi""".split()  # noqa: SIM905
)


def one_part_each(
    build: Callable[[int, Fill], JobSpec], count: int, variables: dict[str, Variable]
) -> tuple[Part, ...]:
    """For jobs that differ in more than text, such as in their needs."""
    if count > MAX_PARTS:
        raise InvalidError(
            f"at most {MAX_PARTS:,} jobs may differ in their needs or their data, not {count:,}: "
            "keep the placeholder to the command and the file names"
        )
    later: dict[str, Variable] = {k: v for k, v in variables.items() if isinstance(v, Identity)}
    now = {name: each for name, each in variables.items() if name not in later}
    return tuple(Part(build(n, filler(now, n)), variables=later) for n in range(count))


def filler(variables: dict[str, Variable], index: int) -> Fill:
    return Part(_NO_JOB, variables=variables).filler(index)


def array(
    job: Attributes,
    read_spec: Callable[[Attributes], JobSpec],
    count: int,
    variables: dict[str, Variable],
    not_plain: Collection[str] = (),
) -> tuple[Part, ...]:
    texts = (
        node.value
        for key, setting in job.settings.items()
        if key not in _PLAIN_TEXT or key in not_plain
        for node in walk(setting.value)
        if isinstance(node, Literal) and isinstance(node.value, str)
    )
    changing = [name for name, each in variables.items() if not isinstance(each, Identity)]
    if not any(name in text for text in texts for name in changing):
        return (Part(read_spec(job), count, variables),)
    with job.source.placing(job.at):
        return one_part_each(lambda _, fill: read_spec(filled(job, fill)), count, variables)


def filled(job: _Job, fill: Fill) -> _Job:
    def change(tree: Tree) -> Tree:
        return with_strings(tree, lambda literal, text: Literal(literal.at, fill(text)))

    return job.changed(change)
