"""`pilotage run`, with its private central and pilot."""

import json
import os
import signal

import psutil
import pytest

from support import needs
from support.grid import Service, cli, until, write_job


def run_corpus_file(name, folder):
    done = cli("run", needs.corpus(f"jdl/{name}.jdl"), "--json", cwd=folder)
    assert {job["state"] for job in json.loads(done.stdout)} == {"done"}
    files = {
        str(path.relative_to(folder / "output")): path.read_text()
        for path in (folder / "output").glob("*/*")
    }
    return files, done.stderr


def test_gridpp_lists_its_folder(tmp_path):
    files, _ = run_corpus_file("dirac/doc-gridpp", tmp_path)
    assert files.keys() == {"0/StdOut", "0/StdErr"}
    assert files["0/StdOut"].startswith("total ")


def test_iris_says_hello_whatever_the_platform(tmp_path):
    files, told = run_corpus_file("dirac/iris-hello", tmp_path)
    assert files == {"0/std.out": "Hello World\n", "0/std.err": ""}
    assert "ignoring Platform" in told


def test_a_one_line_file_runs(tmp_path):
    assert run_corpus_file("glite/one-line", tmp_path)[0] == {"0/stdout": "", "0/stderr": ""}


def test_an_environment_value_keeps_its_spaces(tmp_path):
    files, _ = run_corpus_file("glite/environment-with-spaces", tmp_path)
    assert "ATHENA_RUN_EVENTS=[(152345L, 216721L)]" in files["0/env.out"].splitlines()


def test_a_parametric_range_makes_five_jobs(tmp_path):
    files, _ = run_corpus_file("glite/parametric-range", tmp_path)
    assert len(files) == 10
    for index in range(5):
        assert f"MYPATH{2 * index}=" in files[f"{index}/echo{2 * index}.out"]


def test_jobs_run_as_the_caller_anywhere_and_failures_are_shown(tmp_path):
    where = 'Count = 2; Site = "CERN"; Requirements = other.Cores > 9999; Group = "atlas";'
    file = write_job(tmp_path, "id -u; echo trouble >&2; exit _INDEX_", where)
    done = cli("run", file, "--output", tmp_path / "out", status=1)
    assert "ignoring Site, Requirements, Group" in done.stderr
    assert "1.1 failed (exit_code" in done.stderr and "| trouble" in done.stderr
    assert (tmp_path / "out/0/stdout").read_text() == f"{os.getuid()}\n"


def test_a_job_that_cannot_fit_fails_at_once_with_the_numbers(tmp_path):
    file = write_job(tmp_path, "true", 'Memory = "3 GB";')
    told = cli("run", file, "--memory=1GB", cwd=tmp_path, status=1).stderr
    assert "cannot run on this machine: it needs 3 GB of memory, and the most on offer is" in told
    assert not (tmp_path / "output").exists()


def test_a_wrong_file_leaves_nothing_behind(tmp_path):
    file = write_job(tmp_path / "job", "true", 'InputSandbox = {"absent"};')
    assert "absent" in cli("run", file, status=2, TMPDIR=tmp_path).stderr
    assert os.listdir(tmp_path) == ["job"]


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_leaves_no_process_and_no_folder(tmp_path, number):
    (temporary := tmp_path / "tmp").mkdir()
    file = write_job(tmp_path, f"echo so far; sleep 600 & touch {tmp_path}/started; wait")
    with Service(tmp_path / "run", ["run", file], cwd=tmp_path, TMPDIR=temporary) as run:
        try:
            run.until((tmp_path / "started").exists, "the job to start")
            family = psutil.Process(run.pid).children(recursive=True)
        finally:
            run.send_signal(number)
    assert len(family) >= 4
    until(lambda: all(map(has_ended, family)), "every process to end")
    assert os.listdir(temporary) == []
    if number != signal.SIGKILL:
        assert run.returncode == 130
        assert (tmp_path / "output/0/stdout").read_text() == "so far\n"


@pytest.mark.parametrize("example", sorted((needs.CHECKOUT / "examples").glob("*.jdl")))
def test_the_examples_read_without_warnings(example):
    assert cli("check", example).stderr == ""
