"""A real factory, central and pilots, with processes for a batch system."""

import json
from pathlib import Path

import pytest

from support.factories import Site
from support.grid import until

LOCAL = {"batch": "local", "max_pilots": 1}


def test_a_pilot_comes_on_demand_outlives_its_factory_and_leaves_its_log(new_grid):
    grid = new_grid()
    queue = LOCAL | {"setup": "export TZ=it\\'s", "environment": {"FROM": "the $queue"}}
    site = Site(grid, "Here", {"main": queue})
    factory = site.start()
    factory.until(site.queues, "a report")
    assert not site.scripts()

    go = grid.scratch / "go"
    alice = grid.add_user("alice")
    script = f'echo "$PILOTAGE_SITE $FROM $TZ"; cat {site.profile}; '
    script += f"until [ -e {go} ]; do sleep 0.1; done"
    id = grid.json("submit", grid.job_file(script, "Count = 2;"), profile=alice)["id"]
    [pilot] = factory.until(site.pilots, "a pilot")
    [secret] = [line for line in site.scripts()[0].read_text().split('"') if line[:5] == "once."]
    for process in Path("/proc").glob("[0-9]*"):
        for name in ("cmdline", "environ"):
            assert secret.encode() not in _read(process / name)

    factory.crash()
    factory = site.start()
    assert "another factory" in grid.cli("factory", *site.flags, status=1).stderr
    factory.until(lambda: site.queues()["main"].running, "it to find its pilot")
    other = grid.submit("true")
    go.touch()
    assert {(job.state, job.pilot) for job in grid.wait(id) + grid.wait(other)} == {
        ("done", pilot.id)
    }
    assert grid.output(f"{id}.0") == b"Here the $queue it's\n"
    factory.until(lambda: not site.scripts(), "the pilot to leave")
    assert "submitted" not in factory.log

    seen = grid.cli("pilot-log", f"{id}.1", profile=alice).stdout
    assert f"job={id}.1" in seen and "leaves: it was idle" in seen and f"job={other}" not in seen
    assert f"job={other}.0" in grid.cli("pilot-log", pilot.id).stdout
    grid.cli("pilot-log", other, profile=alice, status=1)


def _read(path):
    try:
        return path.read_bytes()
    except OSError:
        return b""


def test_a_broken_queue_is_paused_explained_and_tried_again(new_grid):
    grid = new_grid()
    mended = grid.scratch / "mended"
    site = Site(grid, "Here", {"main": LOCAL | {"pilot": {"self_test": f"ls {mended}"}}})
    factory, id = site.start(), grid.submit("true")
    problem = factory.until(lambda: "".join(q.problem for q in site.queues().values()), "a problem")
    assert "the node fails its test" in problem
    assert "the node fails its test" in grid.cli("admin", "site", "list").stdout
    pilot = problem.partition("pilot ")[2][:16]
    assert str(mended) in grid.json("pilot-log", pilot)["batch_output"]
    mended.touch()
    assert [(job.state, job.attempts) for job in grid.wait(id)] == [("done", 1)]
    until(lambda: not site.scripts() and not site.queues()["main"].problem, "all to be well")


def test_a_trial_shows_what_happened(grid):
    site = Site(grid, "Trial", {"good": LOCAL, "bad": LOCAL | {"setup": "echo no module; false"}})
    good = json.loads(site.test("good", "--json").stdout)
    assert good["succeeded"] and "site=Trial has 1 core" in good["output"]
    bad = site.test("bad", status=1).stdout
    assert "no module" in bad and "ended without connecting" in bad
    assert "only good, bad" in site.test("other", status=2).stderr
    assert not site.scripts()


@pytest.mark.parametrize(
    ("queue", "cause"),
    [
        ({"batch": "slrum"}, "none of gridengine, htcondor, local, lsf, pbs, slurm"),
        (LOCAL | {"coers": 2}, "unknown field `coers`"),
        (LOCAL | {"memory": "lots"}, "not a size"),
        (LOCAL | {"options": ["a\nqueue 100"]}, "options[0]"),
        (LOCAL | {"pilot": {"tags": "gpu"}}, "pilot]: Expected `array`"),
        ({"batch": "htcondor", "adapter": {"ce": True}}, "need `schedd`"),
    ],
)
def test_a_wrong_setting_is_named_with_its_place(grid, request, queue, cause):
    site = Site(grid, f"Wrong{request.node.callspec.indices['cause']}", {"main": queue})
    error = site.test("main", status=2).stderr
    assert "factory.toml: [queues.main" in error and cause in error
