import json
import time
from pathlib import Path

import pytest

from pilotage_common.errors import InvalidError
from pilotage_jdl import glue
from pilotage_jdl.classad import build_tables
from pilotage_jdl.expressions import ERROR, UNDEFINED, compile_expression

PILOT = {"site": "CERN", "cores": 8, "memory": 4000, "tags": ("gpu",), "timeleft": 7200.0}


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ('Other.Site == "cern"', True),
        ('other.site is "cern"', False),
        ("other.absent > 1", UNDEFINED),
        ("other.absent > 1 || other.cores == 8", True),
        ("other.absent > 1 && false", False),
        ("other.site > 1", ERROR),
        ('member("GPU", other.tags) && member(other.tags, "gpu")', True),
        ("[a = other.cores; b = a * 2].b", 16),
        ("-7 / 2", -3),
        ("pow(-4, 3)", -64),
        ("-8 >>> 0", -8),
        ('join("-", {"", 0})', "-0"),
        ('split("a, b c")', ("a", "b", "c")),
        ('stringListMember("b", "a, b") && stringListIMember("B", "a:b", ":")', True),
        ('stringListSize("a, b")', 2),
        (r'regexp("^a\.b$", "axb")', False),
        ('regexpMember("^g", other.tags)', True),
        ('fqanMember("VOMS:/a/Role=NULL", {"VOMS:/a"})', True),
        ('fqanMember("VOMS:/a", {"VOMS:/a", "DENY:/a"})', False),
    ],
)
def test_value(text, value):
    assert compile_expression(text).evaluate(PILOT) == value


def test_only_true_accepts_and_only_numbers_score():
    texts = ("true", "1", "other.absent", '"x"', "2.5", "pow(10.0, 999)")
    assert [compile_expression(t).accepts({}) for t in texts] == [True] + [False] * 5
    assert [compile_expression(t).score({}) for t in texts] == [1, 1, 0, 0, 2.5, 0]


def test_clauses_name_what_blocks():
    expression = compile_expression('(other.Cores > 4 && other.gpus > 0) && (x || site == "CERN")')
    assert expression.names == {"cores", "gpus", "x", "site"}
    assert [c.text for c in expression.clauses if not c.accepts(PILOT)] == ["other.gpus > 0"]


def test_a_long_list_of_alternatives_is_not_nesting():
    text = " || ".join(f'other.site == "s{n}"' for n in range(2000))
    assert compile_expression(text).accepts({"site": "s1999"})


DOUBLING = "[a0 = 1;" + "".join(f"a{n + 1} = a{n} + a{n};" for n in range(25)) + "].a25"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("memebr(1, {})", "did you mean member"),
        ("size(1, 2)", "takes 1 arguments"),
        ('regexp("(", "")', "not a regular expression"),
        ("[a = b; b = a].a", "refers to itself"),
        (DOUBLING, "terms"),
        ("!" * 500 + "true", "nested over"),
        ("1 +", "unexpected end"),
        ("1 " * 40_000, "at most"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal(text, cause):
    with pytest.raises(InvalidError, match=cause):
        compile_expression(text)


def test_work_is_bounded():
    start = time.process_time()
    assert not compile_expression('regexp("(a+)+$", other.x)').accepts({"x": "a" * 5000 + "b"})
    growing = '"ab"'
    for _ in range(12):
        growing = f"join({growing}, {{1, 2, 3, 4, 5, 6, 7, 8, 9}})"
    assert compile_expression(growing).evaluate({}) is ERROR
    assert time.process_time() - start < 1


def test_glue_is_answered_in_its_own_units():
    text = """other.GlueCEStateStatus == "Production" && other.GlueCEPolicyMaxCPUTime == 120
        && Member("gpu", other.GlueHostApplicationSoftwareRunTimeEnvironment)
        && other.GlueHostMainMemoryRAMSize == 4000 && other.GlueCEUniqueID == other.site"""
    assert compile_expression(text).accepts(glue.answer(PILOT))
    assert glue.answer({"os": "debian 12"})["gluehostoperatingsystemrelease"] == "12"
    assert glue.answer(PILOT | {"glueceuniqueid": "ce:8443"})["glueceuniqueid"] == "ce:8443"


def test_the_parser_tables_match_the_grammar():
    stored = Path(build_tables.__file__).with_name("tables.json").read_text()
    assert json.loads(stored) == build_tables.build_tables()
