"""A job's life through the commands."""

import json
import os
import pty
import re
import subprocess

import pytest

from pilotage import State
from support.grid import PILOTAGE, environment, until


def test_submit_wait_status_ps_trace_fetch(grid, tmp_path):
    file = grid.job_file("echo out_INDEX_ > r; echo hi", 'Count = 3; OutputSandbox = {"r"};')
    submitted = grid.json("submit", file)
    id = submitted["id"]
    assert submitted["count"] == 3
    assert grid.json("wait", id)["counts"]["done"] == 3
    assert grid.json("status", f"{id}.1")["counts"]["done"] == 1
    jobs = grid.json("ps", id)
    assert [(job["id"], job["exit_code"], job["attempts"]) for job in jobs] == [
        (f"{id}.{n}", 0, 1) for n in range(3)
    ]
    assert jobs[0].keys() >= {"reason", "wall_seconds", "cpu_seconds", "peak_memory_bytes"}
    assert jobs[0]["kept_until"] == grid.client.status(id).ended_at + 30 * 86400
    assert grid.json("ps")[-3:] == jobs
    assert re.search(rf"{id}\.2 +job.jdl +done .*/1 GB +\d{{4}}-", grid.cli("ps", id).stdout)
    events = [each["event"] for each in grid.json("trace", f"{id}.0")]
    assert (events[0], events[-1]) == ("submitted", "done")
    assert grid.json("fetch", id, "--output", tmp_path)["files"] == 9
    assert [(tmp_path / f"{n}/r").read_text() for n in range(3)] == ["out0\n", "out1\n", "out2\n"]


def test_failures_are_explained_and_only_they_are_resubmitted(grid):
    mended = grid.scratch / "mended"
    script = f"[ _INDEX_ != 1 ] || [ -e {mended} ] || {{ echo no calibration >&2; exit 7; }}"
    done = grid.cli("submit", grid.job_file(script, "Count = 3;"), "--wait", status=1)
    id = done.stdout.split()[0]
    assert f"{id}.1 failed (exit_code" in done.stderr
    assert "| no calibration" in done.stderr
    assert [job["exit_code"] for job in grid.json("ps", id, "--state=failed")] == [7]
    mended.touch()
    grid.cli("resubmit", id, "--failed")
    grid.cli("wait", id)
    assert [job.attempts for job in grid.client.ps(id)] == [1, 2, 1]
    assert grid.cli("logs", f"{id}.1", "--attempt=1").stderr == "no calibration\n"
    assert grid.json("logs", f"{id}.1")["stderr"] == ""


def test_kill_answers_with_the_final_state_and_keeps_the_output(grid):
    id = grid.submit("echo started; sleep 600")
    until(lambda: grid.output(id))
    assert grid.cli("logs", id).stdout == "started\n"
    assert grid.json("kill", id)["counts"]["killed"] == 1
    assert grid.json("logs", id)["stdout"] == "started\n"
    grid.cli("wait", id, status=1)


def test_logs_follow_a_job_through_its_retry(grid):
    go, tried = grid.scratch / "go", grid.scratch / "tried"
    first = f"touch {tried}; echo one; until [ -e {go} ]; do sleep 0.05; done; echo two; exit 1"
    id = grid.submit(f"[ -e {tried} ] || {{ {first}; }}; echo three", "RetryCount = 1;")
    follower = grid.start("logs", id, "--follow")
    follower.until(lambda: follower.output == "one\n", "the first line")
    go.touch()
    assert follower.wait(60) == 0
    assert follower.output == "one\ntwo\nthree\n"


def test_why_and_a_dry_run_give_the_numbers(grid):
    file = grid.job_file("true", "CPUCores = 5000;")
    submitted = grid.json("submit", file)
    assert "5,000 cores" in submitted["warnings"][0]
    assert re.search(r"needs 5,000 cores.* is \d+ core", grid.cli("why", submitted["id"]).stdout)
    trial = grid.json("submit", file, "--dry-run")
    assert (trial["id"], trial["explanation"]["can_run"]) == (None, False)
    assert grid.client.submissions(1)[0].id == submitted["id"]
    grid.client.kill(submitted["id"])


