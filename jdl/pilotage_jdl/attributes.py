"""A job's attributes, read by type.

Every name that a reader asks for is noted, and `finish` reports the rest. So no attribute is
dropped in silence, and the names asked for are the suggestions for a misspelt one.
"""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from copy import copy
from typing import Self, TypeVar

from msgspec import Struct

from pilotage_common.errors import InvalidError
from pilotage_jdl import values
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.classad.scopes import resolved
from pilotage_jdl.classad.tree import (
    List,
    Literal,
    Name,
    Record,
    Select,
    Special,
    Tree,
    other_attribute,
    walk,
)
from pilotage_jdl.source import PlacedError, Source, nearest, shortened, suggestion

MAX_SUGGESTIONS = 100  # each takes a search

_T = TypeVar("_T")
_UNSET = ('""', "{}", "false")


class Setting(Struct, frozen=True):
    source: Source
    at: int
    name: str
    value: Tree

    def error(self, cause: str, hint: str = "", at: int | None = None) -> PlacedError:
        return self.source.error(self.at if at is None else at, f"{self.name} {cause}", hint)

    def warn(self, message: str) -> None:
        self.source.warn(self.at, f"{self.name} {message}")

    def placing(self) -> AbstractContextManager[None]:
        return self.source.placing(self.value.at, self.name)


