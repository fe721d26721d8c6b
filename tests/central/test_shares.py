"""Fair share, and the claims that come before it."""

import pytest

from pilotage_common.errors import InvalidError
from pilotage_common.messages import Noted
from pilotage_common.resources import Resources
from pilotage_common.units import DAY, GB, HOUR
from support.scheduling import Grid, read_policy


def split(policy, *submissions, cores=12, site="A"):
    """The cores that each submission gets of one pilot."""
    grid = Grid(policy)
    ids = [grid.submit(**{"count": 100} | each) for each in submissions]
    held = grid.pilot(cores=cores, site=site).by_submission()
    return [held[id] for id in ids]


ANN, BOB, CAT = ({"owner": name} for name in ("ann", "bob", "cat"))


def of(group, user=ANN, **needs):
    return user | {"group": group} | needs


@pytest.mark.parametrize(
    ("policy", "submissions", "cores"),
    [
        ("", [ANN, BOB | {"priority": 99}], [6, 6]),
        ("", [of("x"), of("x", BOB), of("y", CAT)], [4, 4, 4]),
        ("fair_share = false", [ANN, BOB, CAT | {"priority": 1, "count": 2}], [10, 0, 2]),
        ("users.ann.share = 3", [ANN, BOB], [9, 3]),
        ("users.ann.share = 3", [ANN | {"count": 2}, BOB], [2, 10]),
        ("groups.x.share = 2", [of("x"), of("x", BOB), CAT], [4, 4, 4]),
        ("groups.x = {}", [of("x"), of("x.sub", BOB), CAT], [3, 3, 6]),
        (
            'groups = { x.share = 2, "x.a".share = 3, "x.b" = {}, y = {} }',
            [of("x.a"), of("x.b"), of("y")],
            [6, 2, 4],
        ),
        ("groups.x.pooled = true", [of("x"), of("x", BOB, priority=1), CAT], [0, 6, 6]),
        ("", [ANN, ANN], [12, 0]),
        ('order = "side-by-side"', [ANN, ANN, BOB], [3, 3, 6]),
        ('order = "side-by-side"', [ANN, ANN | {"priority": 1}], [0, 12]),
        ('groups.x.order = "side-by-side"', [of("x"), of("x"), BOB, BOB], [3, 3, 6, 0]),
        ("groups.x.priority = 1", [BOB, of("x")], [0, 12]),
        ("groups = { x.priority = 1, y.priority = 1 }", [BOB, of("x"), of("y")], [0, 6, 6]),
        ('groups = { x = {}, "x.a".priority = 1 }', [BOB, of("x"), of("x.a")], [0, 0, 12]),
        ("groups.x.guarantee = { a = 10 }", [BOB, of("x")], [2, 10]),
        ("groups.x.guarantee = { B = 10 }", [BOB, of("x")], [6, 6]),
        ("groups = { x.site_floor = 0.25, y.priority = 1 }", [of("y"), of("x")], [9, 3]),
        ("groups.x.site_target = 0.75", [BOB, of("x")], [3, 9]),
        ("groups.x.pool_target = 0.75", [BOB, of("x")], [3, 9]),
        ("groups = { x.site_target = 0.5, y.pool_target = 0.75 }", [of("x"), of("y")], [3, 9]),
    ],
)
def test_how_twelve_cores_are_split(policy, submissions, cores):
    assert split(policy, *submissions) == cores


def test_a_pool_target_is_made_up_at_other_sites_down_to_their_floors():
    grid = Grid("groups = { x.pool_target = 0.6, y = { site_target = 0.4, site_floor = 0.2 } }")
    grid.submit(count=100, group="x", sites=("B",))
    grid.submit(count=100, group="y")
    assert grid.pilot("a", cores=10).by_submission() == {2: 10}
    assert grid.pilot("b", cores=10, site="B").by_submission() == {1: 8, 2: 2}
    assert "group x goes first: it holds 8 cores, and its `pool_target`" in grid.why("2.50")


def test_a_job_is_charged_for_its_dominant_resource():
    assert split("", ANN | {"memory": 20 * GB}, BOB, cores=40) == [2, 20]


def run_alone(grid, seconds):
    node = grid.pilot("first", cores=4)
    grid.submit(cores=4)
    grid.advance(seconds)
    node.finish(seconds=seconds)
    node.disconnect()


@pytest.mark.parametrize(("policy", "cores"), [("", 3), ('half_life = "1h"', 4)])
def test_past_use_counts_decays_and_outlives_a_restart(policy, cores):
    grid = Grid(policy)
    run_alone(grid, 10 * DAY)
    grid.advance(10 * HOUR)
    grid.restart()
    grid.submit(count=9)
    grid.submit(count=9, owner="bob")
    assert grid.pilot(cores=8).by_submission()[2] == cores
    assert ("By fair share, user bob would go first" in grid.why("2.8")) != (
        "By fair share, user ann would go first" in grid.why("3.8")
    )


def test_one_core_is_shared_out_over_time():
    grid = Grid("users.ann.share = 3")
    grid.submit(count=99)
    grid.submit(count=99, owner="bob")
    node = grid.pilot()
    for _ in range(40):
        node.finish()
    assert [grid.counts(id)["done"] for id in (1, 2)] == [30, 10]


def test_a_guest_is_charged_its_cpu_time_until_it_is_promoted():
    grid = Grid('half_life = "1h"')
    node = grid.pilot()
    grid.submit(owner="host")
    grid.submit(count=2)
    node.offer(guests=Resources(2, GB, GB))
    account = grid.scheduler.shares.accounts["user ann"]
    assert account.held == 0
    node.finish("2.0", seconds=HOUR, cpu=0.1)
    assert account.history == pytest.approx(0.1 / 2)
    node.say(Noted(node.grants["2.1"].token, "promoted"))
    grid.flush()
    assert account.held == 1


def test_a_new_policy_applies_to_what_waits_and_counts_what_runs():
    grid = Grid()
    grid.submit(count=99)
    grid.submit(count=99, owner="bob")
    grid.pilot("first", cores=4)
    grid.set_policy("users.bob.share = 3")
    assert grid.pilot("second", cores=4).by_submission() == {2: 4}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("groups.x.shares = 1", "unknown field `shares`"),
        ("users.x.share = 0", "users"),
        ('max_wait = "soon"', "not a time"),
        ("max_wait = 0", "`max_wait` must be at least a second"),
        ("groups = { x.site_floor = 0.6, y.site_floor = 0.6 }", "more than 1"),
        ('partitions.x.groups = ["a"]', "needs `sites` or `hosts`"),
    ],
)
def test_a_wrong_policy_is_refused_with_the_cause(text, cause):
    with pytest.raises(InvalidError, match=cause):
        read_policy(text)
