"""An XML element's attributes and children, read and accounted for like a JDL's attributes."""

from typing import Self

from pilotage_jdl.attributes import Attributes, Setting
from pilotage_jdl.classad.tree import Entry, List, Literal, Record, Tree
from pilotage_jdl.source import Source
from pilotage_jdl.xml_tree import Element

TEXT = "the text in this element"  # its name among the children, and in messages
_SCHEMA_HINTS = ("schemaLocation", "noNamespaceSchemaLocation", "nil")


class XmlAttributes(Attributes):
    ADD = "add it, as in {1}"

    def __init__(self, source: Source, record: Record) -> None:
        super().__init__(source, record)
        self.opened: dict[int, Attributes] = {}

    @classmethod
    def of(cls, source: Source, element: Element) -> Self:
        return cls(source, _record(element))

    def children(self, *names: str) -> list[Self]:
        if not (setting := self.get(*names)):
            return []
        return [self._open(item) for item in self.items(setting)]

    def child(self, *names: str) -> Self:
        """Returns an element that occurs at most once; an empty one if it is absent."""
        found = self.children(*names)
        if found[1:]:
            raise self.source.error(found[1].at, f"{names[0]} occurs twice", "keep one")
        return found[0] if found else type(self)(self.source, Record(self.at, []))

    def text_of(self, setting: Setting, item: Tree) -> str:
        return (
            self._open(item).text(TEXT)
            if isinstance(item, Record)
            else super().text_of(setting, item)
        )

    def finish(self) -> None:
        super().finish()
        for child in self.opened.values():
            child.finish()

    def _open(self, item: Tree) -> Self:
        if isinstance(item, Literal):
            item = Record(item.at, [Entry(item.at, TEXT, item)] if item.value else [])
        assert isinstance(item, Record)
        child = type(self)(self.source, item)
        child.asked = self.opened.setdefault(item.at, child).asked
        return child


def _record(element: Element) -> Record:
    at = element.at
    found: dict[str, list[Entry]] = {}
    entries = [Entry(at, k, Literal(at, v.strip())) for k, v in element.attributes.items()]
    entries += [Entry(child.at, child.name, _tree(child)) for child in element.children]
    if text := element.text.strip():
        entries.append(Entry(at, TEXT, Literal(at, text)))
    for entry in entries:
        if entry.name not in _SCHEMA_HINTS:
            found.setdefault(entry.name.lower(), []).append(entry)
    return Record(at, [_joined(same) for same in found.values()])


def _joined(same: list[Entry]) -> Entry:
    first = same[0]
    return (
        Entry(first.at, first.name, List(first.at, [e.value for e in same])) if same[1:] else first
    )


def _tree(element: Element) -> Tree:
    is_plain = not element.children and not element.attributes
    return Literal(element.at, element.text.strip()) if is_plain else _record(element)
