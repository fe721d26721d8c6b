"""Macros in a submit file: $(name), $(name:default), $ENV(), $INT(), $CHOICE() and $F()."""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import PurePosixPath

from msgspec import Struct

from pilotage_common.errors import InvalidError
from pilotage_jdl import values
from pilotage_jdl.expressions import compile_expression
from pilotage_jdl.source import MAX_NESTING, Source

MAX_EXPANSION = 10_000_000  # characters for one job, counting each use of a macro

# The innermost first, so that one macro can name another.
_REFERENCE = re.compile(r"\$(\$|[A-Z_]*+|F[a-z]*+)\(((?:[^()$]|\$(?![\w$]*+\())*+)\)")
_DOLLAR = "\0"  # no job file holds one, so it can stand for $(DOLLAR) until the end


class Macro(Struct, frozen=True):
    at: int
    name: str
    text: str


class Macros:
    def __init__(self, source: Source, given: Iterable[Macro]) -> None:
        self.source = source
        self.defined = {macro.name.lower(): macro for macro in given}
        self.used: set[str] = set()
        self.size = 0

    @property
    def computes(self) -> bool:
        """Whether a function needs a job's values, so that placeholders will not do."""
        pattern = re.compile(r"\$(?!ENV\()\w++\(|\$\([^()$]*+\$\(")
        return any(pattern.search(macro.text) for macro in self.defined.values())

    def define(self, macro: Macro) -> None:
        """A macro that names itself takes its earlier value."""
        key = macro.name.lower()
        earlier = self.defined.pop(key, Macro(0, "", "")).text
        pieces = re.split(rf"(?i)\$\({re.escape(key)}\)", macro.text)
        if len(earlier) * len(pieces) > MAX_EXPANSION:
            raise self.source.error(macro.at, f"{macro.name} grows too large", "simplify it")
        self.defined[key] = Macro(macro.at, macro.name, earlier.join(pieces))

    def expanded(self, given: Mapping[str, str]) -> list[Macro]:
        """Returns the commands. Of two spellings of one command, the later is kept."""
        self.size = 0
        commands = {}
        for key, macro in self.defined.items():
            text = self.expand(macro.text, macro.at, given)
            commands[key.replace("_", "")] = Macro(macro.at, macro.name, text)
        return list(commands.values())

    def expand(self, text: str, at: int, given: Mapping[str, str]) -> str:
        if "$" not in text:
            return text
        with self.source.placing(at):
            return self._expand(text, at, given, 0).replace(_DOLLAR, "$").strip()

    def _expand(self, text: str, at: int, given: Mapping[str, str], depth: int) -> str:
        def value(match: re.Match[str]) -> str:
            result = self._value(match[1], match[2], at, given, depth + 1)
            self.size += len(result) + 50  # so that many empty ones count too
            if self.size > MAX_EXPANSION:
                raise InvalidError("the macros expand too far: simplify them")
            return result.replace("$", _DOLLAR)

        for _ in range(depth, MAX_NESTING):
            text, changes = _REFERENCE.subn(value, text)
            if not changes:
                return text
        raise InvalidError(
            f"a macro refers to itself, or macros are nested over {MAX_NESTING} deep"
        )

    def _value(self, kind: str, body: str, at: int, given: Mapping[str, str], depth: int) -> str:
        def lookup(name: str) -> str | None:
            if (key := name.strip().lower()) in given or key == "dollar":
                return given.get(key, "$")
            if not (macro := self.defined.get(key := re.sub(r"^my\.", "+", key))):
                return None
            self.used.add(key)
            return self._expand(macro.text, at, given, depth)

        if kind in ("", "ENV"):
            name, colon, default = body.partition(":")
            found = os.environ.get(name) if kind else lookup(name)
            if found is None and not colon:
                self.source.warn(at, f"${kind}({name}) is not set, so it is empty")
            return default if found is None else found
        name, *rest = (each.strip() for each in body.split(","))
        subject = lookup(name) or name
        if kind == "INT":
            return _formatted(subject, rest[0] if rest else "%d")
        if kind == "CHOICE":
            items = (lookup(rest[0]) or rest[0]).split(",") if len(rest) == 1 else rest
            return items[values.integer(subject, 0, len(items) - 1)].strip()
        if re.fullmatch("F[pdnxq]*|BASENAME|DIRNAME", kind):
            return _path_part(subject, {"BASENAME": "nx", "DIRNAME": "p"}.get(kind, kind[1:]))
        raise InvalidError(f"${kind}({body}) is not supported: work it out in the job's script")


def number_of(text: str) -> float:
    """Works out arithmetic such as "4 * 1024"."""
    try:
        value = compile_expression(text).evaluate({})
    except InvalidError:
        value = None
    if not isinstance(value, int | float) or not abs(value) < 1e18:
        raise InvalidError(f"{text!r} is not a number: give one, or arithmetic on numbers")
    return value


def _formatted(text: str, pattern: str) -> str:
    if not re.fullmatch(r"[^%]*%0?\d{0,2}[dixX][^%]*", pattern):
        raise InvalidError(f"{pattern!r} is no format for a number: write it like %04d")
    return pattern % int(number_of(text))


def _path_part(text: str, letters: str) -> str:
    path = PurePosixPath(text)
    pieces = {
        "p": text[: text.rfind("/") + 1],
        "d": path.parent.name and path.parent.name + "/",
        "n": path.stem,
        "x": path.suffix,
    }
    result = "".join(v for k, v in pieces.items() if k in letters) if letters.strip("q") else text
    return f'"{result}"' if "q" in letters else result
