"""ClassAd's operators on values. They never raise: a fault is the value ERROR.

A value is a str, int, float, bool, tuple, dict (a record, with lower-case keys) or a Special.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from pilotage_jdl.classad.tree import ERROR, UNDEFINED, Special

Value = Any
Binary = Callable[[Value, Value], Value]

NUMBERS = (int, float, bool)


def wrapped(number: Value) -> Value:
    """Integers have 64 bits, as in every other ClassAd library."""
    return (number + 2**63) % 2**64 - 2**63 if type(number) is int else number


def truth(value: Value) -> bool | Special:
    if type(value) in NUMBERS:
        return bool(value)
    return UNDEFINED if value is UNDEFINED else ERROR


def fault(*values: Value) -> Special:
    """The result of an operation that cannot use these operands."""
    return UNDEFINED if UNDEFINED in values and ERROR not in values else ERROR


def _comparison(compare: Binary) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if type(left) is str and type(right) is str:
            return compare(left.lower(), right.lower())
        if type(left) in NUMBERS and type(right) in NUMBERS:
            return compare(left, right)
        return fault(left, right)

    return apply


def _arithmetic(compute: Binary, kinds: tuple[type, ...] = NUMBERS) -> Binary:
    def apply(left: Value, right: Value) -> Value:
        if type(left) in kinds and type(right) in kinds:
            return wrapped(compute(left, right))
        return fault(left, right)

    return apply


def _divide(left: Value, right: Value) -> Value:
    if float in (type(left), type(right)):
        quotient = left / right if right else left * math.copysign(math.inf, right)
        return ERROR if quotient == math.inf else quotient  # as HTCondor has it
    if not right:
        return ERROR
    return abs(left) // abs(right) * (-1 if (left < 0) != (right < 0) else 1)


def _remainder(left: Value, right: Value) -> Value:
    return left - _divide(left, right) * right if right else ERROR


def identical(left: Value, right: Value) -> Value:
    if type(left) is not type(right):
        return False
    return ERROR if type(left) in (tuple, dict) else left == right


def _not_identical(left: Value, right: Value) -> Value:
    same = identical(left, right)
    return same if same is ERROR else not same


def subscript(base: Value, key: Value) -> Value:
    if type(base) is dict and type(key) is str:
        return base.get(key.lower(), UNDEFINED)
    if type(base) is tuple and type(key) is int:
        return base[key] if 0 <= key < len(base) else ERROR
    return fault(base, key)


def _negation(value: Value) -> Value:
    verdict = truth(value)
    return verdict if isinstance(verdict, Special) else not verdict


def is_finite(value: Value) -> bool:
    return type(value) in NUMBERS and math.isfinite(value)


UNARY: dict[str, Callable[[Value], Value]] = {
    "!": _negation,
    "-": lambda value: wrapped(-value) if type(value) in (int, float) else fault(value),
    "+": lambda value: value if type(value) in (int, float) else fault(value),
    "~": lambda value: ~value if type(value) is int else fault(value),
}
BINARY: dict[str, Binary] = {
    "==": _comparison(operator.eq),
    "!=": _comparison(operator.ne),
    "<": _comparison(operator.lt),
    "<=": _comparison(operator.le),
    ">": _comparison(operator.gt),
    ">=": _comparison(operator.ge),
    "is": identical,
    "isnt": _not_identical,
    "+": _arithmetic(operator.add),
    "-": _arithmetic(operator.sub),
    "*": _arithmetic(operator.mul),
    "/": _arithmetic(_divide),
    "%": _arithmetic(_remainder, (int, bool)),
    "&": _arithmetic(operator.and_, (int,)),
    "|": _arithmetic(operator.or_, (int,)),
    "^": _arithmetic(operator.xor, (int,)),
    "<<": _arithmetic(lambda left, right: left << right % 64, (int,)),
    ">>": _arithmetic(lambda left, right: left >> right % 64, (int,)),
    ">>>": _arithmetic(lambda left, right: left % 2**64 >> right % 64, (int,)),
    "?:": lambda left, right: right if left is UNDEFINED else left,
    "[]": subscript,
}
