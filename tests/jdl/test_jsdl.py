import pytest

from pilotage_common.data import DataInput, StoredOutput
from pilotage_common.resources import Needs
from pilotage_common.spec import Command
from pilotage_common.units import MB
from pilotage_jdl.expressions import compile_expression


def document(rest="", sweeps="", program="POSIXApplication", extra=""):
    return f"""<JobDefinition><JobDescription><Application><{program}><Executable>run</Executable>
    <Argument>a-b</Argument><Argument>c</Argument>{extra}</{program}></Application>{rest}
    </JobDescription>{sweeps}</JobDefinition>"""


def assignment(match, function):
    return f"<Assignment><DocumentNode><Match>{match}</Match></DocumentNode>{function}</Assignment>"


TWO = '<LoopInteger start="1" end="2"/>'
FIRST = assignment("substring(//p:Argument[1], 1, 1)", TWO)
THIRD = assignment(
    "substring(//p:Argument[1], 3)", "<Values><Value>x</Value><Value>y</Value></Values>"
)


def test_padded_executable(real):
    (job,) = real("jsdl/genesis-padded-executable.jsdl")
    assert (job.command, job.name) == (Command("hess.sh"), "My adder invocation")
    assert (job.data[0].name, job.data[0].executable) == ("hess.sh", True)
    assert job.stored[0] == StoredOutput(("stdout",), "rns:stdout.txt")


def test_the_specifications_example(real):
    (job,) = real("jsdl/xenbee-spec-example.jsdl")
    assert (job.command, job.stdin) == (Command("/bin/ls", ("-lah", "/")), "input.dat")
    assert job.needs == Needs(memory=2 * MB)
    assert job.data[1] == DataInput("http://foo.bar.com/~me/input.dat", "input.dat")


def test_gridway(real):
    (job,) = real("jsdl/gridway-posix.jsdl")
    assert (job.needs.cores, job.needs.memory, job.needs.disk) == (10, 10**7, 5 * 10**8)
    assert (job.stdin, job.stdout, len(job.data), len(job.stored)) == (None, "stdout.7.0", 3, 5)
    requirements = compile_expression(job.needs.requirements)
    pilots = [{"host": h, "site": "", "architecture": "x86_64"} for h in ("a.dacya.ucm.es", "b.es")]
    assert list(map(requirements.accepts, pilots)) == [True, False]


def test_misplaced_resources(real):
    (job,) = real("jsdl/grisu-pbs.jsdl")
    assert (job.command.arguments, job.needs) == (
        ("pbsTest.jsdl",),
        Needs(memory=1024000, min_time=20),
    )


def test_small_files(real):
    assert real("jsdl/unicore-posix-user.jsdl")[0].environment == {"foo": "bar"}
    jobs = real("jsdl/genesis-sweep-100.jsdl")  # XPath counts from 1, whatever its author meant
    assert (len(jobs), jobs[99].command.arguments) == (100, ("100ostname.sh", "i"))


@pytest.mark.parametrize(
    ("sweeps", "expected"),
    [
        (f"<Sweep>{FIRST}{THIRD}</Sweep>", "1-x 2-y"),
        (f"<Sweep>{FIRST}<Sweep>{THIRD}</Sweep></Sweep>", "1-x 1-y 2-x 2-y"),
        (f"<Sweep>{FIRST}</Sweep><Sweep>{THIRD}</Sweep>", "1-b 2-b a-x a-y"),
        (
            '<LoopInteger start="9" end="3" step="-2"><Exception>5</Exception></LoopInteger>',
            "9 7 3",
        ),
        ('<LoopDouble start="0.1" end="0.3" step="0.1"/>', "0.1 0.2 0.3"),
    ],
    ids=["together", "nested", "side by side", "exception", "reals"],
)
def test_sweep(read, jobs, sweeps, expected):
    if sweeps.startswith("<Loop"):
        sweeps = f"<Sweep>{assignment('//Argument[1]', sweeps)}</Sweep>"
    found = jobs(read(document(sweeps=sweeps)))
    assert " ".join(job.command.arguments[0] for job in found) == expected


def test_a_sweep_over_resources(read, jobs):
    resources = "<Resources><TotalCPUCount><Exact>n</Exact></TotalCPUCount></Resources>"
    found = jobs(read(document(resources, f"<Sweep>{assignment('//Exact', TWO)}</Sweep>")))
    assert [job.needs.cores for job in found] == [1, 2]


def test_mpi_within_a_node(job):
    extra = "<NumberOfProcesses>4</NumberOfProcesses><SPMDVariation>x/OpenMPI</SPMDVariation>"
    staging = (
        "<DataStaging><FileName>run</FileName><Source><URI>bin/run</URI></Source></DataStaging>"
    )
    spec = job(document(staging, program="SPMDApplication", extra=extra))
    assert spec.command == Command("mpirun", ("-np", "4", "./run", "a-b", "c"))
    assert (spec.needs.cores, spec.sandbox) == (4, ("bin/run",))


def test_the_hpc_profile_and_unknown_elements(read):
    description = read(document(program="HPCProfileApplication", extra="<Outptu>x</Outptu>"))
    assert description.parts[0].spec.command == Command("run", ("a-b", "c"))
    assert [each.split(": ")[-1] for each in description.warnings] == ["did you mean Output?"]


@pytest.mark.parametrize(
    ("inner", "words"),
    [
        (assignment("//Argument", TWO), "matches 2 elements"),
        (assignment("substring(//Argument[2], 2, 1)", TWO), "lie outside"),
        (FIRST + FIRST, "the same text"),
        (FIRST + assignment("//Argument[2]", '<LoopInteger start="1" end="3"/>'), "same number"),
        (assignment("//Argument[2]", '<LoopInteger start="1" end="3" step="0"/>'), "never ends"),
    ],
    ids=lambda value: value[-12:],
)
def test_refusal(refusal, inner, words):
    assert words in refusal(document(sweeps=f"<Sweep>{inner}</Sweep>"))
