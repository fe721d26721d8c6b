"""Requirements and Rank, as text that refers to nothing but the pilot's attributes."""

from collections.abc import Callable, Mapping

from msgspec import structs

from pilotage_common.errors import InvalidError
from pilotage_jdl.attributes import Attributes, Setting
from pilotage_jdl.classad.parser import parse_expression
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.classad.scopes import Scope, resolved
from pilotage_jdl.classad.tree import (
    Call,
    List,
    Literal,
    Operation,
    Tree,
    conjuncts,
    other_attribute,
    walk,
    with_children,
)
from pilotage_jdl.expressions import Expression, compile_expression
from pilotage_jdl.glue import GLUE_ATTRIBUTES, PILOT_ATTRIBUTES
from pilotage_jdl.source import Source, shortened, suggestion

_ANSWERED = PILOT_ATTRIBUTES | GLUE_ATTRIBUTES


def read_expression(job: Attributes, name: str, own: Scope | None = None) -> str:
    """`own` overrides what the job's attributes stand for in the expression."""
    setting = job.get(name)
    return expression_text(setting, {**job.scope(setting.value), **(own or {})}) if setting else ""


def expression_text(
    setting: Setting,
    own: Scope,
    translate: Callable[[Tree], Tree | None] = lambda clause: clause,
) -> str:
    """`translate` puts one clause in our terms, or returns None for one that has no effect."""
    tree = setting.value
    if isinstance(tree, List) and len(tree.operands) == 1:
        tree = tree.operands[0]
    if isinstance(tree, Literal) and isinstance(tree.value, str):
        if not tree.value:
            return ""
        raise setting.error("is an expression, not a string", "leave out the outer quotes")
    with setting.placing():
        clauses = []
        for clause in conjuncts(resolved(tree, own)):
            translated = None if _is_chance(clause) else translate(clause)
            if not translated:
                setting.warn(f"holds {shortened(printed(clause))}, which has no effect here")
            elif not _is_always_true(translated):
                clauses.append(translated)
        if not clauses:
            return ""
        text = printed(Operation(tree.at, "&&", clauses) if clauses[1:] else clauses[0])
        expression = compile_expression(text)
    for name in sorted(expression.names - _ANSWERED):
        hint = suggestion(name, _ANSWERED, "it is undefined unless a site sets it")
        setting.warn(f"reads other.{name}, which pilots do not answer: {hint}")
    if not expression.names and setting.name.lower() != "rank":
        setting.warn("is never true, so the job will wait for ever")
    return text


def quoted_expression(setting: Setting, text: str) -> Setting:
    """Returns `setting` with the expression in `text` as its value."""
    try:
        tree = parse_expression(Source(text or "true", "expression"))
    except InvalidError as error:
        raise setting.error(f"cannot be read ({error})") from None
    return structs.replace(setting, value=structs.replace(tree, at=setting.value.at))


def renamed(tree: Tree, meanings: Mapping[str, str]) -> Tree:
    """Replaces another system's machine attributes by expressions on ours."""
    if meaning := meanings.get(other_attribute(tree) or ""):
        return parse_expression(Source(meaning, "expression"))
    return with_children(tree, lambda child: renamed(child, meanings))


def _is_always_true(clause: Tree) -> bool:
    expression = Expression("", clause)
    return not expression.names and expression.accepts({})


def _is_chance(clause: Tree) -> bool:
    """Such a clause only spreads or delays jobs, which pilots do by pulling them."""
    calls = (node.name.lower() for node in walk(clause) if isinstance(node, Call))
    return any(name in ("random", "time") for name in calls)
