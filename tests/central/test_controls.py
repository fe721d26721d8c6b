"""Hold, release, suspend, resume, signal, edit and drain; and what a dry run says."""

import pytest

from pilotage_central.scheduler import controls
from pilotage_central.scheduler.explain import explain_parts
from pilotage_common.control import DrainRequest, Edit, Extent
from pilotage_common.errors import InvalidError, NotFoundError, RefusedError
from pilotage_common.messages import Drain, Signal
from pilotage_common.resources import Resources
from pilotage_common.units import GB, HOUR
from support.scheduling import Grid, part


def test_a_hold_stops_starts_and_recalls_but_running_jobs_go_on():
    grid = Grid()
    node = grid.pilot()
    node.offer(ahead=2, ahead_each=Resources(1, 2 * GB, GB))
    grid.submit(count=1_000_000)
    grid.control("hold", 1)
    assert node.jobs == ["1.0"]
    grid.restart()
    node.finish()
    assert node.jobs == []
    assert grid.why("1.1") == "Held by ann. To go on, `pilotage release 1`."
    grid.control("release", 1)
    assert node.jobs == ["1.1"]


def test_one_job_is_held_alone():
    grid = Grid()
    grid.submit(count=3)
    grid.control("hold", "1.1")
    grid.restart()
    node = grid.pilot(cores=3)
    assert grid.counts(1) == {"held": 1, "running": 2}
    with pytest.raises(RefusedError, match="this one is running"):
        grid.control("hold", "1.0")
    grid.control("release", "1.1")
    assert "1.1" in node.jobs


def test_a_suspended_submission_lends_its_cores_and_orders_survive_a_lost_link():
    grid = Grid()
    node = grid.pilot(cores=2, memory=99 * GB)
    grid.submit(count=5)
    grid.submit(count=2)
    node.disconnect()
    grid.control("suspend", 1)
    grid.join(node)
    assert (node.suspended, node.by_submission()) == ({"1.0", "1.1"}, {1: 2, 2: 2})
    node.disconnect()
    grid.control("resume", 1)
    grid.restart()
    grid.join(node)
    assert not node.suspended
    assert grid.counts(1) == {"waiting": 3, "running": 2}


def test_a_job_that_starts_as_its_submission_is_suspended_is_suspended_too():
    grid = Grid()
    node = grid.pilot()
    grid.submit(settle=False)
    node.receive(*grid.flush()["p"])
    grid.control("suspend", 1)
    assert node.suspended == {"1.0"}


def test_a_signal_is_sent_once_and_only_to_running_jobs():
    grid = Grid()
    node = grid.pilot()
    grid.submit(count=2)
    for _ in range(2):
        grid.control("signal", 1, 10, "one key")
    assert node.orders(Signal) == [Signal(node.grants["1.0"].token, 10)]
    with pytest.raises(RefusedError, match="not running"):
        grid.control("signal", "1.1", 10, "another")


def test_an_edit_changes_matching_order_and_the_spec_that_is_sent():
    grid = Grid('limits.ttl = "1d"')
    grid.submit(count=3, cores=9)
    grid.control("edit", "1.2", Edit(priority=1, ttl=HOUR))
    grid.control("edit", 1, Edit(cores=1))
    with pytest.raises(RefusedError, match="limit"):
        grid.control("edit", 1, Edit(ttl=48 * HOUR))
    with pytest.raises(InvalidError, match="nothing"):
        grid.control("edit", 1, Edit())
    grid.restart()
    node = grid.pilot(cores=2)
    assert {job: spec.needs.ttl for job, spec in node.specs.items()} == {"1.2": HOUR, "1.0": None}


@pytest.mark.parametrize(
    ("extent", "name", "later"),
    [(Extent.PILOT, "p", False), (Extent.HOST, "Node1", True), (Extent.SITE, "a", True)],
)
def test_a_drain_lets_jobs_finish_and_outlives_a_restart(extent, name, later):
    grid = Grid()
    node = grid.pilot(host="node1")
    grid.submit(count=9)
    controls.drain(grid.scheduler, DrainRequest(extent, name, "new disks"), "root")
    grid.settle()
    assert node.orders(Drain) == [Drain()]
    grid.restart()
    node.finish()
    assert node.jobs == []
    assert "cannot run it: drained by root: new disks" in grid.why("1.8")
    assert bool(grid.pilot("later", host="node1").orders(Drain)) == later
    assert grid.pilot("elsewhere", site="B").jobs
    controls.undrain(grid.scheduler, DrainRequest(extent, name))
    grid.settle()
    assert grid.pilot("after", host="node1").jobs
    with pytest.raises(NotFoundError):
        controls.undrain(grid.scheduler, DrainRequest(extent, name))


def test_a_dry_run_says_where_and_when():
    grid = Grid()
    grid.pilot("a", cores=2)
    grid.pilot("b", cores=4, site="B")
    grid.submit(count=8, ttl=HOUR)
    parts = [part(10, ttl=2 * HOUR)]
    assert explain_parts(grid.scheduler, "ann", "default", parts, grid.now, True).lines[1:] == (
        "It could run at B (4 cores), A (2 cores).",
        "There is room in about 1h, but 2 jobs in its queue would go first.",
        "With 6 running at a time for 2h each (its TTL), it would end in about 5h.",
    )
    assert "In its own queue, 2 jobs would go first" in grid.why(f"{grid.submit()}.0")
