"""ClassAd's functions. They never raise, read nothing but their arguments, and do bounded work."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from pilotage_jdl.classad.operators import (
    BINARY,
    NUMBERS,
    Value,
    fault,
    identical,
    truth,
    wrapped,
)
from pilotage_jdl.classad.tree import ERROR, UNDEFINED, Special

MAX_STRING = 16_384  # of a computed string
MAX_REGEXP_WORK = 500_000  # the compiled pattern's size times the subject's length

Function = Callable[..., Value]
_SCALAR = (str, *NUMBERS)
_STR, _INT, _LIST = (str,), (int,), (tuple,)


def _typed(function: Function, *kinds: tuple[type, ...]) -> Function:
    """Lets `function` see only arguments of these types. The last stands for any further ones."""

    def apply(*values: Value) -> Value:
        for position, value in enumerate(values):
            if type(value) not in kinds[min(position, len(kinds) - 1)]:
                return UNDEFINED if UNDEFINED in values else ERROR
        return function(*values)

    return apply


def as_text(value: Value) -> str:
    if type(value) is float:
        return f"{value:.15E}" if value else repr(value)
    return str(value).lower() if type(value) is bool else str(value)


def _joined(separator: str, values: tuple[Value, ...]) -> Value:
    for value in values:
        if type(value) not in _SCALAR:
            return fault(value)
    texts = [as_text(value) for value in values]
    size = sum(map(len, texts)) + len(separator) * len(texts)
    return separator.join(texts) if size <= MAX_STRING else ERROR


def _join(first: Value, *rest: Value) -> Value:
    separator, values = (first, rest) if rest else ("", (first,))
    if len(values) == 1 and type(values[0]) is tuple:
        values = values[0]
    if type(separator) is not str:
        return fault(separator)
    defined = tuple(value for value in values if value is not UNDEFINED)
    return _joined(separator, defined or values)


def _member(first: Value, second: Value) -> Value:
    # AliEn puts the list first, and everyone else puts it second.
    item, items = (second, first) if type(first) is tuple else (first, second)
    if type(items) is not tuple or type(item) not in _SCALAR:
        return fault(item, items)
    equal = BINARY["=="]
    return any(equal(item, each) is True for each in items)


def _identical_member(item: Value, items: Value) -> Value:
    if type(items) is not tuple:
        return fault(items)
    return any(identical(item, each) is True for each in items)


def _substring(text: str, offset: int, length: int | None = None) -> str:
    rest = text[offset:]
    return rest if length is None else rest[:length]


def _words(text: str, separators: str = ", \t") -> tuple[str, ...]:
    marked = text.translate(dict.fromkeys(map(ord, separators), "\0"))
    return tuple(word.strip() for word in marked.split("\0") if word.strip())


def _real(value: Value) -> Value:
    if type(value) is not str:
        return float(value)
    number = re.match(r"\s*[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?", value, re.ASCII)
    return float(number[0]) if number else ERROR


def _whole(rounding: Callable[[float], int]) -> Function:
    def apply(value: Value) -> Value:
        if type(value) not in _SCALAR:
            return ERROR
        if (number := value if type(value) is int else _real(value)) is ERROR:
            return ERROR
        return rounding(number) if abs(number) < 2**63 else -(2**63)  # as C has it

    return apply


def _power(base: Value, exponent: Value) -> Value:
    if type(base) not in NUMBERS or type(exponent) not in NUMBERS:
        return ERROR
    if type(base) is int and type(exponent) is int and exponent >= 0:
        return wrapped(pow(base, exponent, 2**64))
    try:
        return math.pow(base, exponent)
    except OverflowError:
        return -math.inf if base < 0 and exponent % 2 == 1 else math.inf
    except ValueError:
        return math.nan if base else math.inf


def _over_numbers(reduce: Callable[[list[Value]], Value], if_empty: Value) -> Function:
    def apply(items: tuple[Value, ...]) -> Value:
        numbers = [item for item in items if item is not UNDEFINED]
        if any(type(number) not in NUMBERS for number in numbers):
            return ERROR
        if numbers[1:]:
            numbers = list(map(float if float in map(type, numbers) else int, numbers))
        return wrapped(reduce(numbers)) if numbers else if_empty

    return _typed(apply, _LIST)


@lru_cache(maxsize=256)
def compiled_regexp(pattern: str) -> Any:
    """Returns None for a pattern that is wrong, too large, or needs backtracking."""
    # RE2 matches in linear time, whatever the pattern.
    import re2  # type: ignore[import-untyped]

    options = re2.Options()
    options.log_errors, options.max_mem, options.never_capture = False, 256 * 1024, True
    try:
        return re2.compile(pattern.encode(errors="replace"), options)
    except re2.error:
        return None


def _regexp_member(pattern: str, subjects: tuple[Value, ...], options: str = "") -> Value:
    flags = "".join(flag for flag in "ims" if flag in options.lower())
    regexp = compiled_regexp(f"(?{flags}){pattern}" if flags else pattern)
    if regexp is None or any(type(subject) is not str for subject in subjects):
        return ERROR
    if regexp.programsize * sum(map(len, subjects)) > MAX_REGEXP_WORK:
        return ERROR
    return any(regexp.search(subject.encode(errors="replace")) for subject in subjects)


def _regexp(pattern: str, subject: str, options: str = "") -> Value:
    return _regexp_member(pattern, (subject,), options)


def _fqan_member(fqan: str, rules: tuple[Value, ...]) -> bool:
    """gLite's test of a VOMS name against access rules. An empty role counts as none."""

    def plain(name: Value) -> str:
        return str(name).replace("/Capability=NULL", "").replace("/Role=NULL", "")

    known = set(map(plain, rules))
    return plain(fqan) in known and f"DENY:{plain(fqan).partition(':')[2]}" not in known