class Attributes:
    ADD = "add {} = {}"

    def __init__(self, source: Source, record: Record) -> None:
        self.source, self.at = source, record.at
        self.settings: dict[str, Setting] = {}
        self.inherited: set[str] = set()
        self.asked: dict[str, str] = {}
        for entry in record.entries:
            if earlier := self.settings.get(self.key(entry.name)):
                place = source.place(earlier.at)
                source.warn(entry.at, f"{entry.name} is also set at {place}: the last one counts")
            self.settings[self.key(entry.name)] = Setting(source, entry.at, entry.name, entry.value)

    @staticmethod
    def key(name: str) -> str:
        return name.lower()

    def __contains__(self, name: str) -> bool:
        return self.key(name) in self.settings

    def inherit(self, name: str, setting: Setting | None) -> None:
        if setting and name not in self:
            self.settings[self.key(name)] = setting
            self.inherited.add(self.key(name))

    def changed(self, change: Callable[[Tree], Tree]) -> Self:
        """Returns a copy with other values. What is asked of it counts as asked of this one."""
        result = copy(self)
        result.settings = {
            key: Setting(each.source, each.at, each.name, change(each.value))
            for key, each in self.settings.items()
        }
        return result

    def scope(self, tree: Tree) -> dict[str, Tree]:
        """Returns the attributes that `tree` names, directly or through others."""
        scope: dict[str, Tree] = {}
        waiting = [tree]
        while waiting:
            for node in walk(waiting.pop()):
                if not isinstance(node, Name | Select) or other_attribute(node):
                    continue
                key = self.key(node.name)
                if key not in scope and key in self and (setting := self.get(key)):
                    scope[key] = setting.value
                    waiting.append(setting.value)
        return scope

    def get(self, *names: str) -> Setting | None:
        """Returns the first that is set of an attribute's names."""
        for name in names:
            self.asked[self.key(name)] = name
            if setting := self.settings.get(self.key(name)):
                return setting
        return None

    def require(self, name: str, example: str) -> Setting:
        if setting := self.get(name):
            return setting
        if misspelt := nearest(name, self.settings.keys() - self.asked.keys()):
            raise self.settings[misspelt].error("is not known", f"did you mean {name}?")
        raise self.source.error(self.at, f"{name} is missing", self.ADD.format(name, example))

    def error(self, name: str, cause: str, hint: str = "") -> PlacedError:
        return self.settings[self.key(name)].error(cause, hint)

    def parsed(self, parse: Callable[[str], _T], *names: str) -> _T | None:
        """Returns the attribute's one value. A list of one item counts as that item."""
        if not (setting := self.get(*names)):
            return None
        texts = self.texts(*names)
        if len(texts) != 1:
            raise setting.error(f"takes one value, not {len(texts)}", "give it exactly one")
        with setting.placing():
            return parse(texts[0])

    def text(self, *names: str) -> str:
        return self.parsed(str, *names) or ""

    def integer(self, *names: str, least: int = 0, most: int = 10**9) -> int | None:
        return self.parsed(lambda text: values.integer(text, least, most), *names)

    def flag(self, *names: str) -> bool | None:
        return self.parsed(values.flag, *names)

    def choice(self, name: str, choices: Mapping[str, _T]) -> _T | None:
        return self.parsed(lambda text: values.choice(text, choices), name)

    def texts(self, *names: str) -> tuple[str, ...]:
        """Returns a list's items. One value stands for a list of one."""
        setting = self.get(*names)
        if not setting:
            return ()
        return tuple(self.text_of(setting, item) for item in self.items(setting))

    def each(self, parse: Callable[[str], _T], *names: str) -> tuple[_T, ...]:
        """Parses the items that are not blank, once each."""
        if not (setting := self.get(*names)):
            return ()
        texts = dict.fromkeys(text.strip() for text in self.texts(*names))
        with setting.placing():
            return tuple(parse(text) for text in texts if text)

    def words(self, *names: str) -> tuple[str, ...]:
        """Returns names that are listed, or separated by commas."""
        texts = (word.strip() for text in self.texts(*names) for word in text.split(","))
        return tuple(dict.fromkeys(filter(None, texts)))

    def items(self, setting: Setting, tree: Tree | None = None) -> list[Tree]:
        """Returns literals and records, with expressions worked out and inner lists opened."""
        tree = tree or setting.value
        if isinstance(tree, Literal | Record):
            return [tree]
        if isinstance(tree, List):
            return [item for each in tree.operands for item in self.items(setting, each)]
        return self.items(setting, self._constant(setting, tree))

    def records(self, name: str, shorthand: str = "") -> list["Attributes"]:
        """Returns a list's records. With `shorthand`, "x" stands for [shorthand = "x"]."""
        if not (setting := self.get(name)):
            return []
        return [self.record_of(setting, item, shorthand) for item in self.items(setting)]

    def record_of(self, setting: Setting, item: Tree, shorthand: str = "") -> "Attributes":
        if isinstance(item, Record):
            return Attributes(setting.source, item)
        if not shorthand:
            raise setting.error("takes records", "write each as [Name = value; ...]", item.at)
        record = Attributes(setting.source, Record(item.at, []))
        record.settings[self.key(shorthand)] = Setting(setting.source, item.at, setting.name, item)
        return record

    def text_of(self, setting: Setting, item: Tree) -> str:
        if not isinstance(item, Literal) or isinstance(item.value, Special):
            raise setting.error(f"cannot be {shortened(printed(item))}", "give it text", item.at)
        return item.spelling or str(item.value)

    def _constant(self, setting: Setting, tree: Tree) -> Tree:
        from pilotage_jdl.expressions import Expression

        shown = shortened(printed(tree))
        with setting.placing():
            expression = Expression(shown, resolved(tree, self.scope(tree)))
            if expression.names:
                raise InvalidError(f'{shown} has no value: if it is text, write "{shown}"')
            return _tree_of(expression.evaluate({}), tree.at, shown)

    def no_effect(self, reason: str, *names: str) -> None:
        for name in names:
            if (setting := self.get(name)) and printed(setting.value) not in _UNSET:
                setting.warn(f"has no effect here: {reason}")

    def finish(self) -> None:
        unset = [name for key, name in self.asked.items() if key not in self.settings]
        for key, setting in self.settings.items():
            if key not in self.asked and key not in self.inherited:
                hint = len(setting.source.warnings) < MAX_SUGGESTIONS and suggestion(key, unset)
                setting.warn("has no effect here" + (f": {hint}" if hint else ""))


def _tree_of(value: object, at: int, shown: str) -> Tree:
    if isinstance(value, tuple):
        return List(at, [_tree_of(item, at, shown) for item in value])
    if isinstance(value, str | int | float):
        return Literal(at, value)
    raise InvalidError(f"{shown} gives neither text nor a number: check its operands")
