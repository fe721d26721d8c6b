import pytest

from pilotage_common.checks import check_parts, check_relative_path
from pilotage_common.data import DataInput, NodeOutputs, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Dependency, Extra, Part, Values
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, InputFile, JobSpec


def spec(**fields):
    return JobSpec(Command("run"), **fields)


@pytest.mark.parametrize("name", ["", ".", "./", "/a", "..", "a/../../b", "a\0", "a" * 5000])
def test_a_path_cannot_leave_its_folder(name):
    with pytest.raises(InvalidError):
        check_relative_path(name)


@pytest.mark.parametrize(
    ("parts", "words"),
    [
        ([], "holds 1 to"),
        ([Part(spec(), MAX_JOBS)] * 2, "holds 1 to"),
        ([Part(spec(), 2, {"X": Values(("a",))})], "one value for each"),
        ([Part(spec(stdout="X"), 2, {"X": Values(("a", "../b"))})], "inside the job's folder"),
        ([Part(spec(stdin="X"), 2, {"X": Values(("a", "\0"))})], "NUL"),
        ([Part(spec(), 2, extras=(Extra(), Extra((InputFile("/a"),))))], "inside the job's"),
        (
            [Part(spec(), 2, extras=(Extra(), Extra(data=(DataInput("x", "/", listed=True),))))],
            "inside",
        ),
        ([Part(spec(needs=Needs(cores=2, max_cores=1)))], "runs backwards"),
        ([Part(spec(needs=Needs(memory=2, memory_limit=1)))], "above MemoryLimit"),
        ([Part(spec(environment={"A=": ""}))], "environment variable"),
        ([Part(spec(inputs=(InputFile("a"),), data=(DataInput("lfn:/b/a"),)))], "two inputs"),
        ([Part(spec(inputs=(InputFile("stdout"),)))], "both an input and"),
        ([Part(spec(data=(DataInput("https://h/..", listed=True),)))], "inside the job's folder"),
        ([Part(spec(stored=(StoredOutput(("../a",), "lfn:/b/"),)))], "inside the job's folder"),
        ([Part(spec(), after=(Dependency(1),))], "not in the submission"),
        ([Part(spec(), name="a", after=(Dependency(0),))], "cycle: a -> a"),
        ([Part(spec(), name="a"), Part(spec(node_outputs=(NodeOutputs("a"),)))], "must follow"),
    ],
)
def test_refusal(parts, words):
    with pytest.raises(InvalidError, match=words):
        check_parts(parts)


def test_listed_inputs_may_share_a_name():
    data = tuple(DataInput(f"lfn:/{n}/same.root", listed=True) for n in range(2))
    check_parts([Part(spec(data=data))])
    with pytest.raises(InvalidError, match="two inputs"):
        check_parts([Part(spec(data=tuple(DataInput(each.source) for each in data)))])
