"""Paths and globs on the submitter's machine become named, hashed inputs."""

import os
from hashlib import sha256

import pytest

from pilotage import Command, Counter, InvalidError, JobSpec, Part, prepare_jobs, prepare_text
from pilotage_common.parts import Identity


@pytest.fixture
def folder(tmp_path):
    for name in ("a.txt", "b.txt", ".hidden.txt", "data/x", "data/deep/y", "other/a.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(name)
    (tmp_path / "data/empty").mkdir()
    return tmp_path


def resolved(folder, *sandbox, executable="/bin/true", **part):
    spec = JobSpec(Command(executable), sandbox=sandbox)
    return prepare_jobs(Part(spec, **part), folder=folder).parts[0]


def names(part, index=0):
    return sorted(file.name for file in part.job(index).inputs)


@pytest.mark.parametrize(
    ("sandbox", "expected"),
    [
        (["data/deep/y"], ["y"]),
        (["*.txt"], ["a.txt", "b.txt"]),
        ([".*.txt"], [".hidden.txt"]),
        (["*.txt", "a.txt"], ["a.txt", "b.txt"]),
        (["data/"], ["data/deep/y", "data/empty/", "data/x"]),
        (["data/**/y"], ["y"]),
    ],
)
def test_inputs_land_under_their_base_names(folder, sandbox, expected):
    assert names(resolved(folder, *sandbox)) == expected


def test_paths_may_be_absolute_or_lead_upwards(folder):
    part = resolved(folder / "data", "../a.txt", f"{folder}/b.*")
    assert names(part) == ["a.txt", "b.txt"]


def test_a_link_travels_as_its_content_and_modes_are_kept(folder):
    (folder / "a.txt").chmod(0o755)
    (folder / "link").symlink_to("a.txt")
    link, plain = resolved(folder, "link", "b.txt").spec.inputs
    assert (link.name, link.digest) == ("link", sha256(b"a.txt").hexdigest())
    assert (link.executable, plain.executable) == (True, False)


@pytest.mark.parametrize(
    ("sandbox", "cause"),
    [
        (["a.txt", "other/a.txt"], "would both be called 'a.txt'"),
        (["a.txt", "clash/a.txt"], "'a.txt' would be both a file and a folder"),
        (["absent"], "absent: No such file"),
        (["*.root"], "matches no file"),
        (["dangling"], "dangling: No such file"),
        (["itself"], "itself: Too many levels"),
        (["data"], "up is a link to a folder that holds it"),
        (["pipe"], "neither a file nor a folder"),
        ([""], "cannot be the path"),
    ],
)
def test_bad_inputs_are_refused_by_name(folder, sandbox, cause):
    (folder / "clash/a.txt/inner").mkdir(parents=True)
    (folder / "dangling").symlink_to("nowhere")
    (folder / "itself").symlink_to("itself")
    (folder / "data/deep/up").symlink_to("..")
    os.mkfifo(folder / "pipe")
    with pytest.raises(InvalidError, match=cause):
        resolved(folder, *sandbox)


@pytest.mark.parametrize(
    ("executable", "shipped"),
    [("./a.txt", ["a.txt"]), ("data/x", ["data/x"]), ("echo", []), ("data", []), ("/bin/sh", [])],
)
def test_an_executable_beside_the_job_file_is_shipped(folder, executable, shipped):
    part = resolved(folder, executable=executable)
    assert names(part) == shipped
    assert all(file.executable for file in part.spec.inputs)


def test_an_executable_above_the_job_file_travels_by_its_base_name(folder):
    part = resolved(folder / "data", executable="../b.txt")
    assert (part.spec.command.executable, names(part)) == ("b.txt", ["b.txt"])


def test_placeholders_give_each_job_its_own_inputs(folder):
    for index in range(3):
        (folder / f"in{index}").write_text(str(index))
    part = resolved(folder, "a.txt", "in@", count=3, variables={"@": Counter()})
    assert [file.name for file in part.spec.inputs] == ["a.txt"]
    assert [names(part, index) for index in range(3)] == [["a.txt", f"in{n}"] for n in range(3)]


def test_an_id_cannot_name_an_input(folder):
    with pytest.raises(InvalidError, match="not known yet"):
        resolved(folder, "in%j", variables={"%j": Identity("job")})


def test_a_shared_sandbox_is_listed_once_for_a_million_jobs(folder):
    text = 'Executable = "a.txt"; Arguments = "_INDEX_"; InputSandbox = {"data"}; Count = 1000000;'
    [part] = prepare_text(text, folder=folder).parts
    assert (part.count, len(part.spec.inputs), part.extras) == (1_000_000, 4, ())
