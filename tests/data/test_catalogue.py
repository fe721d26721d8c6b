"""Names, owners and queries, through `pilotage data`."""

import pytest

from pilotage import ForbiddenError, InvalidError, NotFoundError, RefusedError
from pilotage_common.addresses import catalogue_path, check_address
from pilotage_common.catalogue import MAX_BATCH, Entry, Replica
from pilotage_jdl.file_sets import parse_query
from support.grid import until

ELSEWHERE = (Replica("file:///nowhere"),)


def entry(name, **metadata):
    return Entry(name, 1, "adler32:00000001", ELSEWHERE, metadata)


@pytest.mark.parametrize(
    ("address", "words"),
    [
        ("lfn:/a/../b", r"holds '\.\.'"),
        ("davs://localhost/a/%2E%2E/b", r"holds '\.\.'"),
        ("file://host/a", "not an absolute path"),
        ("file:a", "not an absolute path"),
        ("https:///a", "neither a URL"),
        ("https://localhost:port/a", "neither a URL"),
        ("https://me:secret@localhost/a", "holds a password"),
        ("lfn:a\nb", "control character"),
        ("lfn:" + "a" * 5000, "longer than"),
    ],
)
def test_a_bad_address_is_refused(address, words):
    with pytest.raises(InvalidError, match=words):
        check_address(address)


def test_a_name_has_one_spelling():
    assert catalogue_path("lfn:/a//./b/", "ann") == "/a/b"
    assert catalogue_path("lfn:b", "ann") == catalogue_path("b", "ann") == "/home/ann/b"


def test_an_unknown_scheme_is_named_by_check_and_refused_by_submit(site):
    file = site.job_file("true", 'DataInputs = "gsiftp://localhost/a";')
    assert site.json("check", file)["unsupported"] == ["transfers by gsiftp"]
    assert "does not speak gsiftp" in site.cli("submit", file, status=2).stderr


def test_the_commands(person, tmp_path, shared):
    user = person()
    (tmp_path / "run/sub").mkdir(parents=True)
    for name in ("run/a&b.txt", "run/sub/é.txt"):
        (tmp_path / name).write_text(name)
    user.cli("data", "put", tmp_path / "run", "raw/", "--meta", "Run=7")
    home = f"/home/{user.name}"
    listed = [each["name"] for each in user.json("data", "ls", "raw/run")]
    assert listed == [f"{home}/raw/run/sub/", f"{home}/raw/run/a&b.txt"]
    (kept := shared / "disk/registered").write_text("Wikipedia")
    [known] = user.json("data", "register", "raw/old", f"file://{kept}", "--meta", "run=10")
    assert (known["size"], known["replicas"][0]["element"]) == (9, "Disk")
    assert [each["name"] for each in user.json("data", "find", "raw", "run>8")] == [known["name"]]
    user.data.register([Entry("adler", 9, "adler32:11e60398", (Replica(f"file://{kept}"),))])
    assert user.read("adler") == "Wikipedia"
    user.cli("data", "get", "raw", tmp_path / "back")
    assert (tmp_path / "back/run/sub/é.txt").read_text() == "run/sub/é.txt"
    assert "add --recursive" in user.cli("data", "rm", "raw", status=2).stderr
    user.cli("data", "rm", "raw", "-r")
    assert "no file or folder" in user.cli("data", "ls", "raw", status=1).stderr
    assert kept.exists()


def test_a_name_keeps_its_content_unless_it_is_replaced(person):
    user = person()
    user.put("a/f", "one")
    assert user.put("a/f", "one", metadata={"k": "v"}).metadata == {"k": "v"}
    for name, words in (("a/f", "other content"), ("a", "is a folder"), ("a/f/g", "is a file")):
        with pytest.raises(RefusedError, match=words):
            user.put(name, "two")
    job, _ = user.run("echo two > f", 'DataOutputs = [Files = "f"; To = "lfn:a/"];')
    assert (job.reason, job.fault) == ("output", "job") and user.read("a/f") == "one"
    user.put("a/f", "two", replace=True)
    assert user.read("a/f") == "two"


def test_homes_are_private_and_a_groups_folder_is_its_members(person):
    owner, colleague, stranger = person("cms"), person("cms"), person()
    private = owner.put("notes", "mine")
    owner.put("/cms/shared", "ours")
    assert stranger.run("cat shared", 'DataInputs = "lfn:/cms/shared";')[1] == "ours"
    with pytest.raises(NotFoundError):
        stranger.read(private.name)
    assert all(each.owner != owner.name for each in stranger.data.find("/home"))
    assert not list(stranger.data.ls(f"/home/{owner.name}")) + list(stranger.data.ls("/home"))
    assert stranger.run("true", f'DataInputs = "lfn:{private.name}";')[0].reason == "input"
    with pytest.raises(RefusedError, match="must be uploaded"):
        stranger.data.register([Entry("copy", private.size, private.checksum, (Replica(""),))])
    for forbidden in (
        lambda: stranger.put("/cms/new", "x"),
        lambda: stranger.submit("true", 'DataOutputs = [Files = "a"; To = "lfn:/cms/"];'),
        lambda: colleague.put("/cms/shared", "x", replace=True),
        lambda: colleague.data.rm(["/cms/shared"]),
    ):
        with pytest.raises(ForbiddenError):
            forbidden()


def test_queries_and_listings_go_past_a_page(person):
    data, count = person().data, MAX_BATCH + 100
    data.register(entry(f"set/{n}", run=str(n), kind=f"Raw{n % 2}") for n in range(count))
    data.register([entry("set/5x/deep")])
    assert len(list(data.ls("set"))) == len(list(data.find("set"))) == count + 1
    for conditions, found in {
        "run>=2000,kind=raw1": 50,
        "run=7||9": 2,
        "kind!~raw": 1,
        "filename~dee": 1,
        "run<10": 10,
    }.items():
        assert len(list(data.find(parse_query(f"set/?{conditions}")))) == found


def test_a_file_outlives_its_job_and_a_restart(new_grid, person):
    grid = new_grid(retention=1)
    grid.start_pilot()
    user = person(grid=grid)
    user.submit("echo kept > f", 'DataOutputs = [Files = "f"; To = "lfn:f"];')
    until(lambda: "deleted" in grid.central.log, "the job to be deleted")
    user.data.rm([gone := user.put("other", "gone")])
    until(lambda: not list(grid.home.rglob(gone.digest)), "a sweep")
    grid.central.crash()
    grid.start_central()
    assert user.read("f") == "kept\n"
