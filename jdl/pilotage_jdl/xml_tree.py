"""XML to a small tree whose elements know their place. Nothing outside the text is ever read.

Entities are expanded here, before parsing, since templates use ones that they do not declare.
"""

import re
from collections.abc import Iterator, Mapping
from xml.parsers import expat

from msgspec import Struct

from pilotage_jdl.source import MAX_NESTING, PlacedError, Source

MAX_EXPANSION = 10_000_000  # characters that entities may add up to, counting each use

_PREDEFINED = ("lt", "gt", "amp", "quot", "apos")
_COMMENT = r"<!--[\s\S]*?(?:-->|\Z)"
_REFERENCE = re.compile(rf"{_COMMENT}|<!\[CDATA\[[\s\S]*?(?:\]\]>|\Z)|&([A-Za-z_][\w.-]*+);")
_QUOTED = r"""(?:"[^"]*+"|'[^']*+')"""
_DOCTYPE = re.compile(
    rf"""(?:\s++|(?>{_COMMENT})|<\?[^>]*+>)*+(<!DOCTYPE(?:[^][>"']++|{_QUOTED})*+
    (?:\[(?:(?>{_COMMENT})|{_QUOTED}|[^]"'])*+\])?\s*+>)""",
    re.VERBOSE,
)
_DECLARATION = re.compile(rf"{_COMMENT}|<!ENTITY\s++([^\s>]*+)\s*+({_QUOTED})?")


class Element(Struct):
    at: int
    name: str  # without its namespace, which real files often get wrong
    attributes: dict[str, str]
    children: list["Element"]
    text: str = ""  # its own, outside its children

    def descendants(self) -> Iterator["Element"]:
        for child in self.children:
            yield child
            yield from child.descendants()

    def all(self, *names: str) -> list["Element"]:
        return [child for child in self.children if child.name in names]


def parse_xml(source: Source, entities: Mapping[str, str] | None = None) -> Element:
    """`entities` fill references that the file does not declare, and override those it does."""
    return _Builder(source).build(_Entities(source, entities or {}).expanded_text())


class _Entities:
    def __init__(self, source: Source, given: Mapping[str, str]) -> None:
        self.source, self.given = source, given
        self.declared: dict[str, str] = {}
        self.used: set[str] = set()
        self.missing: dict[str, int] = {}
        self.size = 0

    def expanded_text(self) -> str:
        text, start = self.source.text, 0
        head = ""
        if doctype := _DOCTYPE.match(text):
            self.declare(*doctype.span(1))
            head, start = text[: doctype.start(1)] + re.sub(".", " ", doctype[1]), doctype.end()
        body = _REFERENCE.sub(lambda each: self.value(each, start + each.start(), 0), text[start:])
        if self.missing:
            example = ",".join(f"{name}=..." for name in sorted(self.missing))
            cause = "this template has entities with no value"
            raise self.source.error(min(self.missing.values()), cause, f"add --entities {example}")
        for name in sorted(self.given.keys() - self.used):
            self.source.warn(0, f"the entity {name} has no effect: the file has no &{name};")
        return head + body

    def declare(self, start: int, end: int) -> None:
        for match in _DECLARATION.finditer(self.source.text, start, end):
            if match[1] is not None and (not match[2] or match[1] == "%"):
                cause = "external entities and parameter entities are refused"
                raise self.source.error(match.start(), cause, "give the value in quotes")
            if match[1]:
                self.declared.setdefault(match[1], match[2][1:-1])

    def value(self, reference: re.Match[str], at: int, depth: int) -> str:
        if not (name := reference[1]) or name in _PREDEFINED:
            return reference[0]
        if name in self.given:
            self.used.add(name)
            text = self.given[name].replace("&", "&amp;").replace("<", "&lt;")
        elif (declared := self.declared.get(name)) is None:
            self.missing.setdefault(name, at)
            return ""
        else:
            text = declared
        self.size += len(text) + 50  # so that many empty ones count too
        if self.size > MAX_EXPANSION or depth > MAX_NESTING:
            cause = f"the entity {name} refers to itself, or the entities expand too far"
            raise self.source.error(at, cause, "an entity bomb is refused")
        text = _REFERENCE.sub(lambda each: self.value(each, at, depth + 1), text)
        # Quotes must not end an attribute, and line numbers must not move.
        if "<" not in text:
            text = text.replace('"', "&#34;").replace("'", "&#39;").replace("\n", "&#10;")
        return text


class _Builder:
    def __init__(self, source: Source) -> None:
        self.source = source
        self.open: list[tuple[Element, list[str]]] = [(Element(0, "", {}, []), [])]
        self.skipped_lines = 0
        self.parser = expat.ParserCreate("utf-8", " ")
        self.parser.buffer_text = True
        self.parser.StartElementHandler = self.start
        self.parser.EndElementHandler = self.end
        self.parser.CharacterDataHandler = lambda text: self.open[-1][1].append(text)
        self.parser.StartDoctypeDeclHandler = self.refuse_doctype

    def build(self, text: str) -> Element:
        body = text.lstrip()  # XML allows nothing before its declaration, but editors add lines
        self.skipped_lines = text.count("\n", 0, len(text) - len(body))
        try:
            self.parser.Parse(body.encode(errors="replace"), True)
        except expat.ExpatError as error:
            raise self.syntax_error(error) from None
        return self.open[0][0].children[0]

    def here(self) -> int:
        starts = self.source.line_starts
        line = min(self.parser.CurrentLineNumber + self.skipped_lines, len(starts))
        end = starts[line] - 1 if line < len(starts) else len(self.source.text)
        return min(starts[line - 1] + self.parser.CurrentColumnNumber, end)

    def start(self, name: str, attributes: dict[str, str]) -> None:
        if len(self.open) > MAX_NESTING:
            raise self.source.error(self.here(), f"this is nested over {MAX_NESTING} deep")
        local = {key.rpartition(" ")[2]: value for key, value in attributes.items()}
        element = Element(self.here(), name.rpartition(" ")[2], local, [])
        self.open[-1][0].children.append(element)
        self.open.append((element, []))

    def end(self, _: str) -> None:
        element, pieces = self.open.pop()
        element.text = "".join(pieces)

    def refuse_doctype(self, *_: object) -> None:
        raise self.source.error(self.here(), "this DOCTYPE cannot be read", "check its quotes")

    def syntax_error(self, error: expat.ExpatError) -> PlacedError:
        cause, inside = expat.ErrorString(error.code), self.open[-1][0]
        if cause == expat.errors.XML_ERROR_UNBOUND_PREFIX:
            hint = "declare it with xmlns:PREFIX on the root element"
        elif not inside.name:
            hint = "there must be nothing but comments outside the root element"
        elif cause in (expat.errors.XML_ERROR_TAG_MISMATCH, expat.errors.XML_ERROR_NO_ELEMENTS):
            hint = f"<{inside.name}> at {self.source.place(inside.at)} is not closed"
        else:
            hint = "in text, write &amp; for & and &lt; for <"
        return self.source.error(self.here(), f"XML error, {cause}", hint)
