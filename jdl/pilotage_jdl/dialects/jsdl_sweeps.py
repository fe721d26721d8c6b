"""JSDL's parameter sweeps, which point at the text to change with XPath.

Assignments in one Sweep advance together, a Sweep inside another multiplies the jobs, and Sweeps
side by side add theirs.
"""

import re
from copy import deepcopy
from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct

from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Counter, Values, Variable
from pilotage_jdl import values
from pilotage_jdl.source import Source, shortened
from pilotage_jdl.xml_tree import Element

MAX_LISTED = 1_000_000  # jobs whose values are written out: all but those of a plain LoopInteger

_PLAIN_TEXT = ("Argument", "Environment", "Executable", "Input", "Output", "Error", "JobName")
_STEP = re.compile(
    r"""(//?)(?:[\w.-]+:)?([\w.-]+|\*)(?:\[(?:(\d{1,9})|@(?:\w+:)?(\w+)\s*=\s*["']([^"']*)["'])\])?"""
)


class Series(Struct):
    """Jobs that share one description, in which placeholders stand for the swept text."""

    description: Element
    count: int
    variables: dict[str, Variable]
    changes_only_text: bool = True


class _Assignment(Struct):
    targets: list[Element]
    values: Counter | Values


class _Span(NamedTuple):
    element: Element
    attribute: str  # "": the element's text
    start: int
    end: int


_Run = tuple[int, list[_Assignment]]


def read_sweeps(source: Source, root: Element) -> list[Series]:
    runs = [run for sweep in root.all("Sweep") for run in _runs(source, sweep)] or [(1, [])]
    return [_series(source, root, *run) for run in runs]


def _runs(source: Source, sweep: Element) -> list[_Run]:
    counted = [_read_assignment(source, each) for each in sweep.all("Assignment")]
    counts = {count for count, _ in counted}
    if len(counts) != 1 or 0 in counts:
        cause = f"this sweep's assignments have {sorted(counts) or 'no'} values"
        raise source.error(sweep.at, cause, "each needs the same number, and at least one")
    count, outer = counts.pop(), [assignment for _, assignment in counted]
    runs: list[_Run] = []
    for inner_count, inner in (run for each in sweep.all("Sweep") for run in _runs(source, each)):
        if count * (inner_count + sum(each for each, _ in runs)) > MAX_LISTED:
            raise source.error(
                sweep.at, f"nested sweeps give over {MAX_LISTED:,} jobs", "split them"
            )
        slow = [_spread(each, count, each_times=inner_count, all_times=1) for each in outer]
        fast = [_spread(each, inner_count, each_times=1, all_times=count) for each in inner]
        runs.append((count * inner_count, slow + fast))
    return runs or [(count, outer)]


def _spread(assignment: _Assignment, count: int, each_times: int, all_times: int) -> _Assignment:
    given = assignment.values
    if isinstance(given, Counter):
        given = Values(tuple(str(given.start + given.step * n) for n in range(count)))
    texts = tuple(text for text in given.values for _ in range(each_times)) * all_times
    return _Assignment(assignment.targets, Values(texts))


def _read_assignment(source: Source, assignment: Element) -> tuple[int, _Assignment]:
    targets = [each for node in assignment.all("DocumentNode") for each in node.all("Match")]
    targets += assignment.all("Parameter")
    functions = [e for e in assignment.children if e.name not in ("DocumentNode", "Parameter")]
    for each in functions:
        if each.name not in ("Values", "LoopInteger", "LoopDouble"):
            hint = "a sweep takes DocumentNode with Values, LoopInteger or LoopDouble"
            raise source.error(each.at, f"{each.name} is not supported", hint)
    if not targets or len(functions) != 1:
        hint = "give it a DocumentNode with a Match, and one list or loop"
        raise source.error(assignment.at, "this assignment is incomplete", hint)
    if (function := functions[0]).name == "Values":
        texts = tuple(each.text.strip() for each in function.all("Value"))
        return len(texts), _Assignment(targets, Values(texts))
    with source.placing(function.at, function.name):
        count, variable = _loop(function)
    return count, _Assignment(targets, variable)


