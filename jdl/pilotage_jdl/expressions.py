"""Requirements and Rank, compiled to closures.

Evaluation does no I/O, never raises, and gives the same answer for the same pilot.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, lru_cache

from pilotage_common.errors import InvalidError
from pilotage_common.resources import MAX_EXPRESSION_LENGTH
from pilotage_jdl.classad import tree as syntax
from pilotage_jdl.classad.functions import FUNCTIONS, choose, compiled_regexp
from pilotage_jdl.classad.operators import BINARY, UNARY, Value, is_finite, subscript, truth
from pilotage_jdl.classad.parser import parse_expression
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.classad.scopes import resolved
from pilotage_jdl.classad.tree import ERROR, UNDEFINED, Tree
from pilotage_jdl.source import Source, shortened, suggestion

__all__ = ["ERROR", "UNDEFINED", "Expression", "compile_expression"]

Other = Mapping[str, object]
_Closure = Callable[[Other], Value]


class Expression:
    def __init__(self, text: str, tree: Tree) -> None:
        """`tree` refers to nothing but `other`."""
        self.text = text
        self.names = frozenset(filter(None, map(syntax.other_attribute, syntax.walk(tree))))
        self._tree = tree
        self._run = _compile(tree)

    def evaluate(self, other: Other) -> object:
        """Returns a str, int, float, bool, tuple or dict, or UNDEFINED or ERROR."""
        return self._run(other)

    def accepts(self, other: Other) -> bool:
        return self._run(other) is True

    def score(self, other: Other) -> float:
        value = self._run(other)
        return float(value) if is_finite(value) else 0.0

    @cached_property
    def clauses(self) -> tuple["Expression", ...]:
        """The terms that `&&` joins at the top; the expression itself if there is only one."""
        terms = syntax.conjuncts(self._tree)
        return tuple(Expression(printed(term), term) for term in terms) if terms[1:] else (self,)


@lru_cache(maxsize=4096)
def compile_expression(text: str) -> Expression:
    if len(text) > MAX_EXPRESSION_LENGTH:
        raise InvalidError(f"an expression has at most {MAX_EXPRESSION_LENGTH:,} characters")
    return Expression(text, resolved(parse_expression(Source(text, "expression")), {}))


def _compile(tree: Tree) -> _Closure:
    if name := syntax.other_attribute(tree):
        return lambda other: other.get(name, UNDEFINED)
    operands = [_compile(child) for child in syntax.children(tree)]
    match tree:
        case syntax.Literal(value=value):
            return lambda _: value
        case syntax.Select(name=key):
            return lambda other: subscript(operands[0](other), key)
        case syntax.Record(entries=entries):
            fields = [(e.name.lower(), each) for e, each in zip(entries, operands, strict=True)]
            return lambda other: {key: each(other) for key, each in fields}
        case syntax.Call():
            return _applied(_function(tree), operands)
        case syntax.Operation(operator="&&" | "||" as operator):
            return _logical(operands, decisive=operator == "||")
        case syntax.Operation(operator="?"):
            return _applied(choose, operands)
        case syntax.Operation(operator=operator):
            return _applied(BINARY[operator] if operands[1:] else UNARY[operator], operands)
    return lambda other: tuple([each(other) for each in operands])


def _applied(function: Callable[..., Value], operands: list[_Closure]) -> _Closure:
    if len(operands) == 2:
        left, right = operands
        return lambda other: function(left(other), right(other))
    return lambda other: function(*[each(other) for each in operands])


def _logical(operands: list[_Closure], decisive: bool) -> _Closure:
    def run(other: Other) -> Value:
        result: Value = not decisive
        for operand in operands:
            value = operand(other)
            verdict = value if type(value) is bool else truth(value)
            if verdict is decisive or verdict is ERROR:
                return verdict
            if verdict is UNDEFINED:
                result = UNDEFINED
        return result

    return run


def _function(call: syntax.Call) -> Callable[..., Value]:
    name = call.name.lower()
    if name not in FUNCTIONS:
        hint = suggestion(name, FUNCTIONS, "the JDL reference lists the functions")
        raise InvalidError(f"there is no function {shortened(call.name)}(): {hint}")
    least, most, function = FUNCTIONS[name]
    if not least <= len(call.operands) <= most:
        wanted = least if least == most else f"{least} to {most}"
        raise InvalidError(f"{call.name}() takes {wanted} arguments, not {len(call.operands)}")
    match call.operands:
        case [syntax.Literal(value=str(pattern)), *_] if name.startswith("regexp"):
            if compiled_regexp(pattern) is None:
                raise InvalidError(
                    f"{shortened(pattern)!r} is not a regular expression that can be used: "
                    "check its brackets, and leave out look-arounds and back-references"
                )
    return function
