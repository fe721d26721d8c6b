"""Reservations for large jobs, urgent work, and partitions."""

import pytest

from pilotage_common.messages import Assign, Reserve, Resume, Suspend
from pilotage_common.resources import Resources
from pilotage_common.units import GB, HOUR, MINUTE
from support.scheduling import Grid

URGENT = "groups.alarm.urgent = true\n"
ONE_CORE = Resources(1, 2 * GB, GB)


def blocked(policy="", **large):
    """One of four cores is free, the others will be within an hour, and a large job waits."""
    grid = Grid(policy)
    node = grid.pilot(cores=4)
    grid.submit(count=3, ttl=HOUR)
    grid.submit(**large or {"cores": 4})
    return grid, node


@pytest.mark.parametrize("large", [{"cores": 4}, {"whole_node": True}, {"memory": 8 * GB}])
def test_a_large_job_is_not_starved(large):
    grid, node = blocked(**large)
    grid.submit(count=100)
    assert "reserved for a job of" in grid.why("3.0")
    assert "Room is reserved for it on 1 pilot, and will be there in about 1h" in grid.why("2.0")
    for _ in range(3):
        node.finish()
    assert node.jobs == ["2.0"]
    assert [order.memory for order in node.orders(Reserve)] == [8 * GB, 0]


def test_with_no_reservations_it_is():
    grid, node = blocked("reserve_fraction = 0")
    grid.submit(count=100)
    for _ in range(10):
        node.finish()
    assert grid.counts(2) == {"waiting": 1}


@pytest.mark.parametrize(
    ("later", "starts"),
    [
        ({"ttl": 59 * MINUTE}, True),
        ({"ttl": 61 * MINUTE}, False),
        ({"priority": 1}, True),
        ({"priority": 1, "owner": "bob"}, False),
        ({"group": "high"}, True),
    ],
)
def test_only_backfill_and_higher_work_pass_it(later, starts):
    grid, node = blocked("groups.high.priority = 1")
    grid.submit(**later)
    assert ("3.0" in node.jobs) == starts


def test_cores_that_the_large_job_will_not_need_stay_in_use():
    grid = Grid()
    node = grid.pilot(cores=12)
    grid.submit(count=2, cores=8)
    grid.submit(count=100)
    assert node.by_submission() == {1: 1, 2: 4}
    node.finish("1.0")
    assert "1.1" in node.jobs


@pytest.mark.parametrize(("policy", "reserved"), [("", 1), ("reserve_fraction = 0.3", 3)])
def test_few_pilots_are_reserved_and_those_that_are_free_soonest(policy, reserved):
    grid = Grid(policy)
    nodes = []
    for number in range(10):
        grid.submit(ttl=(10 - number) * HOUR)
        nodes.append(grid.pilot(f"p{number}", cores=2))
        nodes[-1].offer(free=Resources())
    grid.submit(count=10, cores=2)
    for node in nodes:
        node.offer()
    assert [bool(node.orders(Reserve)) for node in nodes] == [n >= 10 - reserved for n in range(10)]


def test_a_reservation_recalls_jobs_fetched_ahead_and_admits_no_guest():
    grid = Grid()
    node = grid.pilot(cores=2)
    node.offer(ahead=3, ahead_each=ONE_CORE)
    grid.submit(count=100)
    assert len(node.jobs) == 5
    grid.submit(cores=2, priority=1)
    node.offer(ahead=3, ahead_each=ONE_CORE, guests=ONE_CORE)
    assert node.jobs == ["1.0", "1.1"]


def test_a_class_is_not_hindered_by_its_own_reservation():
    grid = Grid()
    node = grid.pilot(cores=3)
    grid.submit(count=9, cores=2)
    node.offer(guests=Resources(2, GB, GB))
    assert "Room is reserved" in grid.why("1.8")
    assert (node.jobs, node.orders(Reserve)) == (["1.0", "1.1"], [])


def test_a_reservation_ends_with_its_job_and_yields_to_a_higher_one():
    grid, node = blocked()
    grid.submit(cores=3, priority=1)
    assert "Room is reserved" in grid.why("3.0")
    grid.submit(count=9)
    for id in (2, 3):
        grid.kill(id)
    assert node.by_submission() == {1: 3, 4: 1}
    assert node.orders(Reserve)[-1] == Reserve(0, 0)


def test_an_urgent_job_suspends_a_lower_one_which_is_first_to_get_the_core_back():
    grid = Grid(URGENT)
    node = grid.pilot()
    grid.submit(count=9)
    token = node.grants["1.0"].token
    node.orders()
    grid.submit(group="alarm")
    reserve, suspend, assign, unreserve = node.orders(Reserve, Suspend, Assign)
    assert (reserve, suspend, unreserve) == (Reserve(1, 0), Suspend(token), Reserve(0, 0))
    assert assign.submission == 2
    assert "made room for urgent work" in grid.why("1.0")
    grid.restart()
    node.finish("2.0")
    assert node.orders(Resume) == [Resume(token)]
    assert node.jobs == ["1.0"]


@pytest.mark.parametrize(
    ("policy", "running", "urgent"),
    [
        ("groups.alarm.priority = 9", {}, {}),
        (URGENT, {"group": "alarm"}, {}),
        (URGENT, {}, {"memory": GB}),
        (URGENT + "groups.alarm.max_running = 0", {}, {}),
    ],
)
def test_nothing_is_suspended_or_shared_for_a_job_that_may_not(policy, running, urgent):
    grid = Grid(policy)
    node = grid.pilot()
    grid.submit(**running)
    grid.submit(group="alarm", oversubscribe="urgent" in policy, **urgent)
    node.offer(guests=ONE_CORE)
    assert (node.jobs, node.suspended) == (["1.0"], set())


@pytest.mark.parametrize(("setting", "minutes"), [("", 10), ('rotation = "1m"', 1)])
def test_suspended_jobs_take_turns(setting, minutes):
    grid = Grid(URGENT + setting)
    node = grid.pilot(cores=3)
    grid.submit(count=3)
    grid.submit(group="alarm")
    turns = []
    for _ in range(8):
        turns += node.suspended
        grid.advance(minutes * 30)
    assert turns == ["1.0", "1.0", "1.1", "1.1", "1.2", "1.2", "1.0", "1.0"]


def test_a_partition_runs_only_the_work_that_asks_for_it():
    grid = Grid('partitions.gpu = { groups = ["ml"], sites = ["a"], hosts = ["*-GPU?"] }')
    nodes = [grid.pilot("gpu1"), grid.pilot("cpu1"), grid.pilot("gpu2", site="B")]
    grid.submit(count=9, partition="gpu", group="ml")
    grid.submit(count=9)
    assert [node.jobs for node in nodes] == [["1.0"], ["2.0"], ["2.1"]]
    assert "2 pilots cannot run it: not in the partition gpu" in grid.why("1.5")
    assert "1 pilot cannot run it: set aside for the partition gpu" in grid.why("2.5")