def _loop(loop: Element) -> tuple[int, Counter | Values]:
    def number(text: str) -> Decimal:
        if loop.name == "LoopInteger":
            return Decimal(values.integer(text, -(10**15), 10**15))
        return Decimal(repr(values.real(text)))

    given = {"start": "", "end": "", "step": "1"} | loop.attributes
    start, end, step = (number(given[name]) for name in ("start", "end", "step"))
    skipped = {number(each.text) for each in loop.all("Exception")}
    is_counter = loop.name == "LoopInteger" and not skipped
    if not step or not 0 <= (end - start) / step < (MAX_JOBS if is_counter else MAX_LISTED):
        raise InvalidError(
            f"{start} to {end} in steps of {step} never ends, or gives too many jobs"
        )
    count = int((end - start) / step) + 1  # the end is included
    if is_counter:
        return count, Counter(int(start), int(step))
    numbers = (start + step * n for n in range(count))
    texts = tuple(f"{each:f}" for each in numbers if each not in skipped)
    return len(texts), Values(texts)


def _series(source: Source, root: Element, count: int, assignments: list[_Assignment]) -> Series:
    description = deepcopy(root.all("JobDescription")[0])
    document = Element(0, "", {}, [Element(root.at, root.name, {}, [description])])
    series = Series(description, count, {})
    edits = []
    for number, assignment in enumerate(assignments):
        series.variables[placeholder := f"_SWEEP{number}_"] = assignment.values
        for target in assignment.targets:
            with source.placing(target.at, "Match"):
                edits.append((_locate(document, target.text.strip()), placeholder, target.at))
    done: dict[tuple[int, str], int] = {}
    # From the right, so that each offset still counts in the original text.
    for span, placeholder, at in sorted(edits, key=lambda edit: -edit[0].start):
        element, attribute, start, end = span
        if end > done.get((id(element), attribute), end):
            raise source.error(at, "two assignments change the same text", "keep one")
        done[id(element), attribute] = start
        text = _text(element, attribute)
        if attribute:
            element.attributes[attribute] = text[:start] + placeholder + text[end:]
        else:
            element.text = text[:start] + placeholder + text[end:]
        is_name = element.name in ("FileName", "URI") and start > 0
        series.changes_only_text &= element.name in _PLAIN_TEXT or is_name
    return series


def _text(element: Element, attribute: str) -> str:
    return element.attributes.get(attribute, "") if attribute else element.text.strip()


def _locate(document: Element, xpath: str) -> _Span:
    cut = re.fullmatch(r"(?:\w+:)?substring\(([^,]*),\s*(\d{1,9})\s*(?:,\s*(\d{1,9})\s*)?\)", xpath)
    path = (cut[1] if cut else xpath).strip().removesuffix("/text()")
    path, _, attribute = path.partition("/@")
    found = _select(document, path)
    if len(found) != 1 or found[0].children:
        raise InvalidError(
            f"{shortened(path)} matches {len(found)} elements: it must match one text"
        )
    text = _text(found[0], attribute)
    start = int(cut[2]) - 1 if cut else 0
    end = start + int(cut[3]) if cut and cut[3] else len(text)
    if not 0 <= start <= end <= len(text):
        raise InvalidError(f"characters {start + 1} to {end} lie outside {text!r}: count from 1")
    return _Span(found[0], attribute, start, end)


def _select(document: Element, path: str) -> list[Element]:
    current, at = [document], 0
    while at < len(path):
        if not (step := _STEP.match(path, at)):
            hint = "use names, /, //, [2] and [@name='x']"
            raise InvalidError(f"{shortened(path[at:])!r} is XPath that is not supported: {hint}")
        axis, name, position, attribute, wanted = step.groups()
        parents = current
        if axis == "//":
            parents = list(
                {id(e): e for each in current for e in (each, *each.descendants())}.values()
            )
        current, at = [], step.end()
        for parent in parents:
            matches = [child for child in parent.children if name in (child.name, "*")]
            if attribute:
                matches = [each for each in matches if each.attributes.get(attribute) == wanted]
            current += matches[int(position) - 1 : int(position)] if position else matches
    return current
