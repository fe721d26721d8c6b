"""Every real file: read, converted, retyped, and damaged."""

import csv
import random
import re
import time

import pytest

from pilotage_common.errors import InvalidError
from pilotage_jdl.convert import convert_job_file
from pilotage_jdl.reading import read_job_file, read_job_text
from support.needs import CORPUS, corpus

FOLDERS = {"condor": "htcondor", "jsdl": "jsdl", "sums": "sums"}
FOLDERS |= {f"jdl/{name}": name for name in ("alien", "dirac", "glite")}
MUST_FAIL = {"invalid", "broken", "nothing-to-run", "needs-other-file"}
REFUSED_BY_NAME = "interactive jobs are not supported|MPI across nodes is not supported"


def files(folder):
    """Yields each file with its kinds of fault, and its arguments and entities."""
    with corpus("INVALID.tsv").open() as table:
        rows = list(csv.reader(table, delimiter="\t"))
    for path in sorted(corpus(folder).glob("*.*")):
        faults = {kind: why for name, kind, why in rows if CORPUS / name == path}
        needed = re.search(r"needs (\d) positional|gives: (.*)|$", faults.get("tool-fills", ""))
        arguments = [str(n + 1) for n in range(int(needed[1] or 0))]
        entities = {k: "=1" if k == "FILEN" else "1" for k in re.findall(r"\w+", needed[2] or "")}
        yield path, faults.keys(), arguments, entities


def readable(folder):
    for path, _, arguments, entities in files(folder):
        try:
            yield path, arguments, entities, read_job_file(path, arguments, entities=entities)
        except InvalidError:
            continue


@pytest.mark.parametrize("folder", FOLDERS)
def test_each_file_is_read_or_explained(folder):
    for path, faults, arguments, entities in files(folder):
        try:
            description = read_job_file(path, arguments, entities=entities)
        except InvalidError as error:
            assert re.match(rf"{re.escape(str(path))}:\d+:\d+: ", str(error))
            excused = faults & {*MUST_FAIL, "unfilled-template"}
            assert excused or re.search(REFUSED_BY_NAME, str(error)), error
            continue
        assert not faults & MUST_FAIL, path
        assert description.warnings or "suspect" not in faults, path
        if description.dialect != FOLDERS[folder]:  # it uses only what we have too
            own = read_job_file(path, dialect=FOLDERS[folder])
            assert (description.dialect, description.parts) == ("pilotage", own.parts)


@pytest.mark.parametrize("folder", FOLDERS)
def test_line_ends_a_bom_and_blank_lines_change_nothing(folder):
    for path, arguments, entities, clean in readable(folder):
        text = "\ufeff\r\n" + path.read_text().replace("\n", "\r\n") + "\r\n\r\n"
        assert read_job_text(text, str(path), arguments, entities=entities).parts == clean.parts


@pytest.mark.parametrize("folder", FOLDERS)
def test_our_jdl_expresses_everything(folder):
    for path, arguments, entities, description in readable(folder):
        conversion = convert_job_file(path, "jdl", arguments, entities=entities)
        assert [each for each in conversion.lost if not each.startswith("the job that")] == []
        again = read_job_text(conversion.text, str(path))
        assert again.parts[0].job(0) == description.parts[0].job(0)


SCRAPS = [
    *"\"'\\;,={}[]()<>&#$%/*@:.-\n\t 09",
    "",
    "99999999999",
    "1e999",
    "\u00b2",
    "\u0130",
    "$(",
    "&a;",
]


def damaged(text, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = (rng.randrange(len(text) + 1) for _ in range(2))
        words = list(re.finditer(r'\w+|"[^"\n]*"', text))
        if words and rng.random() < 0.4:
            start, end = rng.choice(words).span()
            word = rng.choice([rng.choice(words)[0], rng.choice(SCRAPS), '""', "{}", "[]", "-1"])
            text = text[:start] + word + text[end:]
        else:
            scrap = rng.choice([rng.choice(SCRAPS), text[other : other + rng.randrange(40)]])
            text = text[:at] + scrap + text[at + rng.choice([0, 0, 1, 10]) :]
    return text


def fuzz(samples, rounds, seed):
    """Any exception but InvalidError fails the test. Returns how many were still readable."""
    rng, survivors = random.Random(seed), 0
    for _ in range(rounds):
        text, arguments, entities = rng.choice(samples)
        text, start = damaged(text, rng), time.process_time()
        try:
            survivors += bool(read_job_text(text, "absent/job", arguments, entities=entities))
        except InvalidError as error:
            assert re.match(r"absent/job:\d+:\d+: ", str(error)), text
        assert time.process_time() - start < 5, text
    return survivors


@pytest.mark.parametrize("folder", FOLDERS)
def test_damaged_files_neither_crash_nor_hang(folder):
    samples = [(path.read_text(), args, entities) for path, _, args, entities in files(folder)]
    assert fuzz(samples, 600, seed=1) > 10


def test_damaged_files_of_our_own():
    samples = [
        (convert_job_file(path, "jdl", arguments, entities=entities).text, (), {})
        for folder in ("jdl/glite", "jdl/alien", "sums")
        for path, arguments, entities, _ in readable(folder)
    ]
    assert fuzz(samples, 600, seed=1) > 10
