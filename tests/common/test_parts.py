from msgspec import msgpack

from pilotage_common.data import DataInput, DataList, ListFormat, StoredOutput
from pilotage_common.parts import Counter, Extra, Identity, Part, Values, used_variables
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, InputFile, JobSpec, Pinning


def test_each_kind_of_variable():
    variables = {"A": Counter(5, 2, 3), "B": Values(("x", "A")), "AB": Identity("job")}
    variables |= {"C": Identity("submission"), "D": Identity("number")}
    part = Part(JobSpec(Command("run", "A B AB C D")), 2, variables)
    assert part.job(1, submission=17, first=10).command.arguments == "007 A 17.11 17 170000011"


def test_placeholders_reach_all_text_but_needs_and_stored_files():
    def spec(text):
        return JobSpec(
            Command(text, (text,)),
            needs=Needs(sites=("Q",)),
            environment={text: text},
            inputs=(InputFile("Q", "0" * 64), InputFile(text, text=text)),
            pinning=Pinning.COMPACT,
            data_list=DataList(text, ListFormat.TEXT),
            stored=(StoredOutput((text,), text),),
        )

    assert Part(spec("Q"), 4, {"Q": Counter()}).job(3) == spec("3")


def test_extras_are_added_as_they_are_and_survive_the_wire():
    spec = JobSpec(Command("run"), data=(DataInput("lfn:/N"),))
    part = Part(spec, 2, {"N": Counter()}, (Extra(), Extra(data=(DataInput("lfn:/N"),))))
    part = msgpack.decode(msgpack.encode(part), type=Part)
    assert [each.source for each in part.job(1).data] == ["lfn:/1", "lfn:/N"]


def test_unused_variables_are_found():
    variables = {"A": Counter(), "B": Counter()}
    assert list(used_variables(JobSpec(Command("run"), outputs=("B",)), variables)) == ["B"]


def test_only_named_variables_expand():
    environment = {"A": "${X}", "B": "${A} ${X} ${NONE}$${X}"}
    spec = JobSpec(Command("run"), environment=environment, expanded=("B",))
    assert spec.environment_over({"X": "x"}) == {"X": "x", "A": "${X}", "B": "${X} x ${X}"}
