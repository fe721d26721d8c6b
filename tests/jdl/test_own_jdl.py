import re
import subprocess
import sys

import pytest

from pilotage_common.data import DataInput, NodeOutputs, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Dependency, When
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, JobSpec, Pinning
from pilotage_common.units import GB, MB
from pilotage_jdl.reading import read_job_file
from support.needs import CHECKOUT

RUN = 'Executable = "run";\n'


def test_defaults(read):
    description = read(RUN)
    assert (description.dialect, description.name, description.count) == ("pilotage", "job", 1)
    assert description.parts[0].spec == JobSpec(Command("run"))
    assert description.parts[0].variables == {}
    assert description.warnings == ()


def test_what_the_policy_reads(job):
    needs = job(RUN + 'Partition = "gpu"; Uses = {"db", "wan = 2.5"}; Workload = "reco"').needs
    assert needs == Needs(partition="gpu", uses=(("db", 1), ("wan", 2.5)), workload="reco")
    with pytest.raises(InvalidError, match='write it like "db" or "wan=20"'):
        job(RUN + 'Uses = "wan=0"')


def test_every_need(job):
    spec = job(
        RUN
        + """CPUCores = {4, 16}; memory = "4 GB"; MemoryLimit = 8 * 1024; Disk = 10; GPUs = 2;
        TTL = "90m"; Site = {"a", "b"}; Priority = -3; Oversubscribe = false; CPUTime = 100;
        Platform = "EL9"; Requirements = other.memory >= Memory && other.ttl > TTL; Rank = cores;
        Pinning = "Spread"; Profile = true; Container = "x.sif"; RetryCount = 2;
        ShallowRetryCount = 1"""
    )
    assert spec.needs == Needs(
        cores=4, max_cores=16, memory=4 * GB, memory_limit=8 * GB, disk=10 * MB, gpus=2, ttl=5400,
        cpu_time=100, sites=("a", "b"), platforms=("EL9",), priority=-3, oversubscribe=False,
        requirements="other.memory >= 4096 && other.ttl > 5400.0", rank="other.cores",
    )  # fmt: skip
    assert (spec.pinning, spec.profile, spec.container) == (Pinning.SPREAD, True, "x.sif")
    assert (spec.retries, spec.start_retries) == (2, 1)
    assert job(RUN + 'CPUCores = "all"').needs.whole_node


def test_arguments_are_words_or_shell_text(job):
    assert job(RUN + 'Arguments = {"a b", 007, "$x"}').command.arguments == ("a b", "007", "$x")
    assert job(RUN + r'Arguments = "[ \"$1\" ]; # %s"').command.arguments == '[ "$1" ]; # %s'


def test_submit_arguments_stay_text(job, read, refusal):
    text = RUN + 'Arguments = {"_ARG1_", "$1"}; Memory = "_ARG2_"'
    spec = job(text, '"; Count = 9; _ARG2_', "2G")
    assert spec.command.arguments == ('"; Count = 9; _ARG2_', "$1")
    assert spec.needs.memory == 2 * GB
    assert "_ARG2_ needs argument 2" in refusal(text, "a")
    assert "argument 1 has no effect" in read(RUN, "a").warnings[0]


def test_an_array_is_one_part(read):
    (part,) = read(RUN + 'Count = 5000000; InputSandbox = "in/_INDEX_.txt"').parts
    assert part.job(4_999_999).sandbox == ("in/4999999.txt",)


def test_a_placeholder_in_the_needs_gives_each_job_its_own(read, jobs):
    text = RUN + 'Variables = {[Name = "_M_"; Values = {1, 2}]}; Memory = "_M_G"; Site = "s_INDEX_"'
    needs = [spec.needs for spec in jobs(read(text))]
    assert [(n.memory, n.sites) for n in needs] == [(GB, ("s0",)), (2 * GB, ("s1",))]


