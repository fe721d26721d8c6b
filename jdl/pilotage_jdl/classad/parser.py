"""Runs the LALR tables of grammar.lark over tokens: no recursion, and linear in the text."""

import re
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from msgspec import json

from pilotage_jdl.classad.tokens import Syntax, Token, tokenize
from pilotage_jdl.classad.tree import (
    Call,
    Entry,
    List,
    Literal,
    Name,
    Operation,
    Record,
    Select,
    Tree,
    children,
)
from pilotage_jdl.source import MAX_NESTING, PlacedError, Source, shortened

_TABLES = json.decode(Path(__file__).with_name("tables.json").read_bytes())
_SYNONYMS = {"=?=": "is", "=!=": "isnt"}


def parse_file(source: Source, syntax: Syntax = Syntax.CLASSAD) -> Record:
    record: Record = _parse(source, "file", tokenize(source, syntax, 0, len(source.text)))
    return record


def parse_expression(source: Source) -> Tree:
    tokens = tokenize(source, Syntax.CLASSAD, 0, len(source.text))
    tree: Tree = _parse(source, "expression", tokens)
    return tree


def _append(items: list[Any], item: Any, *_: Name) -> list[Any]:
    items.append(item)
    return items


def _binary(left: Tree, operator: Name, right: Tree) -> Tree:
    return Operation(left.at, _SYNONYMS.get(operator.name, operator.name.lower()), [left, right])


def _chain(left: Tree, operator: Name, right: Tree) -> Tree:
    """Keeps `a || b || c` flat, so that a long list of sites is not deep nesting."""
    if isinstance(left, Operation) and left.operator == operator.name:
        left.operands.append(right)
        return left
    return _binary(left, operator, right)


def _unary(operator: Name, operand: Tree) -> Tree:
    match operator.name, operand:
        case "-", Literal(value=int() | float() as number, spelling=text) if (
            text[0] in ".0123456789"
        ):
            return Literal(operator.at, -number, "-" + text)
    return Operation(operator.at, operator.name, [operand])


_BUILDERS: dict[str, Callable[..., Any]] = {
    "append": _append,
    "bare_record": lambda entries: Record(entries[0].at if entries else 0, entries),
    "binary": _binary,
    "call": lambda name, _, items, __: Call(name.at, name.name, items),
    "chain": _chain,
    "conditional": lambda test, _, yes, __, no: Operation(test.at, "?", [test, yes, no]),
    "dotted": lambda key, _, name: Name(key.at, f"{key.name[:200]}.{name.name}"),
    "empty": list,
    "entry": lambda key, _, value: Entry(key.at, key.name, value),
    "group": lambda _, inner, __: inner,
    "index": lambda base, _, index, __: Operation(base.at, "[]", [base, index]),
    "list": lambda opening, items, _: List(opening.at, items),
    "record": lambda opening, entries, _: Record(opening.at, entries),
    "select": lambda base, _, name: Select(base.at, base, name.name),
    "unary": _unary,
}
_RULES = [(symbol, size, alias and _BUILDERS[alias]) for symbol, size, alias in _TABLES["rules"]]


def _parse(source: Source, start: str, tokens: Iterable[Token]) -> Any:
    table: list[dict[str, int]] = _TABLES["states"]
    first, accepting = _TABLES["starts"][start]
    states = [first]
    values: list[Any] = []
    previous: Token = "", Name(0, "")
    for token in tokens:
        kind = token[0]
        while (action := table[states[-1]].get(kind)) is not None and action < 0:
            symbol, size, build = _RULES[~action]
            kept = len(values) - size
            if build:
                values[kept:] = [build(*values[kept:])]
            else:
                del values[kept + 1 :]
            states[kept + 1 :] = [table[states[kept]][symbol]]
        if action is None:
            if kind == "$END" and states[-1] == accepting:
                break
            raise _syntax_error(source, token, previous, values)
        states.append(action)
        values.append(token[1])
        previous = token
    _check_nesting(source, values[0])
    return values[0]


def _check_nesting(source: Source, tree: Tree) -> None:
    level = [tree]
    for _ in range(MAX_NESTING):
        if not (level := [child for node in level for child in children(node)]):
            return
    raise source.error(level[0].at, f"this is nested over {MAX_NESTING} deep", "simplify it")


def _syntax_error(source: Source, token: Token, previous: Token, stack: list[Any]) -> PlacedError:
    (kind, value), text = token, source.text
    marks = [each for each in stack if isinstance(each, Name)]
    brackets = [each for each in marks if each.name in ("{", "[", "(")]
    if marks and marks[-1].name in ("}", "]", ")"):  # a pair that is not yet off the stack
        del brackets[-1:]
    opening = brackets[-1] if brackets else None
    found = value.name if isinstance(value, Name) else value.spelling or f'"{value.value}"'
    cause = "unexpected end" if kind == "$END" else f"unexpected {shortened(found)}"
    after_value = previous[0] in ("LITERAL", "NAME", ")", "}", "]")
    if isinstance(previous[1], Literal) and "\n" in str(previous[1].value):
        return source.error(previous[1].at, "this string runs over its line", "is a quote missing?")
    if after_value and re.compile(r"[A-Za-z_][\w.]*\s*=(?!=)").match(text, value.at):
        if not opening or opening.name == "[":
            return source.error(value.at, cause, "a semicolon is missing before it")
        kind = ";"
    if opening and after_value and kind in ("$END", ";", "}", "]", ")"):
        hint = f"the {opening.name} at {source.place(opening.at)} is not closed"
    elif opening and opening.name != "[" and after_value and kind in ("LITERAL", "NAME"):
        hint = "a comma is missing before it"
    elif kind == "=" and any(each.name == "=" for each in marks):
        hint = "compare with ==, or end the attribute before with a semicolon"
    elif previous[0] == "=" or (kind in ("NAME", "FACTOR") and after_value):
        hint = 'a value is a number, "text in quotes", a {list} or an expression'
    else:
        hint = 'write each attribute as Name = value; and put text in "double quotes"'
    return source.error(value.at, cause, hint)