def test_a_terminal_gets_a_live_bar_while_stdout_stays_json(grid):
    id = grid.submit("true", 'Count = 3; Site = "nowhere";')
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as stderr:
        printed = subprocess.run(
            [*PILOTAGE, "wait", id, "--timeout=0", "--json"],
            env=environment(PILOTAGE_PROFILE=grid.admin, TERM="xterm"),
            stdout=subprocess.PIPE,
            stderr=stderr,
        ).stdout
        drawn = b""
        while b"Gave up" not in drawn:
            drawn += shown.read(4096)
    assert b"\x1b[" in drawn and b"0/3" in drawn
    assert json.loads(printed)["counts"]["waiting"] == 3


def test_pilots_are_listed(grid):
    assert re.search(rf"{grid.pilot.id} +home .* up ", grid.cli("pilots").stdout)


def test_names_and_output_cannot_steer_the_terminal(grid):
    file = grid.job_file(r"printf '\033[2Jwiped' >&2; exit 1", 'JobName = "[red]\x1b[31m";')
    done = grid.cli("submit", file, "--wait", status=1)
    listed = grid.cli("ps", done.stdout.split()[0]).stdout
    assert "\x1b" not in done.stdout + done.stderr + listed
    assert r"\x1b[2Jwiped" in done.stderr
    assert r"[red]\x1b[31m" in listed


def test_profile_points_at_the_waste_or_says_what_it_missed(grid):
    id = grid.submit("for n in $(seq 300); do grep -q x /dev/null; done; true", "Profile = true;")
    plain = grid.submit("true")
    grid.wait(id), grid.wait(plain)
    assert "Profile = true" in grid.cli("profile", plain).stdout
    report = grid.json("profile", id)
    if report["unseen"]:
        pytest.skip(f"this kernel hides processes: {report['unseen']}")
    assert {each["name"]: each["count"] for each in report["programs"]}["grep"] == 300
    assert re.search(r"300 runs of `grep` took \d+% of the CPU", grid.cli("profile", id).stdout)


def test_sandboxes_make_the_round_trip(grid, tmp_path):
    (tmp_path / "data/empty").mkdir(parents=True)
    (tmp_path / "data/large").write_bytes(large := os.urandom(3_000_000))
    (tmp_path / "data/with space é").write_bytes(b"\xff\x00")
    for number in range(600):  # more than one bundle holds
        (tmp_path / f"data/small{number}").write_text(f"{number:9000}")
    (tmp_path / "in1").write_text("one"), (tmp_path / "in0").write_text("zero")
    (tmp_path / "go.sh").write_text("#!/bin/sh\ncat in*; cp -r data copy; cp go.sh copy\n")
    (tmp_path / "job.jdl").write_text(
        'Executable = "go.sh"; Count = 2; InputSandbox = {"data", "in_INDEX_"};'
        'OutputSandbox = {"copy"};'
    )
    id = grid.json("submit", tmp_path / "job.jdl", "--wait")["id"]
    grid.cli("fetch", f"{id}.1", "--output", tmp_path / "out")
    assert os.listdir(tmp_path / "out") == ["1"]
    assert (tmp_path / "out/1/stdout").read_text() == "one"
    copy = tmp_path / "out/1/copy"
    assert (copy / "large").read_bytes() == large
    assert (copy / "with space é").read_bytes() == b"\xff\x00"
    assert [int((copy / f"small{number}").read_text()) for number in range(600)] == [*range(600)]
    assert (copy / "empty").is_dir() and os.access(copy / "go.sh", os.X_OK)


@pytest.mark.parametrize("attribute", ['OutputSandbox = {"../x"};', 'StdOutput = "a/../../x";'])
def test_an_output_path_cannot_leave_the_folder(grid, attribute):
    assert ".." in grid.json("submit", grid.job_file("true", attribute), status=2)["error"]


def test_an_output_link_brings_nothing_from_outside(grid, tmp_path):
    outside = grid.scratch / "outside"
    outside.mkdir()
    (outside / "file").write_text("not the job's")
    script = f"ln -s {outside}/file file; ln -s {outside} folder"
    id = grid.submit(script, 'OutputSandbox = {"file", "folder", "folder/*"};')
    assert grid.wait(id)[0].state in (State.DONE, State.FAILED)
    grid.cli("fetch", id, "--output", tmp_path)
    fetched = [path for path in tmp_path.rglob("*") if not path.is_dir() or path.is_symlink()]
    assert sorted(path.name for path in fetched) == ["stderr", "stdout"]