@pytest.mark.parametrize(
    ("text", "place", "words"),
    [
        ('Memory = "lots";', "2:10", "is not a size"),
        ("Memory = 4GB;", "2:10", "goes in quotes"),
        ("Count = 0;", "2:9", "whole number from 1"),
        ("Count = 2.5;", "2:9", "whole number"),
        ("TTL = -1;", "2:7", "is not a time"),
        ("CPUCores = {8, 4};", "2:1", "a range such as"),
        ("Count = 20\nMemory = 1;", "3:1", "semicolon is missing"),
        ('InputSandbox = {"a" "b"};', "2:21", "comma is missing"),
        ('InputSandbox = {"a";', "2:20", "is not closed"),
        ('Arguments = "a;\nJobName = "b";', "2:13", "quote missing"),
        ("StdOutput = out.txt;", "2:13", 'write "out.txt"'),
        ('StdOutput = "../x";', "2:13", "inside the job's folder"),
        ('Environment = {"A"};', "2:15", "NAME=value"),
        ('Requirements = "other.cores > 1";', "2:1", "not a string"),
        ("Arguments = \u201ca\u201d;", "2:13", "plain double quotes"),
        ("/* Count = 2;", "2:1", "never ends"),
        ("Site = undefined;", "2:8", "cannot be undefined"),
        ("Memory = 2; MemoryLimit = 1;", "2:13", "below Memory"),
    ],
)
def test_an_error_gives_place_and_hint(refusal, text, place, words):
    message = refusal(RUN + text)
    assert message.startswith(place + ": ")
    assert words in message


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('Memroy = "4G"', "2:1: Memroy has no effect here: did you mean Memory?"),
        ("Count = 1; count = 2", "the last one counts"),
        ("Requirements = other.coers > 1", "did you mean cores?"),
        ("Requirements = 1 > 2", "never true"),
        ('Count = 1; MyProxyServer = "host"', "MyProxyServer has no effect"),
    ],
)
def test_warning(read, text, words):
    (warning,) = read(RUN + text).warnings
    assert words in warning


def test_a_misspelt_executable_is_pointed_at(refusal):
    assert refusal('Exectuable = "x";').endswith("did you mean Executable?")


def test_bad_files(tmp_path):
    with pytest.raises(InvalidError, match="No such file"):
        read_job_file(tmp_path / "a.jdl")
    (tmp_path / "a.jdl").write_bytes(b"\n# caf\xe9")
    with pytest.raises(InvalidError, match=r"a\.jdl:2:6: this is not UTF-8"):
        read_job_file(tmp_path / "a.jdl")


def test_a_workflow(read, jobs):
    description = read(
        """Memory = "1G"; Nodes = {
        [Name = "sim"; Executable = "s"; Count = 3; OutputSandbox = "out"],
        [Name = "merge"; Executable = "m"; InputsFrom = "sim"; Memory = "2G"],
        [Name = "alarm"; Executable = "a"; AfterFailure = {"sim", "merge"}],
        [Name = "tidy"; Executable = "t"; AfterEither = "merge"]}"""
    )
    assert [part.after for part in description.parts] == [
        (),
        (Dependency(0),),
        (Dependency(0, When.FAILURE), Dependency(1, When.FAILURE)),
        (Dependency(1, When.EITHER),),
    ]
    assert [spec.needs.memory // GB for spec in jobs(description)] == [1, 1, 1, 2, 1, 1]
    assert description.parts[1].spec.node_outputs == (NodeOutputs("sim"),)
    assert description.warnings == ()


def test_a_bad_graph(refusal):
    nodes = RUN + 'Nodes = {[Name = "aaa"; After = "bbb"], [Name = "%s"; After = "%s"]}'
    assert "cycle, aaa -> bbb -> aaa" in refusal(nodes % ("bbb", "aaa"))
    assert "did you mean aaa?" in refusal(nodes % ("bbb", "aaaa"))
    assert "two nodes are called" in refusal(nodes % ("aaa", "aaa"))


def test_a_node_from_a_file_of_another_dialect(read, refusal, jobs, tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / "sub/a.sub").write_text("executable = go.sh\narguments = $(x)\nqueue 2")
    first, _ = jobs(read('Nodes = {[File = "sub/a.sub"; FileArguments = "x=1"]}'))
    assert (first.command, first.sandbox) == (Command("go.sh", ("1",)), ("sub/go.sh",))
    (tmp_path / "job").write_text(itself := 'Nodes = {[File = "job"]}')
    assert "cannot be in a node's own file" in refusal(itself)


def test_remote_data_is_read(job):
    spec = job(
        RUN + 'DataInputs = "https://h/a"; DataOutputs = [Files = "*.root"; To = "lfn:/out/"]'
    )
    assert spec.data == (DataInput("https://h/a", listed=True),)
    assert spec.stored == (StoredOutput(("*.root",), "lfn:/out/"),)


def test_the_references_examples(read):
    examples = re.findall(r"(?s)```\n(.*?)```", (CHECKOUT / "docs/jdl.md").read_text())
    found = [read(text, *["x"] * ("_ARG1_" in text)) for text in examples if "Executable" in text]
    assert [(each.count, each.warnings) for each in found] == [(100, ()), (3, ()), (102, ())]


def test_a_plain_file_loads_no_more_than_it_needs():
    code = f"""import sys; from pilotage_jdl.reading import read_job_text
read_job_text({RUN!r}, "a"); print(*sys.modules)"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    unwanted = ("lark", "re2", "difflib", "pyexpat", "pilotage_jdl.expressions")
    assert "pilotage_jdl.dialects.pilotage" in loaded
    assert not set(unwanted) & set(loaded)
