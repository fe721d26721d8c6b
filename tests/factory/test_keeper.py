"""How many pilots are sent, where, and when not. Rounds are 30 s apart unless a test says so."""

import pytest

from pilotage_central.factory.adapters import BatchState
from pilotage_common.parts import Dependency
from pilotage_common.supply import SECRET_SECONDS
from pilotage_common.units import GB, HOUR
from support.scheduling import part
from support.supply import World


@pytest.fixture
def world(tmp_path):
    return World(tmp_path)


@pytest.mark.parametrize(
    ("parts", "pilots"),
    [
        ([part(17)], 3),
        ([part(3, cores=5)], 3),
        ([part(2, cores=4), part(8)], 2),
        ([part(4, memory=7 * GB)], 2),
        ([part(2, whole_node=True)], 2),
        ([part(3, cores=2, max_cores=6)], 2),
        ([part(1), part(80, after=[Dependency(0)])], 1),
        ([part(9, cores=9), part(9, memory=17 * GB), part(9, gpus=1)], 0),
        ([part(9, ttl=2 * HOUR), part(9, sites=("B",)), part(9, banned_sites=("a",))], 0),
    ],
)
def test_demand_is_what_the_queue_could_serve_less_what_is_queued(world, parts, pilots):
    queue = world.queue(cores=8, lifetime="2h")
    world.submit(*parts)
    world.rounds(10)
    assert queue.batch.submitted == pilots
    while queue.batch.queued:
        assert queue.start().jobs
    world.rounds(3)
    assert queue.batch.submitted == pilots


def test_a_quota_limits_demand(tmp_path):
    world = World(tmp_path, "max_running = 5")
    queue = world.queue(cores=2)
    world.submit(count=1000)
    world.rounds(3)
    assert queue.batch.submitted == 3


def test_one_scout_finds_out_what_the_nodes_are(world):
    queue = world.queue(cores=2, whole_node=True)
    world.submit(count=64, platforms=("EL9",))
    world.submit(count=64, platforms=("EL7",))
    world.rounds(10)
    assert queue.batch.submitted == 1
    queue.start(cores=16, platforms=("EL9",))
    world.rounds(3)
    assert queue.batch.submitted == 4
    while queue.batch.queued:
        queue.start(cores=16, platforms=("EL9",))
    world.rounds(5, HOUR)
    assert queue.batch.submitted == 4
    world.rounds(5, HOUR)
    assert queue.batch.submitted == 5


def test_caps_and_the_rate_hold_across_restarts(world):
    queue = world.queue(max_pilots=7, max_queued=5, per_minute=3)
    world.submit(count=100)
    for expected in (3, 3, 3, 5, 5, 5, 5):
        world.rounds(seconds=25)
        assert queue.batch.submitted == expected
        queue.restart()
    for id in queue.batch.queued:
        queue.start(id)
    world.rounds(10)
    assert queue.batch.submitted == len(queue.batch.jobs) == 7


def test_nothing_is_submitted_while_the_status_is_unknown_or_has_just_emptied(world):
    queue = world.queue(max_pilots=3)
    world.submit(count=2)
    world.rounds()
    queue.start()
    world.submit(count=100)
    queue.batch.blind = True
    world.rounds(20)
    assert "timed out" in queue.problem
    queue.batch.blind, queue.batch.forgetful = False, True
    world.rounds()
    assert queue.batch.submitted == 2
    queue.batch.forgetful = False
    world.rounds()
    assert (queue.batch.submitted, queue.problem) == (3, "")


def test_a_pilot_that_central_hears_counts_whatever_the_batch_system_says(world):
    queue = world.queue(max_pilots=1)
    world.submit(count=100)
    world.rounds()
    queue.start()
    queue.batch.forgetful = True
    world.rounds(20)
    assert queue.batch.submitted == 1


@pytest.mark.parametrize("state", [BatchState.HELD, BatchState.RUNNING])
def test_a_silent_pilot_counts_until_it_is_cancelled(world, state):
    queue = world.queue(max_pilots=1, start_timeout="5m")
    world.submit(count=100)
    world.rounds()
    [id] = queue.batch.jobs
    queue.batch.set(id, state)
    world.rounds(10)
    assert list(queue.batch.jobs) == [id]
    world.rounds(6)
    assert id not in queue.batch.jobs and queue.batch.submitted == 2
    assert f"was {state} for 5m" in queue.problem


