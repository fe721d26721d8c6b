"""The syntax tree. Every node keeps its offset in the source."""

from collections.abc import Callable, Iterator
from enum import Enum

from msgspec import Struct, structs


class Special(Enum):
    UNDEFINED = "undefined"
    ERROR = "error"


UNDEFINED, ERROR = Special.UNDEFINED, Special.ERROR


class Literal(Struct, frozen=True, gc=False):
    at: int
    value: str | int | float | bool | Special
    spelling: str = ""  # of a number or a keyword, as written: "007" keeps its zeros


class Name(Struct, frozen=True):
    at: int
    name: str


class Select(Struct, frozen=True):
    at: int
    base: "Tree"
    name: str


class Operation(Struct, frozen=True):
    """`&&` and `||` take any number of operands, "?" takes three, and "[]" is a subscript."""

    at: int
    operator: str
    operands: "list[Tree]"


class Call(Struct, frozen=True):
    at: int
    name: str
    operands: "list[Tree]"


class List(Struct, frozen=True):
    at: int
    operands: "list[Tree]"


class Entry(Struct, frozen=True):
    at: int
    name: str
    value: "Tree"


class Record(Struct, frozen=True):
    at: int
    entries: list[Entry]


Tree = Literal | Name | Select | Operation | Call | List | Record


def children(tree: Tree) -> list[Tree]:
    if isinstance(tree, Literal | Name):
        return []
    if isinstance(tree, Select):
        return [tree.base]
    if isinstance(tree, Record):
        return [entry.value for entry in tree.entries]
    return tree.operands


def walk(tree: Tree) -> Iterator[Tree]:
    waiting = [tree]
    while waiting:
        yield (node := waiting.pop())
        waiting += reversed(children(node))


def with_children(tree: Tree, change: Callable[[Tree], Tree]) -> Tree:
    if isinstance(tree, Literal | Name):
        return tree
    if isinstance(tree, Select):
        return Select(tree.at, change(tree.base), tree.name)
    if isinstance(tree, Record):
        return Record(tree.at, [Entry(e.at, e.name, change(e.value)) for e in tree.entries])
    return structs.replace(tree, operands=[change(operand) for operand in tree.operands])


def with_strings(tree: Tree, change: Callable[[Literal, str], Tree]) -> Tree:
    if isinstance(tree, Literal) and isinstance(tree.value, str):
        return change(tree, tree.value)
    return with_children(tree, lambda child: with_strings(child, change))


def other_attribute(tree: Tree) -> str | None:
    """Returns "x" for `other.X`."""
    match tree:
        case Select(base=Name(name=base), name=name) if base.lower() in ("other", "target"):
            return name.lower()
    return None


def conjuncts(tree: Tree) -> list[Tree]:
    if isinstance(tree, Operation) and tree.operator == "&&":
        return [term for operand in tree.operands for term in conjuncts(operand)]
    return [tree]
