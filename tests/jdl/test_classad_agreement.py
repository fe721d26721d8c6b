"""The evaluator against HTCondor's own, on generated expressions."""

import math
import random

import pytest

from pilotage_jdl.classad.parser import parse_expression
from pilotage_jdl.classad.printing import printed
from pilotage_jdl.expressions import ERROR, UNDEFINED, compile_expression
from pilotage_jdl.source import Source

classad2 = pytest.importorskip("classad2", reason="the htcondor package has no wheel here")

PILOT = {"cores": 8, "load": 0.5, "site": "CERN", "idle": True, "tags": ("gpu", "Long")}
NUMBERS = ["0", "1", "2", "3", "7", "-4", "100", "0.0", "2.5", "-1.5", "1e3", "cores", "load"]
STRINGS = ['""', '"a"', '"A"', '"abc"', '"cern"', '"12"', '"3.7"', '"a, b"', '"gpu"', "site"]
OTHERS = ["true", "false", "true", "false", "idle", "undefined", "missing", "error"]
OPERATORS = "+ - * / % == != < <= > >= && || && || is isnt =?= =!= & | ^ << >>".split()  # noqa: SIM905
# HTCondor gives -63 for pow(-4, 3), 0 for -8 >>> 0 and "0" for join("-", "", 0). We do not, so
# those three get narrower operands here.
# Each {} is any scalar; {s}, {n} and {l} lean towards a string, a number and a list.
FORMS = [
    *["!{}", "-{n}", "+{n}", "~{n}", "{} ? {} : {}", "ifThenElse({}, {}, {})", "{l}[{n}]"],
    "{} ?: ({})",
    *[f"is{kind}({{}})" for kind in ("Undefined", "Error", "String", "Integer", "Real", "Boolean")],
    *[f"{name}({{}})" for name in ("int", "real", "floor", "ceiling", "round", "string")],
    *[f"{name}({{l}})" for name in ("size", "sum", "avg", "min", "max", "isList")],
    *["size({s})", "toUpper({s})", "toLower({s})", "strcat({s}, {})", "pow(size({s}), size({l}))"],
    *["substr({s}, {n})", "substr({s}, {n}, {n})", "strcmp({s}, {s})", "stricmp({s}, {s})"],
    *["member({}, {l})", "identicalMember({}, {l})", 'join("-", "a", {})', "7 >>> {n}"],
    *['regexp("^[a-c]+$", {s})', 'regexp("cer", {s}, "i")', "[a = {}; b = a].b", "[a = {}].c"],
]


def generate(rng, depth, kind=""):
    if kind == "l":
        items = [generate(rng, 0, rng.choice("nns")) for _ in range(rng.randrange(4))]
        return rng.choice(["tags", *["{" + ", ".join(items) + "}"] * 4])
    if depth == 0 or rng.random() < (0.6 if kind else 0.15):
        leaning = {"s": STRINGS, "n": NUMBERS}.get(kind) if rng.random() < 0.9 else None
        return rng.choice(leaning or rng.choice([NUMBERS, NUMBERS, STRINGS, OTHERS]))
    if rng.random() < 0.5:
        text = f"{generate(rng, depth - 1)} {rng.choice(OPERATORS)} {generate(rng, depth - 1)}"
    else:
        first, *pieces = rng.choice(FORMS).split("{")
        filled = (piece.partition("}") for piece in pieces)
        text = first + "".join(generate(rng, depth - 1, kind) + rest for kind, _, rest in filled)
    return f"({text})" if kind or rng.random() < 0.6 else text


def reference(ad, text):
    ad["result"] = classad2.ExprTree(text)
    value = ad.eval("result")
    if isinstance(value, classad2.Value):
        return UNDEFINED if value is classad2.Value.Undefined else ERROR
    return value


def same(ours, theirs):
    if type(ours) is float and type(theirs) is float:
        return ours == pytest.approx(theirs) or (math.isnan(ours) and math.isnan(theirs))
    return type(ours) is type(theirs) and ours == theirs


def expressions(count):
    rng, found = random.Random(1), {}
    while len(found) < count:
        found[generate(rng, 3)] = None
    return list(found)


def test_ten_thousand_expressions_agree():
    ad = classad2.ClassAd({k: list(v) if k == "tags" else v for k, v in PILOT.items()})
    results = [
        (text, compile_expression(text).evaluate(PILOT), reference(ad, text))
        for text in expressions(10_000)
    ]
    assert [each for each in results if not same(*each[1:])] == []
    assert sum(ours not in (ERROR, UNDEFINED) for _, ours, _ in results) > 4000


def test_printing_keeps_the_meaning():
    for text in expressions(2000):
        again = printed(parse_expression(Source(text, "test")))
        assert same(*(compile_expression(each).evaluate(PILOT) for each in (text, again))), text