def choose(test: Value, yes: Value, no: Value) -> Value:
    verdict = truth(test)
    return verdict if isinstance(verdict, Special) else yes if verdict else no


def _order(left: str, right: str) -> int:
    return (left > right) - (left < right)


def _is(kind: type) -> tuple[int, int, Function]:
    return 1, 1, lambda value: type(value) is kind


_MANY = 10_000
# Each with its least and its greatest number of arguments.
FUNCTIONS: dict[str, tuple[int, int, Function]] = {
    "isundefined": (1, 1, lambda value: value is UNDEFINED),
    "iserror": (1, 1, lambda value: value is ERROR),
    "isstring": _is(str),
    "isinteger": _is(int),
    "isreal": _is(float),
    "isboolean": _is(bool),
    "islist": _is(tuple),
    "isclassad": _is(dict),
    "ifthenelse": (3, 3, choose),
    "int": (1, 1, _typed(_whole(math.trunc), _SCALAR)),
    "floor": (1, 1, _whole(math.floor)),
    "ceiling": (1, 1, _whole(math.ceil)),
    "round": (1, 1, _whole(round)),
    "real": (1, 1, _typed(_real, _SCALAR)),
    "string": (1, 1, _typed(as_text, _SCALAR)),
    "pow": (2, 2, _power),
    "size": (1, 1, _typed(len, (str, tuple, dict))),
    "sum": (1, 1, _over_numbers(lambda numbers: sum(numbers[1:], numbers[0]), 0)),
    "avg": (1, 1, _over_numbers(lambda numbers: sum(numbers) / len(numbers), 0)),
    "min": (1, 1, _over_numbers(min, UNDEFINED)),
    "max": (1, 1, _over_numbers(max, UNDEFINED)),
    "member": (2, 2, _member),
    "identicalmember": (
        2,
        2,
        _identical_member,
    ),
    "strcat": (0, _MANY, lambda *values: _joined("", values)),
    "join": (1, _MANY, _join),
    "split": (1, 2, _typed(_words, _STR)),
    "substr": (2, 3, _typed(_substring, _STR, _INT)),
    "toupper": (1, 1, _typed(lambda value: as_text(value).upper(), _SCALAR)),
    "tolower": (1, 1, _typed(lambda value: as_text(value).lower(), _SCALAR)),
    "strcmp": (2, 2, _typed(lambda a, b: _order(as_text(a), as_text(b)), _SCALAR)),
    "stricmp": (2, 2, _typed(lambda a, b: _order(as_text(a).lower(), as_text(b).lower()), _SCALAR)),
    "stringlistsize": (1, 2, _typed(lambda *texts: len(_words(*texts)), _STR)),
    "stringlistmember": (2, 3, _typed(lambda item, *texts: item in _words(*texts), _STR)),
    "stringlistimember": (2, 3, _typed(lambda item, *texts: _member(item, _words(*texts)), _STR)),
    "regexp": (2, 3, _typed(_regexp, _STR)),
    "regexpmember": (2, 3, _typed(_regexp_member, _STR, _LIST, _STR)),
    "fqanmember": (2, 2, _typed(_fqan_member, _STR, _LIST)),
}
