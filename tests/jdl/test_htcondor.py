import pytest

from pilotage_common.data import DataInput
from pilotage_common.resources import Needs
from pilotage_common.spec import Command
from pilotage_common.units import DAY, GB, KB, MB
from pilotage_jdl.expressions import compile_expression

RUN = "executable = run\n"


def test_a_thousand(real):
    jobs = real("condor/cern-lhe-1000.jdl")
    assert (len(jobs), jobs[999].command) == (1000, Command("fullsim.sh", ("999",)))
    assert (jobs[5].stdout, jobs[5].retries, len(jobs[5].sandbox)) == ("7_5.out", 2, 7)
    assert (jobs[5].needs.memory, jobs[5].needs.ttl) == (10 * GB, DAY)
    assert jobs[5].stored[0].files == ("JME-RunIISummer20UL17MiniAODv2-5.root",)


def test_queue_from(real):
    (job,) = real("condor/bonn-ann.jdl")
    assert job.command.arguments == ("6", "180", "6", "40", "1", "100")
    assert (job.needs, job.outputs) == (Needs(memory=6 * GB, disk=5 * GB), ())


def test_queue_in(real):
    jobs = real("condor/cern-queue-in-list.jdl")
    assert [job.command.arguments for job in jobs] == [(f"{105 + n / 5:.1f}",) for n in range(276)]


def test_macro_defaults_and_a_container(real):
    (job,) = real("condor/chtc-macro-defaults.sub", "memory=1GB")
    assert (job.needs.memory, job.needs.disk, job.needs.gpus) == (GB, 500 * MB, 1)
    assert (job.command.executable, job.sandbox) == ("/bin/bash", ("train.sh",))
    assert job.container == "docker://user46/catdog"
    assert job.data == (DataInput("file:///staging/user46/cat_dog/train.zip"),)


def test_units_and_machine_attributes(real):
    (job,) = real("condor/cms-uf.jdl")
    assert (job.needs.disk, job.needs.memory) == (40_000_000 * KB, 5000 * MB)
    assert (job.outputs, job.skip_unchanged) == (("*",), True)
    requirements = compile_expression(real("condor/cms-plt.jdl")[0].needs.requirements)
    pilots = [{"architecture": "x86_64", "memory": memory} for memory in (198, 199)]
    assert list(map(requirements.accepts, pilots)) == [False, True]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("""arguments = "a 'b c' ""d"" 'it''s' ''"\nqueue""", [("a", "b c", '"d"', "it's", "")]),
        ('arguments = a\\"b \\\n# no\n  c\nqueue', [('a"b', "c")]),
        ("x = a\nx = $(x)b\narguments = $(X) $(DOLLAR)(x) $HOME\nqueue", [("ab", "$(x)", "$HOME")]),
        ("arguments = $(Process)\nqueue\narguments = x$(ProcId)\nqueue", [("0",), ("x1",)]),
        ("arguments = $(Item)$(Step)\nqueue 2 in (a, b)", [("a0",), ("a1",), ("b0",), ("b1",)]),
        ("arguments = $(b) $(a)\nqueue a, b from (\n1, x y\n2\n)", [("x", "y", "1"), ("2",)]),
        ("arguments = $(x)\nqueue x in [1:] a b c", [("b",), ("c",)]),
        ("n = $(Process) + 9\narguments = $INT(n,%03d)\nqueue 2", [("009",), ("010",)]),
        ("arguments = $CHOICE(Process, a, b)\nqueue 1 + 1", [("a",), ("b",)]),
        ("arguments = $Fn(f) $(Row)\nqueue f matching files *.dat", [("a", "0"), ("b", "1")]),
        ("arguments = $(x)\nqueue x from a.dat", [("1",), ("2",)]),
    ],
)
def test_arguments_of_each_job(read, jobs, tmp_path, text, expected):
    for name in ("a.dat", "b.dat"):
        (tmp_path / name).write_bytes(b"\xef\xbb\xbf1\r\n\r\n2\r\n")
    description = read(RUN + text)
    assert [job.command.arguments for job in jobs(description)] == expected
    assert description.warnings == ()


def test_a_large_queue_is_one_part(read):
    (part,) = read(RUN + "name = a$(Process)\noutput = $(name).txt\nqueue 1000000").parts
    assert part.job(999_999).stdout == "a999999.txt"


def test_needs_can_differ(read, jobs):
    found = jobs(read(RUN + "request_memory = $(m) * 1024\nqueue m in 1 2"))
    assert [job.needs.memory for job in found] == [GB, 2 * GB]


def test_environment_and_files(job, monkeypatch):
    monkeypatch.setenv("MY_A", "a")
    spec = job(
        RUN
        + """environment = "B='x y' C=$ENV(MY_A)"\ngetenv = MY_*\ninitialdir = d
        input = in/x\ntransfer_input_files = e/, f\nqueue"""
    )
    assert spec.environment == {"MY_A": "a", "B": "x y", "C": "a"}
    assert (spec.sandbox, spec.stdin) == (("run", "d/e/*", "d/f", "d/in/x"), "x")


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("universe = parallel\nqueue", "MPI across nodes"),
        ("universe = vanilla", "no job is queued"),
        ("request_memory = lots\nqueue", "2:1: request_memory: 'lots' is not a number"),
        ("a = $(b)\nb = $(a)\nqueue", "refers to itself"),
        ("a = xx\n" + "a = $(a)$(a)\n" * 40 + "queue", "grows too large"),
        ("arguments = $$(Memory)\nqueue", "is not supported"),
        ("queue x from ls |", "from a command"),
        ("queue x in (\na", "never ends"),
        ("queue x from absent.txt", "No such file"),
    ],
    ids=lambda value: value[:20],
)
def test_refusal(refusal, text, words):
    assert words in refusal(RUN + text)


def test_a_misspelt_command(read):
    (warning,) = read(RUN + "request_memroy = 1\nqueue 2").warnings
    assert warning.endswith("did you mean request_memory?")
