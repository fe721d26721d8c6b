"""HTCondor's submit files: lines of commands and macros, and the queue statements between them."""

import re
from collections.abc import Iterable, Iterator

from pilotage_common.parts import MAX_PARTS, Counter, Identity, Part, Values, Variable
from pilotage_jdl.arrays import Fill, filler, one_part_each
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.classad.tree import Entry, Literal, Record
from pilotage_jdl.dialects.htcondor_job import Commands, note_the_rest, read_spec
from pilotage_jdl.dialects.htcondor_macros import Macro, Macros
from pilotage_jdl.dialects.htcondor_queue import Queue, read_queue
from pilotage_jdl.source import Source, shortened
from pilotage_jdl.workflow import Node, Options, Workflow

_CLUSTER = "_CONDOR_CLUSTER_"
# In these a plain word reaches the spec as it is, so its placeholder can wait for the job's start.
_PLAIN_TEXT = """arguments args environment input output error log jobbatchname batchname
    transferinputfiles transferoutputfiles transferoutputremaps""".split()  # noqa: SIM905


def read(source: Source, options: Options) -> Workflow:
    macros = Macros(source, _read_arguments(source, options.arguments))
    parts: list[Part] = []
    fresh: dict[str, int] = {}  # where each command was set since the last queue statement
    job, queued = None, 0
    lines = _lines(source)
    for at, line in lines:
        if statement := re.fullmatch(r"(?i)queue(?:\s++(?!=)(.*))?", line):
            queue = read_queue(macros, at, statement[1] or "", lines, options.folder)
            job = _add_parts(parts, macros, queue, queued) if queue.count else job
            if len(parts) > MAX_PARTS:
                raise source.error(at, f"over {MAX_PARTS:,} jobs differ in more than their text")
            queued += queue.count
            fresh.clear()
        elif command := re.fullmatch(r"([+]?[\w.]++)\s*+=\s*+(.*)", line):
            name = re.sub(r"(?i)^my\.", "+", command[1])
            if Commands.key(name) in fresh and f"$({name.lower()})" not in command[2].lower():
                place = source.place(fresh[Commands.key(name)])
                source.warn(at, f"{name} is also set at {place}: the last one counts")
            fresh[Commands.key(name)] = at
            macros.define(Macro(at, name, command[2]))
        elif word := re.match(r"(?i)(if|elif|else|endif|include)\b", line):
            raise source.error(at, f"{word[1]} is not supported", "write the lines out")
        else:
            raise source.error(at, f"{shortened(line)!r} is no command", "write name = value")
    if not job:
        raise source.error(len(source.text), "no job is queued", "end the file with: queue")
    for key, at in fresh.items():
        source.warn(at, f"{key} has no effect here: it follows the last queue statement")
    name = job.text("JobBatchName", "batch_name").strip('"').replace(_CLUSTER, "*")
    group = job.text("accounting_group", "+AccountingGroup").strip('"').removeprefix("group_")
    return Workflow((Node(tuple(parts)),), name, group.partition(".")[0] or None)


def _read_arguments(source: Source, arguments: tuple[str, ...]) -> list[Macro]:
    for argument in arguments:
        if not re.match(r"[+]?[\w.]+=", argument):
            raise source.error(0, f"the argument {argument!r} sets no macro", "write name=value")
    return [Macro(0, *argument.split("=", 1)) for argument in arguments]


def _lines(source: Source) -> Iterator[tuple[int, str]]:
    """Yields each line with its place, joined to the next where it ends in a backslash."""
    pieces: list[str] = []
    start = 0
    for match in re.finditer(r"(?m)^[ \t]*+(.*)", source.text + "\n"):
        if (text := match[1].rstrip()).startswith("#"):
            continue
        start = start if pieces else match.start(1)
        pieces.append(text.removesuffix("\\"))
        if not text.endswith("\\"):
            if line := "".join(pieces).strip():
                yield start, line
            pieces.clear()


def _add_parts(parts: list[Part], macros: Macros, queue: Queue, first: int) -> Commands:
    """Adds one queue statement's jobs, and returns the commands of the first."""
    columns = {"process": Counter(first), **queue.columns()}
    late = {name: f"_CONDOR_{number}_" for number, name in enumerate(columns)}
    variables: dict[str, Variable] = {late[name]: column for name, column in columns.items()}

    def commands(fill: Fill) -> Commands:
        given = {name: fill(placeholder) for name, placeholder in late.items()}
        given |= {"procid": given["process"], "cluster": _CLUSTER, "clusterid": _CLUSTER}
        texts = macros.expanded(given)
        entries = [Entry(each.at, each.name, Literal(each.at, each.text)) for each in texts]
        return Commands(macros.source, Record(queue.at, entries))

    example = commands(filler(variables, 0))
    read_spec(example)
    note_the_rest(example)
    can_wait = not macros.computes and _can_wait(commands(str), example.asked, variables)
    example.asked |= {Commands.key(name): name for name in macros.used}
    example.finish()
    variables[_CLUSTER] = Identity("submission")
    if can_wait:
        parts.append(Part(read_spec(commands(str)), queue.count, variables))
    else:
        with macros.source.placing(queue.at):
            parts += one_part_each(lambda _, f: read_spec(commands(f)), queue.count, variables)
    return example


def _can_wait(job: Commands, read: Iterable[str], variables: dict[str, Variable]) -> bool:
    texts = {key: printed(job.settings[key].value) for key in read if key in job.settings}
    for placeholder, variable in variables.items():
        if not (holders := {key for key, text in texts.items() if placeholder in text}):
            continue
        word = r"""[^\s"'\\]+""" if holders <= {"arguments", "args"} else r"\w[\w.+-]*"
        given = variable.values if isinstance(variable, Values) else ()
        if not holders.issubset(_PLAIN_TEXT) or not all(re.fullmatch(word, g) for g in given):
            return False
    return True
