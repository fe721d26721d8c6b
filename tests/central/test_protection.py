"""Limits, quotas, throttles, pauses, expiry and quarantine."""

import pytest

from pilotage_central.scheduler import controls
from pilotage_central.scheduler.admission import check_submission
from pilotage_common.control import DrainRequest, Extent
from pilotage_common.errors import RefusedError
from pilotage_common.messages import Goodbye
from pilotage_common.states import Reason
from pilotage_common.units import DAY, GB, HOUR
from support.scheduling import FAILURE, SITE_FAILURE, Grid, part


@pytest.mark.parametrize(
    ("policy", "asked", "cause"),
    [
        ("limits.jobs = 9", {"count": 10}, "at most 9 jobs"),
        ("limits.cores = 8", {"cores": 9}, "CPUCores is 9, and the limit here is 8"),
        ('limits.memory = "4 GB"', {"memory": 5 * GB}, "Memory is 5 GB"),
        ('limits.disk = "4 GB"', {"disk": 5 * GB}, "Disk is 5 GB"),
        ("limits.gpus = 0", {"gpus": 1}, "GPUs is 1"),
        ('limits.ttl = "2d"', {"ttl": 3 * DAY}, "TTL is 3d"),
        ("max_waiting = 5", {"count": 3}, "user ann has 3 waiting jobs"),
        ("max_waiting = 99\nusers.ann.max_waiting = 5", {"count": 3}, "quota of 5"),
        ("groups.x.max_waiting = 8", {"count": 3}, "group x has 7 waiting jobs"),
        ("resources.db = 2", {"uses": (("db", 3),)}, "at most 2"),
        ("resources.db = 2", {"uses": (("bd", 1),)}, "no resource 'bd'; this grid has db"),
        ("", {"partition": "gpu"}, "no partition 'gpu'"),
        ('partitions.p = { groups = ["y"], sites = ["A"] }', {"partition": "p"}, "is for y"),
    ],
)
def test_what_is_refused_at_the_door(policy, asked, cause):
    grid = Grid(policy)
    grid.submit(count=3, group="x")
    grid.submit(count=4, group="x.other", owner="bob")
    grid.restart()
    check_submission(grid.scheduler, "ann", "x.sub", [part()])
    with pytest.raises(RefusedError, match=cause):
        check_submission(grid.scheduler, "ann", "x.sub", [part(**asked)])


@pytest.mark.parametrize(
    ("policy", "running", "cause"),
    [
        ("max_running = 2", {1: 2, 2: 2}, "the user ann has reached the quota of 2 running jobs"),
        ("users.ann.max_running = 1", {1: 1, 2: 7}, "the user ann has reached"),
        ("groups.x.max_running = 4", {1: 2, 2: 2}, "the group x has reached"),
        ("resources.db = 10", {1: 2, 2: 2}, "it uses 2.5 of db, and 10 of 10 is taken"),
    ],
)
def test_running_jobs_are_limited_also_after_a_restart(policy, running, cause):
    grid = Grid(policy)
    for owner in ("ann", "bob"):
        grid.submit(count=20, owner=owner, group="x", uses=(("db", 2.5),))
    node = grid.pilot(cores=8)
    grid.restart()
    assert node.by_submission() == running
    assert cause in grid.why("1.19")
    node.finish("1.0")
    assert node.by_submission() == running


def test_a_resource_is_counted_by_site_and_its_release_wakes_an_idle_pilot():
    grid = Grid('resources.wan = { A = 1, "*" = 2 }')
    nodes = [grid.pilot("a"), grid.pilot("a2"), grid.pilot("b", cores=4, site="B")]
    grid.submit(count=9, uses=(("wan", 1),))
    assert [len(node.jobs) for node in nodes] == [1, 0, 2]
    assert "1 of 1 is taken at a" in grid.why("1.8")
    nodes[0].extra = {"seen": -1}  # its offers no longer count
    nodes[0].finish()
    assert len(nodes[1].jobs) == 1


@pytest.mark.parametrize(("under", "throttled"), [("", True), (', under = "1s"', False)])
def test_a_storm_of_short_jobs_is_throttled(under, throttled):
    grid = Grid(f"min_samples = 2\nshort_jobs = {{ starts_per_minute = 6{under} }}")
    node = grid.pilot()
    grid.submit(count=50)
    while node.jobs:
        node.finish(seconds=2)
    assert grid.counts(1)["done"] == (2 + 6 if throttled else 50)
    if throttled:
        assert "take only 2s, so at most 6 of them start in a minute" in grid.why("1.49")
        grid.advance(10)
        node.finish(seconds=2)
        assert grid.counts(1) == {"done": 9, "waiting": 41}


