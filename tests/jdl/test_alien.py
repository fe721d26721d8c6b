import pytest

from pilotage_common.data import DataInput, DataList, ListFormat, NodeOutputs, StoredOutput
from pilotage_common.resources import Needs
from pilotage_common.spec import Command
from pilotage_common.units import GB, MB

RUN = 'Executable = "run"; Price = 1;\n'


def test_production(real):
    jobs = real("jdl/alien/ft2-fast-sim.jdl", "1234", "50", "x", "8", "10")
    assert [job.stored[0].to[-10:] for job in jobs] == ["/1234/008/", "/1234/009/", "/1234/010/"]
    assert jobs[0].command == Command("aliroot_fastMC", ("1234", "50", "x", "8"))
    assert (jobs[0].needs.ttl, jobs[0].needs.disk) == (52000, 6000 * MB)
    assert jobs[0].needs.requirements == 'member(other.tags, "PDC08_2")'


def test_the_servers_own_rewrite(real):
    jobs = real("jdl/alien/lpm-production-expanded.jdl")
    assert [job.command.arguments[5] for job in jobs] == ["1", "2", "3", "4", "5"]
    environment = jobs[1].environment
    assert environment["ALIEN_JDL_OUTPUTDIR"] == "/alice/sim/2021/LHC21j7b/244377/002"
    assert environment["ALIEN_JDL_PACKAGES"] == "##".join(jobs[1].needs.packages)
    assert (environment["ALIEN_PROC_ID"], environment["ALIEN_MASTERJOB_ID"]) == ("70000001", "7")
    assert (jobs[1].validation, jobs[1].stored[-1].after_failure) == (
        Command("validation.sh"),
        True,
    )


def test_defaults(real):
    (job,) = real("jdl/alien/jalien-unquoted-output.jdl")
    assert job.needs == Needs(memory_limit=8 * GB, disk=10 * GB, ttl=21600)
    home = "lfn:/localhost/localdomain/user/j/jalien/"
    assert job.data == (DataInput(home + "testscript.sh", executable=True),)
    assert job.stored == (StoredOutput(("stdout",), home + "output_dir_new/"),)


def test_split_by_file(real, catalogue):
    for name in ("a", "b"):
        catalogue.add(f"/alice/data/2018/LHC18q/9/collection/{name}.root")
    _, job = real("jdl/alien/muon-reco.jdl", "9", "x", catalogue=catalogue)
    assert job.command.arguments == ("/alice/data/2018/LHC18q/9/raw/b.root", "x")
    assert job.stored[1].to.endswith("/CINT7v2/9/b/")
    assert (job.stored[1].archive, job.stored[1].copies) == ("root_archive.zip", 2)
    assert (job.data[-1].local_name, job.data[-1].in_place) == ("b.root", False)


def test_split_by_storage_element(real, catalogue):
    for n in range(250):
        catalogue.add(f"/d/{n}", locations=("A",) if n % 5 else ("B",))
    files = "".join(f'<event><file lfn="/d/{n}"/></event>' for n in range(250))
    catalogue.add("/alice/data/2021/OCT/9/raw/CTFs.xml", text=f"<alien>{files}</alien>")
    jobs = real("jdl/alien/o2-async-pass.jdl", "9", catalogue=catalogue)
    shares = [(job.near, sum(e.listed and e.in_place for e in job.data)) for job in jobs]
    assert shares == [(("B",), 50), (("A",), 100), (("A",), 100)]
    assert [job.stored[0].to[-4:] for job in jobs] == ["001/", "002/", "003/"]
    assert (jobs[0].needs.cores, jobs[0].needs.memory_limit) == (8, 64 * GB)
    assert jobs[0].data_list == DataList("wn.xml", ListFormat.XML)


def test_syntax_that_is_not_classad(job):
    spec = job(RUN + 'InputFile = {"LF:/a"\n# $9\n"LF:/b", "LF:/a",}; Arguments = "x\\ //y;"')
    assert [each.source for each in spec.data] == ["lfn:/a", "lfn:/b"]
    assert spec.command.arguments == ("x\\", "//y;")


def test_output_options(job):
    spec = job(RUN + 'OutputDir = "$HOME/o"; Output = "z.zip:a,*.b,@A::B::C,!X::Y::Z,disk=2"')
    assert spec.stored == (
        StoredOutput(("a", "*.b"), "lfn:o/", "z.zip", 3, ("A::B::C",), ("X::Y::Z",)),
    )


@pytest.mark.parametrize(
    ("split", "pattern", "expected"),
    [
        ("file", "#alienfilename/.root//#", "x y z"),
        ("directory", "#aliendir#:#alienlastfilename#", "1:y.root 2:z.root"),
        ("directory", "#alien_split#", "/r/1 /r/2"),
        ("parentdirectory", "#aliendirdir#:#alienallfilename#", "r:x.root,y.root,z.root"),
        ("file", "#ALIENFULLDIR#", "/r/1/x.root /r/1/y.root /r/2/z.root"),
    ],
)
def test_named_files_are_split_offline(read, jobs, split, pattern, expected):
    files = 'InputData = {"LF:/r/1/x.root", "LF:/r/1/y.root", "LF:/r/2/z.root"};'
    found = jobs(read(f'{RUN}{files} Split = "{split}"; SplitArguments = "{pattern}"'))
    assert " ".join(job.command.arguments[0] for job in found) == expected


def test_a_merge_follows_the_split(read, catalogue, jobs):
    catalogue.add("/m.jdl", text='Executable = "m"; Arguments = "$1 $2 $3 $5"; Output = "$3"')
    catalogue.add("bin/m")
    text = (
        RUN
        + """Split = "production:1-3"; Output = "h"; OutputDir = "/o/#alien_counter#";
        Merge = "h:/m.jdl:all"; MergeOutputDir = "/merged" """
    )
    offline = read(text)
    assert (offline.count, offline.needs_catalogue) == (None, True)
    description = read(text, catalogue=catalogue)
    merge = jobs(description)[3]
    assert [each.part for each in description.parts[1].after] == [0]
    assert merge.command == Command("m", ("7", "h", "all", "/o"))
    assert (merge.data[0].source, merge.stored[0].to) == ("lfn:bin/m", "lfn:/merged/")
    assert merge.node_outputs == (NodeOutputs("split", ("h",)),)


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('TTL = "$2"', "2:8: $2 needs 2 arguments"),
        ('TTL = "soon"', "is not a time"),
        ('Split = "production:5-1"', "production:1-10"),
        ('Split = "af"', "is not supported"),
        ('Split = "se"', "nothing to split"),
        ('Arguments = "#alien_countr#"', "is no pattern"),
        ('Arguments = "#alienfilename#"', "needs a split"),
    ],
)
def test_refusal(refusal, text, words):
    assert words in refusal(RUN + text)
