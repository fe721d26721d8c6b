"""Text to tokens. DIRAC and AliEn only look like ClassAd, and their differences end here."""

import re
from collections.abc import Iterator
from enum import Enum

from pilotage_jdl.classad.tree import Literal, Name, Special
from pilotage_jdl.source import Source, shortened

Token = tuple[str, Literal | Name]  # the grammar's symbol; a Name carries an operator's text


class Syntax(Enum):
    CLASSAD = "classad"
    DIRAC = "dirac"  # an unquoted value is text
    ALIEN = "alien"  # the same; also, a backslash is no escape and commas may be left out


STRING = r'"(?:[^"\\]++|\\[\s\S])*+"'
COMMENT = r"(?:\#|//)[^\n]*+|/\*[\s\S]*?(?:\*/|\Z)"
_GAP = re.compile(rf"(?:\s++|{COMMENT})*+")
_TOKEN = re.compile(
    rf"""(?P<string>{STRING})|(?P<word>[A-Za-z_]\w*+)
    |(?P<number>(?:\d*\.\d+|\d+\.?)(?:[eE][-+]?\d+)?\w*+)
    |(?P<EQUALITY>==|!=|=\?=|=!=)|(?P<SHIFT><<|>>>?)|(?P<ORDER>[<>]=?)
    |(?P<SIGN>[-+])|(?P<FACTOR>[*/%])|(?P<NOT>[!~])|(?P<mark>&&|\|\||\?:|[][{{}}().,;=?:&|^])""",
    re.VERBOSE | re.ASCII,
)
_KEYWORDS: dict[str, bool | Special] = {"true": True, "false": False} | {
    each.value: each for each in Special
}
ESCAPES = dict(zip("abfnrtv\"'\\?", "\a\b\f\n\r\t\v\"'\\?", strict=True))
_EXPRESSION_ATTRIBUTES = ("requirements", "origrequirements", "rank")


def tokenize(source: Source, syntax: Syntax, start: int, end: int) -> Iterator[Token]:
    text = source.text
    brackets: list[str] = []
    at, last, last_word, wants_text = start, "", "", False
    token: Token
    while (at := _skip_gap(source, syntax, at, end)) < end:
        in_list = brackets[-1:] == ["{"]
        starts_value = wants_text and (last == "=" or (in_list and last in "{,"))
        if starts_value and (bare := _bare_text(text, at, in_list and syntax is Syntax.DIRAC)):
            token, after = ("LITERAL", Literal(at, bare)), at + len(bare)
        else:
            token, after = _next_token(source, syntax, at, end)
        kind, value = token
        if kind == last == "LITERAL" and in_list and syntax is Syntax.ALIEN:
            yield ",", Name(at, ",")
        elif kind == "NAME" and isinstance(value, Name):
            last_word = value.name.lower()
        elif kind == "=":
            wants_text = syntax is not Syntax.CLASSAD and last_word not in _EXPRESSION_ATTRIBUTES
        elif kind in ("{", "[", "("):
            brackets.append(kind)
        elif kind in ("}", "]", ")"):
            del brackets[-1:]
        yield token
        at, last = after, kind
    yield "$END", Name(end, "")


def _skip_gap(source: Source, syntax: Syntax, at: int, end: int) -> int:
    match = _GAP.match(source.text, at, end)
    gap = match[0] if match else ""
    if "/*" in gap:
        for comment in re.finditer(COMMENT, gap):
            if comment[0].startswith("/*") and not comment[0].endswith("*/"):
                raise source.error(at + comment.start(), "this comment never ends", "add */")
    if syntax is Syntax.DIRAC and at and gap.lstrip(" \t").startswith("#"):
        message = "read as a comment, but DIRAC itself takes # only at the start of a line"
        source.warn(at + gap.index("#"), message)
    return at + len(gap)


def _bare_text(text: str, at: int, comma_ends: bool) -> str:
    # It stops before what looks like another attribute, so that a lost semicolon is an error.
    letter = r'[^\s"{}\[\];,]' if comma_ends else r'[^\s"{}\[\];]'
    pattern = rf"(?!,){letter}++(?:[ \t]++(?!#|[\w.]*+\s*+=){letter}++)*+"
    match = re.compile(pattern).match(text, at)
    return match[0] if match else ""


def _next_token(source: Source, syntax: Syntax, at: int, end: int) -> tuple[Token, int]:
    text = source.text
    if syntax is Syntax.ALIEN and text[at] == '"' and (close := text.find('"', at + 1)) > 0:
        return ("LITERAL", Literal(at, text[at + 1 : close])), close + 1
    match = _TOKEN.match(text, at, end)
    if not match:
        if text[at] == '"':
            raise source.error(at, "this string never ends", "a quote is missing here or earlier")
        raise source.error(at, f"unexpected {text[at]!r}", 'put text in plain double quotes, "so"')
    kind, word = match.lastgroup or "", match[0]
    token: Token
    if kind == "string":
        token = "LITERAL", Literal(at, _unescaped(word[1:-1], syntax))
    elif kind == "number":
        token = "LITERAL", Literal(at, _number(source, at, word), word)
    elif kind != "word":
        token = word if kind == "mark" else kind, Name(at, word)
    elif word.lower() in _KEYWORDS:
        token = "LITERAL", Literal(at, _KEYWORDS[word.lower()], word)
    else:
        token = "EQUALITY" if word.lower() in ("is", "isnt") else "NAME", Name(at, word)
    return token, match.end()


def _unescaped(body: str, syntax: Syntax) -> str:
    def character(match: re.Match[str]) -> str:
        # An unknown escape keeps its backslash, which is what a regular expression needs.
        return chr(int(match[1], 8)) if match[1] else ESCAPES.get(match[0][1], match[0])

    if "\\" not in body:
        return body
    if syntax is Syntax.DIRAC:
        return body.replace('\\"', '"')
    return re.sub(r"\\(?:([0-3][0-7]{2}|[0-7]{1,2})|.)", character, body)


def _number(source: Source, at: int, word: str) -> int | float:
    try:
        number = int(word) if word.isdigit() else float(word.replace("_", "?"))
    except ValueError:
        hint = 'a value with a unit goes in quotes, like "4 GB"'
        raise source.error(at, f"{shortened(word)} is not a number", hint) from None
    if number >= (2**63 if isinstance(number, int) else float("inf")):
        raise source.error(at, f"{shortened(word)} is too large", "put it in quotes if it is text")
    return number