@pytest.mark.parametrize(("under", "running"), [("", 2), (", under = 0.01", 4)])
def test_a_workload_that_wastes_its_cores_is_throttled(under, running):
    grid = Grid(f"min_samples = 2\nlow_efficiency = {{ max_running = 2{under} }}")
    node = grid.pilot(cores=4)
    grid.submit(count=50)
    for _ in range(6):
        node.finish(cpu=0.05)
    assert len(node.jobs) == running
    assert ("use 5% of their CPU, so at most 2 run" in grid.why("1.49")) == (running == 2)


@pytest.mark.parametrize(
    ("policy", "count", "failed"),
    [("", 200, 20), ("", 60, 60), ("pause_after = 3", 60, 3), ("pause_after = 0", 130, 130)],
)
def test_a_large_submission_is_paused_when_its_first_jobs_all_fail(policy, count, failed):
    grid = Grid(policy)
    node = grid.pilot()
    grid.submit(count=count)
    while node.jobs:
        node.finish(None, FAILURE)
    grid.restart()
    assert grid.counts(1)["failed"] == failed
    if failed < count:
        assert f"its first {failed} jobs all failed" in grid.why(f"1.{count - 1}")
        grid.control("release", 1)
        node.finish(None, FAILURE)
        assert node.jobs


def test_early_failures_among_running_jobs_pause_nothing():
    grid = Grid("pause_after = 3")
    node = grid.pilot(cores=10)
    grid.submit(count=99)
    for index in range(1, 10):
        node.finish(f"1.{index}", FAILURE)
    assert not grid.submission(1).record.hold


@pytest.mark.parametrize(("policy", "days"), [("", 14), ('max_wait = "1d"', 1)])
def test_jobs_that_cannot_run_expire_but_not_those_behind_running_siblings(policy, days):
    grid = Grid(policy)
    grid.pilot()
    grid.submit(count=1000, cores=2)
    grid.submit(count=2)
    assert f"it expires in {days}d" in grid.why("1.0")
    grid.advance(days * DAY - HOUR)
    grid.restart()
    assert grid.counts(1) == {"waiting": 1000}
    grid.advance(2 * HOUR)
    assert grid.job("1.7").ending.reason is Reason.EXPIRED
    assert grid.counts(2) == {"waiting": 1, "running": 1}


def with_black_hole(policy="", ending=FAILURE, seconds=1, **attributes):
    grid = Grid("pause_after = 0\n" + policy)
    hole, good = grid.pilot("hole", **attributes), grid.pilot("good", **attributes)
    grid.submit(count=12)
    while hole.jobs:
        hole.finish(None, ending, seconds=seconds)
    return grid, hole, good


@pytest.mark.parametrize("ending", [FAILURE, SITE_FAILURE])
def test_a_black_hole_is_quarantined_and_costs_no_job(ending):
    grid, hole, good = with_black_hole(ending=ending)
    grid.restart()
    assert "1 pilot cannot run it: in quarantine, since 5 jobs in a row" in grid.why("1.11")
    hole.say(Goodbye())
    assert grid.pilot("successor", host="host-hole").jobs == []
    while good.jobs:
        good.finish()
    assert grid.counts(1) == {"done": 12}


@pytest.mark.parametrize(
    ("policy", "seconds", "failed"),
    [
        ("quarantine_after = 0", 1, 11),
        ("quarantine_after = 12", 1, 11),
        ("", 61, 11),
        ('quick_failure = "2m"', 61, 0),
    ],
)
def test_what_counts_as_a_black_hole(policy, seconds, failed):
    grid, _, _ = with_black_hole(policy, seconds=seconds)
    assert grid.counts(1).get("failed", 0) == failed


@pytest.mark.parametrize(("policy", "seconds"), [("", HOUR), ('quarantine = "5m"', 300)])
def test_a_quarantine_ends(policy, seconds):
    grid, hole, _ = with_black_hole(policy)
    grid.advance(seconds - 1)
    assert not hole.jobs
    grid.advance(1)
    assert hole.jobs


def test_an_operator_or_a_kill_lifts_a_quarantine():
    grid, hole, _ = with_black_hole(host="shared")
    controls.undrain(grid.scheduler, DrainRequest(Extent.PILOT, "hole"))
    grid.settle()
    assert hole.jobs
    grid, _, _ = with_black_hole()
    grid.kill(1)
    grid.advance(1)
    assert controls.closed(grid.scheduler) == []


def test_a_job_that_fails_everywhere_blames_no_node():
    grid, hole, good = with_black_hole()
    while nodes := [node for node in (good, hole) if node.jobs]:
        nodes[0].finish(None, FAILURE)
    assert grid.counts(1) == {"failed": 12}
    assert controls.closed(grid.scheduler) == []


@pytest.mark.parametrize("pilots", [1, 2, 5])
def test_failures_that_are_seen_on_every_pilot_are_not_run_again(pilots):
    grid = Grid()
    nodes = [grid.pilot(f"p{number}") for number in range(pilots)]
    grid.submit(count=40)
    while running := [node for node in nodes if node.jobs]:
        for node in running:
            node.finish(None, FAILURE)
    assert [len(record.attempts) for _, record in grid.ended(1)] == [1] * 40
