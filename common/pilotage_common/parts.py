"""A submission is a list of parts, and a part is a spec repeated over a range of indexes.

That one model serves single jobs, arrays, splits and DAGs. Jobs are numbered through the parts
in order. A job's own spec is worked out only when it is about to run.
"""

import re
from collections.abc import Callable
from enum import StrEnum
from functools import lru_cache
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta, Struct, structs

from pilotage_common.data import DataInput
from pilotage_common.resources import Needs
from pilotage_common.spec import InputFile, JobSpec

MAX_JOBS = 10_000_000
MAX_PARTS = 100_000

_T = TypeVar("_T")


class Counter(Struct, frozen=True, omit_defaults=True, tag=True):
    start: int = 0
    step: int = 1
    width: Annotated[int, Meta(ge=0, le=64)] = 0  # padded with zeros


class Values(Struct, frozen=True, tag=True):
    values: tuple[str, ...]  # one for each index


class Identity(Struct, frozen=True, tag=True):
    """An id, which is known only once the submission is queued."""

    of: Literal["job", "submission", "number"]  # "17.3", "17", or the job's id as one integer


Variable = Counter | Values | Identity


class When(StrEnum):
    SUCCESS = "success"
    FAILURE = "failure"
    EITHER = "either"


class Dependency(Struct, frozen=True, omit_defaults=True):
    part: int  # position in the submission's list
    when: When = When.SUCCESS


class Extra(Struct, frozen=True, omit_defaults=True):
    """What one index adds to its part's spec. Placeholders are not replaced in it."""

    inputs: tuple[InputFile, ...] = ()
    data: tuple[DataInput, ...] = ()


class Part(Struct, frozen=True, omit_defaults=True):
    spec: JobSpec
    count: Annotated[int, Meta(ge=1, le=MAX_JOBS)] = 1
    # Each key is a placeholder, replaced in every string of the spec but its needs.
    variables: dict[str, Variable] = {}
    extras: tuple[Extra, ...] = ()  # none, or one for each index
    name: str = ""  # of a DAG's or a collection's node
    after: tuple[Dependency, ...] = ()

    def job(self, index: int, submission: int = 0, first: int = 0) -> JobSpec:
        """Returns the spec at `index` of this part, whose index 0 is job number `first`."""
        spec = self.spec
        if self.variables:
            spec = _with_strings(spec, self.filler(index, submission, first))
        if self.extras:
            extra = structs.asdict(self.extras[index])
            spec = structs.replace(spec, **{k: getattr(spec, k) + v for k, v in extra.items()})
        return spec

    def filler(self, index: int, submission: int = 0, first: int = 0) -> Callable[[str], str]:
        """Returns a function that replaces placeholders in one pass, so values stay text."""

        def value(match: re.Match[str]) -> str:
            match self.variables[match[0]]:
                case Counter(start, step, width):
                    return f"{start + step * index:0{width}d}"
                case Values(values):
                    return values[index]
                case Identity("number"):
                    return str(submission * MAX_JOBS + first + index)
                case Identity(of):
                    return f"{submission}.{first + index}" if of == "job" else str(submission)

        pattern = placeholder_pattern(tuple(self.variables))
        return lambda text: pattern.sub(value, text)


def used_variables(spec: JobSpec, variables: dict[str, Variable]) -> dict[str, Variable]:
    """Leaves out those that the spec never names, which would only slow `Part.job` down."""
    pattern, used = placeholder_pattern(tuple(variables)), set()

    def note(text: str) -> str:
        used.update(pattern.findall(text))
        return text

    _with_strings(spec, note)
    return {name: variable for name, variable in variables.items() if name in used}


@lru_cache(maxsize=1024)
def placeholder_pattern(names: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted(names, key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


def _with_strings(value: _T, fill: Callable[[str], str]) -> _T:
    item: Any = value
    if type(item) is str:
        item = fill(item)
    elif type(item) is tuple:
        item = tuple([_with_strings(each, fill) for each in item])
    elif type(item) is dict:
        item = {fill(key): fill(text) for key, text in item.items()}
    elif isinstance(item, Struct) and not isinstance(item, Needs) and not _is_stored(item):
        # Most fields are empty, and this runs once for every job, so they are not visited.
        item = type(item)(*[each and _with_strings(each, fill) for each in structs.astuple(item)])
    filled: _T = item
    return filled


def _is_stored(item: Struct) -> bool:
    return isinstance(item, InputFile) and item.digest is not None