def test_the_newest_surplus_pilots_are_cancelled_after_a_while(world):
    queue = world.queue()
    world.submit()
    world.rounds()
    oldest = queue.batch.queued
    more = world.submit(count=3)
    world.rounds()
    world.scheduler.kill(world.scheduler.workflow.submissions[more], None, "ann", world.now)
    world.rounds(4)
    assert len(queue.batch.queued) == 4
    world.rounds(4)
    assert (queue.batch.queued, queue.problem) == (oldest, "")
    assert [bool(world.accounts.find(each)) for each in queue.secrets] == [True, *[False] * 3]


def test_a_pilot_that_starts_just_before_its_cancellation_is_spared(world):
    queue = world.queue(surplus_after=0)
    first = world.submit()
    world.rounds()
    world.scheduler.kill(world.scheduler.workflow.submissions[first], None, "ann", world.now)
    withdraw = queue.withdraw
    queue.withdraw = lambda id: queue.start(id) and withdraw(id)
    world.rounds()
    assert [job.state for job in queue.batch.jobs.values()] == [BatchState.RUNNING]


def test_a_pilot_is_replaced_before_its_secret_expires(world):
    queue = world.queue()
    world.submit()
    world.rounds()
    world.now += SECRET_SECONDS - HOUR
    world.submit()
    assert world.accounts.find(queue.secrets[0])
    world.rounds()
    assert not world.accounts.find(queue.secrets[0]) and len(queue.batch.queued) >= 1


def test_a_failing_queue_is_tried_ever_less_often_and_recovers_unaided(world):
    queue = world.queue(max_backoff="8m")
    queue.batch.refusing = True
    world.submit(count=100)
    tried_at = []
    for minute in range(32):
        before = len(queue.secrets)
        world.rounds(seconds=60)
        tried_at += [minute] * (len(queue.secrets) - before)
        queue.restart()
    assert tried_at == [0, 1, 3, 7, 15, 23, 31]
    assert "no such account" in queue.problem
    queue.batch.refusing = False
    world.rounds(40)
    assert queue.batch.submitted == 1
    queue.start()
    world.rounds()
    assert (queue.batch.submitted, queue.problem) == (21, "")


def test_the_output_of_a_pilot_that_never_connected_is_uploaded(world):
    queue = world.queue()
    world.submit()
    world.rounds()
    [id] = queue.batch.jobs
    (queue.sender.folder / f"{id}.out").write_bytes(b"first\n" + b"\xff" * 10**6 + b"\nno curl\n")
    del queue.batch.jobs[id]
    world.rounds(2)
    output = queue.outputs[id]
    assert output.startswith(b"first") and output.endswith(b"no curl\n") and len(output) < 2e5
    assert queue.problem.startswith("paused") and queue.problem.endswith("connecting: no curl")


def test_leaving_empty_is_a_failure_only_while_jobs_wait_for_the_queue(world):
    queue = world.queue(cores=4)
    world.submit(cores=4)
    world.rounds()
    world.advance(1)
    queue.leave(queue.start(cores=2))
    world.rounds()
    assert "took none of the jobs" in queue.problem
    world.rounds(2)
    pilot = queue.start()
    world.rounds()
    pilot.finish()
    queue.leave(pilot)
    world.rounds(2)
    assert (queue.batch.submitted, queue.problem) == (2, "")


def test_sites_share_the_demand_and_the_one_that_starts_pilots_quickly_is_favoured(world):
    slow, quick = world.queue("Slow"), world.queue("Quick")
    world.rounds()
    world.submit(count=2)
    world.rounds()
    assert (slow.batch.submitted, quick.batch.submitted) == (1, 1)
    quick.start()
    world.advance(HOUR)
    slow.start()
    world.rounds()
    assert slow.batch.submitted == 1
    world.submit(count=10)
    world.rounds(seconds=1)
    assert (len(slow.batch.queued), len(quick.batch.queued)) == (0, 10)


def test_a_backlog_at_one_site_does_not_keep_another_from_helping(world):
    stalled = world.queue("Stalled")
    world.submit(count=4)
    world.rounds()
    other = world.queue("Other")
    world.rounds(seconds=10)
    assert (stalled.batch.submitted, other.batch.submitted) == (4, 0)
    world.rounds(2)
    assert (len(stalled.batch.queued), other.batch.submitted) == (4, 4)
