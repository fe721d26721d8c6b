"""Which job goes to which offer, with no policy set."""

import pytest

from pilotage_common import messages
from pilotage_common.messages import Offer, Tier
from pilotage_common.resources import Resources
from pilotage_common.units import GB, HOUR
from support.scheduling import Grid

ONE_CORE = Resources(1, 2 * GB, GB)


def test_an_offer_is_filled_in_one_message_and_an_idle_pilot_is_woken():
    grid = Grid()
    node = grid.pilot(cores=3)
    grid.submit(count=5)
    [assign] = node.orders(messages.Assign)
    assert [(grant.index, grant.resources) for grant in assign.grants] == [
        (index, ONE_CORE) for index in range(3)
    ]
    assert grid.counts(1) == {"waiting": 2, "running": 3}


def test_priority_comes_before_age_and_age_before_shape():
    grid = Grid()
    for needs in ({}, {"disk": 1}, {"priority": 5}, {}):
        grid.submit(**needs)
    assert grid.pilot(cores=4).jobs == ["3.0", "1.0", "2.0", "4.0"]


def test_rank_chooses_among_idle_pilots():
    grid = Grid()
    nodes = [grid.pilot(id, score=score) for id, score in (("a", 1), ("b", 3), ("c", 2))]
    grid.submit(count=2, rank="other.score")
    assert [node.jobs for node in nodes] == [[], ["1.0"], ["1.1"]]


@pytest.mark.parametrize(
    ("needs", "reason"),
    [
        ({"cores": 3}, "it needs 3 cores, and the most on offer is 2 cores"),
        ({"memory": 5 * GB}, "it needs 5 GB of memory, and the most on offer is 4 GB"),
        ({"disk": 2048 * GB}, "it needs 2 TB of disk"),
        ({"gpus": 1}, "it needs 1 GPU"),
        ({"ttl": 2 * HOUR}, "it needs 2h of time, and the most on offer is 1h"),
        ({"cpu_time": 20 * HOUR}, "it needs 2h of time"),
        ({"sites": ("B",)}, "its Site is B, and the pilots have A"),
        ({"banned_sites": ("a",)}, "its BannedSites is a"),
        ({"platforms": ("EL9",)}, "its Platform is EL9, and the pilots have none"),
        ({"tags": ("big",)}, "its Tags is big"),
        ({"requirements": "other.cores > 1 && other.gpus > 0"}, "is not true for gpus = 0"),
    ],
)
def test_a_job_that_does_not_fit_waits_and_says_why(needs, reason):
    grid = Grid()
    node = grid.pilot(cores=2, lifetime=HOUR)
    grid.submit(**needs)
    grid.submit()
    assert node.jobs == ["2.0"]
    assert reason in grid.why("1.0")


def test_a_range_takes_what_is_free_and_a_whole_node_job_all():
    grid = Grid()
    grid.submit(cores=3)
    grid.submit(cores=2, max_cores=16)
    grid.submit(whole_node=True)
    first, second = grid.pilot("a", cores=8), grid.pilot("b", cores=6)
    assert first.grants["2.0"].resources.cores == 5
    assert second.grants["3.0"].resources.cores == 6


def test_an_offer_that_crossed_an_assignment_is_ignored():
    grid = Grid()
    node = grid.pilot()
    grid.submit(count=2)
    node.say(Offer(0, ONE_CORE))
    assert grid.flush() == {}


def test_a_single_owner_pilot_serves_only_its_first_owner_also_after_a_restart():
    grid = Grid()
    node = grid.pilot(cores=2)
    node.info = messages.PilotInfo("A", node.info.capacity, single_owner=True)
    grid.join(node)
    grid.submit(owner="ann")
    grid.restart()
    grid.submit(owner="bob")
    assert node.jobs == ["1.0"]
    assert "serve someone else" in grid.why("2.0")


@pytest.mark.parametrize("restart", [False, True])
def test_a_job_fetched_ahead_is_recalled_for_an_idle_pilot(restart):
    grid = Grid()
    busy = grid.pilot("busy")
    busy.offer(ahead=2, ahead_each=ONE_CORE)
    grid.submit(count=3)
    assert [grant.tier for grant in busy.grants.values()] == [Tier.FREE, Tier.AHEAD, Tier.AHEAD]
    if restart:
        grid.restart()
    idle = grid.pilot("idle")
    assert (busy.jobs, idle.jobs) == (["1.0", "1.1"], ["1.2"])
    assert len(grid.job("1.2").attempts) == 1


def test_only_jobs_that_allow_it_become_guests():
    grid = Grid()
    node = grid.pilot()
    for needs in ({}, {"oversubscribe": False}, {"memory": 2 * GB}, {}):
        grid.submit(**needs)
    node.offer(guests=Resources(1, GB, GB))
    assert {job: grant.tier for job, grant in node.grants.items()} == {
        "1.0": Tier.FREE,
        "4.0": Tier.GUEST,
    }


def test_a_requirement_that_comes_true_with_time_is_tried_again():
    grid = Grid()
    node = grid.pilot(lifetime=HOUR)
    grid.submit(requirements="other.timeleft < 3000")
    assert node.jobs == []
    grid.advance(1000)
    assert node.jobs == ["1.0"]
