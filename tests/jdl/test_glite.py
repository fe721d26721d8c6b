import os
import subprocess

import pytest

from pilotage_common.data import DataInput, NodeOutputs, StoredOutput
from pilotage_common.spec import Command
from pilotage_jdl.classad.printing import quoted
from pilotage_jdl.reading import read_job_file
from support.needs import corpus, program

RUN = 'JobType = "Normal"; Executable = "run";\n'


def test_parametric_range(real):
    jobs = real("jdl/glite/parametric-range.jdl")
    assert [job.stdout for job in jobs] == [f"echo{n}.out" for n in (0, 2, 4, 6, 8)]
    assert jobs[1].outputs == ("echo2.out", "echo2.err")
    assert (
        jobs[1].environment_over({"PATH": "/p", "HOME": "/h"})["MYPATH2"] == "/p:/bin:/usr/bin:/h"
    )


def test_parametric_list(real):
    jobs = real("jdl/glite/parametric-long-list.jdl")
    assert (len(jobs), jobs[0].command.arguments, jobs[0].retries) == (200, "fastrepo 001", 2)
    assert jobs[199].data[0].local_name == "isindebele_200.tar.gz"
    assert jobs[0].sandbox[2] == "contrib/experiment_template/CMVN.sh"


def test_dag():
    parts = read_job_file(corpus("jdl/glite/dag-inline.jdl")).parts
    assert [(p.name, p.spec.command.executable, [d.part for d in p.after]) for p in parts] == [
        ("nodeA", "/bin/hostname", []),
        ("nodeB", "/bin/date", [0]),
        ("nodeC", "/bin/date", [1]),
    ]


def test_collection_defaults(real):
    jobs = real("jdl/glite/collection-named-nodes.jdl")
    assert [(job.retries, job.start_retries) for job in jobs] == [(17, 13)] * 3
    jobs = real("jdl/glite/collection-random-requirement.jdl")
    assert [job.sandbox for job in jobs[:2]] == [("data/input1.txt",), ("data/Test.sh",)]


def test_whole_node(real):
    (job,) = real("jdl/glite/wholenodes-mpi.jdl")
    assert (job.needs.cores, job.needs.whole_node, job.stdout, job.stderr) == (
        (4, True, "rbf.out", "rbf.out")
    )
    assert job.data[0].source == "lfn:/grid/sagrid/nwu-hlt/NCHLT/NCHLT_2K.tar.gz"


def test_small_files(real):
    assert real("jdl/glite/prologue.jdl")[0].prologue == Command("/bin/false")
    assert real("jdl/glite/fqan-is-true.jdl")[0].needs.requirements == ""
    assert real("jdl/glite/cream-ska.jdl")[0].outputs == ("stdout", "stderror")
    (job,) = real("jdl/glite/environment-with-spaces.jdl")
    assert job.environment == {"ATHENA_RUN_EVENTS": "[(152345L, 216721L)]"}


@pytest.mark.parametrize(
    "value", ["'x y'", '"$A b"', "$A:${A}x$NONE", r"\$A'$A'", r'"a\"b\c"', "5$", "'a'\"'\"$A"]
)
def test_environment_is_what_a_shell_would_export(job, value):
    spec = job(RUN + f"Environment = {quoted('V=' + value)}")
    script = f'export V={value}; printf %s "$V"'
    expected = subprocess.check_output(["/bin/sh", "-c", script], env={"A": "a"}, text=True)
    assert spec.environment_over({"A": "a"})["V"] == expected


def test_remote_files(read):
    description = read(
        RUN
        + """VirtualOrganisation = "cms"; InputSandboxBaseURI = "https://h/in";
        InputSandbox = {"run", "file:///tmp/a"}; OutputSandbox = "o";
        OutputSandboxBaseDestURI = "https://h/out";
        OutputData = {[OutputFile = "d"; LogicalFileName = "lfn:/x/d"; StorageElement = "se"]}"""
    )
    spec = description.parts[0].spec
    assert (description.group, spec.sandbox, spec.outputs) == ("cms", ("/tmp/a",), ())
    assert spec.data == (DataInput("https://h/in/run", executable=True),)
    assert spec.stored == (
        StoredOutput(("o",), "https://h/out/"),
        StoredOutput(("d",), "lfn:/x/d", storage=("se",)),
    )


def test_dag_with_files_groups_and_references(read, tmp_path):
    (tmp_path / "a.jdl").write_text(RUN + 'OutputSandbox = {"x", "y"}')
    parts = read(
        """Type = "dag"; InputSandbox = {"p", "q"}; Nodes = [
        a = [File = "a.jdl"]; b = [File = "a.jdl"];
        c = [Description = [Executable = "c";
            InputSandbox = {root.InputSandbox[1], root.nodes.A.description.OutputSandbox[1]}]];
        Dependencies = {{{a, B}, c}}]"""
    ).parts
    assert [each.part for each in parts[2].after] == [0, 1]
    assert [part.spec.sandbox for part in parts] == [("p", "q"), ("p", "q"), ("q",)]
    assert parts[2].spec.node_outputs == (NodeOutputs("a", ("y",), flat=True),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('JobType = "Interactive"', "interactive jobs are not supported"),
        ("CPUNumber = 8; HostNumber = 2", "MPI across nodes"),
        ("Parameters = 5; ParameterStep = 0", "whole number from 1"),
        ("Parameters = 5; ParameterStart = 5", "gives 0 jobs"),
        ('Environment = "A=`date`"', "needs a shell"),
    ],
)
def test_refusal(refusal, text, words):
    assert words in refusal(RUN + text)


def test_open_mpi_ranks_stay_on_the_jobs_cpus(job):
    spec = job(RUN + "CPUNumber = 3")
    cpu = str(max(os.sched_getaffinity(0)))
    command = [program("taskset"), "-c", cpu, program("mpirun"), "--allow-run-as-root", "-np", "3"]
    command += ["grep", "Cpus_allowed_list", "/proc/self/status"]
    output = subprocess.check_output(command, env=spec.environment_over(os.environ), text=True)
    assert output.split()[1::2] == [cpu] * 3
