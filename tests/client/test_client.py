"""The Python API against a real grid."""

import socket
import subprocess
import sys

import pytest
from msgspec import structs

import pilotage
from pilotage import Client, Command, Dependency, JobSpec, Part, State, Values
from pilotage.connection import Connection
from pilotage_common.profiles import read_profile
from support.grid import environment
from support.needs import CHECKOUT


def test_jobs_built_in_python_run_in_order(grid, tmp_path):
    sweep = Part(JobSpec(Command("/bin/echo", ("W",))), 2, {"W": Values(("x", "y z"))})
    last = Part(JobSpec(Command("/bin/echo", ("last",))), after=(Dependency(0),))
    id = grid.client.submit_jobs([sweep, last], name="built").id
    assert grid.client.wait(id).succeeded
    assert grid.client.fetch(id, tmp_path).jobs == 3
    printed = [(tmp_path / f"{n}/stdout").read_text() for n in range(3)]
    assert printed == ["x\n", "y z\n", "last\n"]


def test_text_is_read_as_a_file_in_its_folder(grid, tmp_path):
    (tmp_path / "in").write_text("content")
    text = 'Executable = "/bin/cat"; Arguments = {"in"}; InputSandbox = {"in"};'
    id = grid.client.submit_text(text, folder=tmp_path).id
    assert [job.state for job in grid.wait(id)] == [State.DONE]
    assert grid.output(id) == b"content"


def test_only_what_central_lacks_is_sent(grid, tmp_path):
    file = grid.job_file("true", 'InputSandbox = {"in"};', **{"in": "sent once"})
    prepared = pilotage.prepare_file(file)
    grid.client.submit_prepared(prepared)
    (file.parent / "in").unlink()
    assert grid.client.wait(grid.client.submit_prepared(prepared).id).succeeded


@pytest.mark.parametrize("size", [10, 2_000_000])
@pytest.mark.parametrize("change", [lambda text: text[1:], str.upper])
def test_a_file_that_changes_before_it_is_sent_is_refused(grid, size, change):
    file = grid.job_file("true", 'InputSandbox = {"in"};', **{"in": "q" * size})
    prepared = pilotage.prepare_file(file)
    (file.parent / "in").write_text(change("q" * size))
    with pytest.raises(pilotage.InvalidError, match=r"cannot send .*/in: "):
        grid.client.submit_prepared(prepared)


def test_a_lost_answer_queues_nothing_twice(grid, monkeypatch):
    before = int(grid.submit("true"))
    answers, send = [], Connection._send

    def lose_the_first_answer(connection, *request):
        answers.append(response := send(connection, *request))
        if len(answers) == 1:
            response.read(1)
            response.fp.close()
            response.fp = None
        return response

    monkeypatch.setattr(Connection, "_send", lose_the_first_answer)
    assert grid.submit("true") == str(before + 1)
    assert len(answers) == 2
    assert grid.client.submissions(1)[0].id == str(before + 1)


def test_the_next_url_is_tried(grid):
    profile = read_profile(grid.admin)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = (f"https://127.0.0.1:{closed.getsockname()[1]}", *profile.urls)
        with Client(structs.replace(profile, urls=urls)) as client:
            assert [each.id for each in client.pilots()] == [grid.pilot.id]


def test_a_wait_may_time_out_and_ps_pages_in_order(grid):
    id = grid.submit("true", 'Count = 4500; Site = "nowhere";')
    assert not grid.client.wait(id, timeout=0.01).finished
    assert [job.id for job in grid.client.ps(id)] == [f"{id}.{n}" for n in range(4500)]
    assert len(list(grid.client.ps(id, limit=2001))) == 2001
    assert grid.client.kill(id).counts[State.KILLED] == 4500


def test_the_example_sweep_runs(grid):
    command = [sys.executable, CHECKOUT / "examples/sweep.py"]
    printed = subprocess.check_output(command, env=environment(PILOTAGE_PROFILE=grid.admin))
    assert printed.splitlines()[1] == b"echo-beta done beta"
