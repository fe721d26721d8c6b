"""Replaces names by what they stand for, until an expression refers to nothing but `other`.

Evaluation then needs no scopes and cannot loop, and its cost is bounded by the size allowed here.
"""

from collections.abc import Mapping, Sequence

from pilotage_common.errors import InvalidError
from pilotage_jdl.classad.tree import (
    UNDEFINED,
    Entry,
    Literal,
    Name,
    Record,
    Select,
    Tree,
    other_attribute,
    with_children,
)
from pilotage_jdl.source import MAX_NESTING

MAX_TERMS = 20_000

Scope = Mapping[str, Tree]  # by lower-case name


def resolved(tree: Tree, own: Scope) -> Tree:
    """A name that is not one of the job's `own` attributes is taken to be the pilot's."""
    return _Resolver().resolve(tree, [own], 0)


class _Resolver:
    def __init__(self) -> None:
        self.terms = 0

    def resolve(self, tree: Tree, scopes: Sequence[Scope], depth: int) -> Tree:
        self.terms += 1
        if depth > MAX_NESTING:
            raise InvalidError(f"it refers to itself, or is nested over {MAX_NESTING} deep")
        if self.terms > MAX_TERMS:
            raise InvalidError(f"it has over {MAX_TERMS:,} terms: simplify it")
        if isinstance(tree, Select) and other_attribute(tree):
            return Select(tree.at, Name(tree.at, "other"), tree.name)
        match tree:
            case Name(name=name):
                for level in reversed(range(len(scopes))):
                    if value := scopes[level].get(name.lower()):
                        return self.resolve(value, scopes[: level + 1], depth + 1)
                return Select(tree.at, Name(tree.at, "other"), name)
            case Select(base=Name(name=base), name=name) if base.lower() in ("my", "self"):
                value = scopes[0].get(name.lower(), Literal(tree.at, UNDEFINED))
                return self.resolve(value, scopes[:1], depth + 1)
            case Record(entries=entries):
                inner = [*scopes, {entry.name.lower(): entry.value for entry in entries}]
                values = [self.resolve(entry.value, inner, depth + 1) for entry in entries]
                pairs = zip(entries, values, strict=True)
                return Record(tree.at, [Entry(e.at, e.name, value) for e, value in pairs])
        return with_children(tree, lambda child: self.resolve(child, scopes, depth + 1))
