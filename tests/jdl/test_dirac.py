import pytest

from pilotage_common.data import DataInput, StoredOutput
from pilotage_common.resources import Needs
from pilotage_common.spec import Command
from pilotage_common.units import GB

RUN = 'Executable = "run"; JobType = User;\n'


def test_hello(real):
    (job,) = real("jdl/dirac/iris-hello.jdl")
    assert job.command == Command("/bin/echo", "'Hello World'")
    assert job.needs == Needs(cpu_time=100, platforms=("EL7",))
    assert job.outputs == ("std.out", "std.err")


def test_parametric_range(real):
    jobs = real("jdl/dirac/doc-parametric-range.jdl")
    assert [job.command.arguments for job in jobs] == [str(n) for n in range(1, 40, 2)]
    assert (jobs[3].name, jobs[19].stdout) == ("Parametric_03", "StdOut_19")


def test_named_sequences_without_quotes(real):
    jobs = real("jdl/dirac/api-parametric-unquoted.jdl")
    assert len(jobs) == 3
    assert [each.source for each in jobs[1].data] == [f"lfn:/lhcb/data/data{n}" for n in (3, 4)]
    assert "-p JOB_ID=2 " in jobs[1].command.arguments
    assert jobs[1].sandbox == ("jobDescription.xml",)


def test_catalogue_files(real):
    (job,) = real("jdl/dirac/doc-lfn-sandbox.jdl")
    assert job.sandbox == ("testJob.sh",)
    assert job.data == (DataInput("lfn:/vo.formation.idgrilles.fr/user/u/user23/test.txt"),)
    assert job.stored == (StoredOutput(("StdOut",), "lfn:7.0/", storage=("M3PEC-disk",)),)


def test_where(real):
    (job,) = real("jdl/dirac/doc-api-generated.jdl")
    assert job.needs == Needs(
        cpu_time=21600, sites=("LCG.IN2P3.fr",), banned_sites=("LCG.ABCD.fr", "LCG.EFGH.fr"),
        priority=1,
    )  # fmt: skip
    assert job.environment == {"MYVARIABLE": "TEST"}
    (job,) = real("jdl/dirac/api-workflow-site-any.jdl")
    assert (job.needs.sites, job.command.expand) == ((), True)
    assert real("jdl/dirac/doc-surf-parametric.jdl")[2].stdout == "StdOut_7.2"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Parameters = 3", "1 1 1"),
        ("Parameters = 3; ParameterStart = 1; ParameterStep = 1; ParameterFactor = 2", "1 3 7"),
        ("Parameters = 2; ParameterStart = 0.5; ParameterStep = 0.25", "0.5 0.75"),
        ('Parameters = {007, "%n", b}', "007 %n b"),
    ],
)
def test_sequences(read, jobs, text, expected):
    found = jobs(read(RUN + 'Arguments = "%s";' + text))
    assert " ".join(job.command.arguments for job in found) == expected


def test_a_parameter_can_be_local_or_remote(read, jobs):
    local, remote = jobs(read(RUN + 'InputSandbox = "%s"; Parameters = {"a", "LFN:/b"}'))
    assert (local.sandbox, remote.sandbox, remote.data) == (("a",), (), (DataInput("lfn:/b"),))


def test_tags_that_are_resources(job):
    needs = job(RUN + "Tags = {8Processors, 16GB, GPU, MultiProcessor}").needs
    assert needs == Needs(cores=8, memory=16 * GB, tags=("GPU",))


@pytest.mark.parametrize("gap", ["\n", " "])
def test_a_lost_semicolon_does_not_lose_the_array(refusal, gap):
    assert "semicolon is missing" in refusal(f"{RUN}JobName = a{gap}Parameters = 20;")


def test_lists_of_differing_lengths(refusal):
    assert "2 and 3 jobs" in refusal(RUN + "Parameters = 3; Parameters.A = {1, 2}")
