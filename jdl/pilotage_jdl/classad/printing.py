"""A syntax tree back to text, with no more brackets than it needs."""

import re

from pilotage_jdl.classad.tokens import ESCAPES
from pilotage_jdl.classad.tree import Call, List, Literal, Name, Operation, Select, Special, Tree

_LOOSEST_FIRST = ("?", "||", "&&", "|", "^", "&", "== != is isnt", "< <= > >=", "<< >> >>>")
_STRENGTH = {
    operator: strength
    for strength, operators in enumerate((*_LOOSEST_FIRST, "+ -", "* / %", "unary", "?:", "[]"))
    for operator in operators.split()
}
_ESCAPED = {character: "\\" + letter for letter, character in ESCAPES.items()}


def quoted(text: str) -> str:
    def escape(match: re.Match[str]) -> str:
        return _ESCAPED.get(match[0]) or f"\\{ord(match[0]):03o}"

    return '"' + re.sub(r'["\\\x00-\x1f]', escape, text) + '"'


def printed(tree: Tree, needed_strength: int = 0) -> str:
    text = _printed(tree)
    return f"({text})" if _strength(tree) < needed_strength else text


def _strength(tree: Tree) -> int:
    if isinstance(tree, Operation):
        return _STRENGTH["unary" if len(tree.operands) == 1 else tree.operator]
    is_number = isinstance(tree, Literal) and type(tree.value) in (int, float)
    return _STRENGTH["unary" if is_number else "[]"]


def _printed(tree: Tree) -> str:
    match tree:
        case Literal(value=str(text)):
            return quoted(text)
        case Literal(value=value):
            return value.value if isinstance(value, Special) else repr(value).lower()
        case Name(name=name):
            return name
        case Select(base=base, name=name):
            return f"{printed(base, _STRENGTH['[]'])}.{name}"
        case Call(name=name, operands=operands):
            return f"{name}({', '.join(map(printed, operands))})"
        case List(operands=operands):
            return "{" + ", ".join(map(printed, operands)) + "}"
        case Operation():
            return _printed_operation(tree)
    return "[" + "; ".join(f"{e.name} = {printed(e.value)}" for e in tree.entries) + "]"


def _printed_operation(tree: Operation) -> str:
    strength, (first, *rest) = _strength(tree), tree.operands
    if not rest:
        return tree.operator + printed(first, strength)
    if tree.operator == "[]":
        return f"{printed(first, strength)}[{printed(rest[0])}]"
    if tree.operator == "?":
        return f"{printed(first, strength + 1)} ? {printed(rest[0])} : {printed(rest[1])}"
    terms = [printed(first, strength + (tree.operator == "?:"))]
    return f" {tree.operator} ".join(terms + [printed(each, strength + 1) for each in rest])
