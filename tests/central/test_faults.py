"""Faults that other pilot systems have had. Each test is the story of one."""

import pytest

from pilotage_common import messages
from pilotage_common.messages import Requeue
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason, State
from pilotage_common.units import GB, HOUR
from support.scheduling import EVICTION, FAILURE, SITE_FAILURE, Grid


def test_an_attempt_that_comes_back_from_the_dead_is_dropped():
    grid = Grid()
    silent = grid.pilot("silent")
    grid.submit()
    stale = silent.grants["1.0"].token
    silent.disconnect()
    grid.advance(31)
    second = grid.pilot("second")
    report = silent.end("1.0")
    grid.join(silent)
    assert messages.Drop(stale) in silent.heard
    silent.say(report)
    assert grid.flush() == {"silent": [messages.Received([stale])]}
    assert grid.job("1.0").state is State.RUNNING
    second.finish()
    assert [each.result.ending.reason for each in grid.job("1.0").attempts] == [Reason.LOST, None]


def test_a_pilot_cannot_report_on_the_attempt_of_another():
    grid = Grid()
    holder = grid.pilot("holder")
    grid.submit()
    grid.pilot("other").say(holder.end("1.0"))
    grid.flush()
    assert grid.counts(1) == {"running": 1}


def test_an_old_kill_order_does_not_hit_the_new_attempt():
    grid = Grid()
    first = grid.pilot("first")
    grid.submit()
    first.disconnect()
    grid.kill(1)
    grid.advance(31)
    assert grid.counts(1) == {"killed": 1}
    grid.resubmit(1)
    second = grid.pilot("second")
    grid.restart()
    assert second.orders(messages.Stop) == []
    second.finish()
    assert grid.counts(1) == {"done": 1}


def test_a_job_that_succeeded_is_not_run_again_whatever_follows():
    grid = Grid()
    node = grid.pilot()
    grid.submit(retries=3)
    report = node.finish()
    failure = messages.Finished(report.token, messages.Result(SITE_FAILURE))
    node.say(failure, messages.Returned(report.token), messages.Goodbye(), node.frame()[-1])
    grid.submit()
    assert grid.counts(1) == {"done": 1}
    assert grid.counts(2) == {"waiting": 1}


def test_an_assignment_that_never_arrived_is_undone_at_no_cost():
    grid = Grid()
    node = grid.pilot()
    grid.submit(settle=False)
    assert grid.flush()
    grid.join(node)
    assert node.grants["1.0"].attempt == 1


def test_a_job_that_its_pilot_never_starts_is_recalled():
    grid = Grid()
    node = grid.pilot()
    grid.submit(settle=False)
    [assign] = grid.flush()["p"]
    grid.advance(601)
    assert node.orders(messages.Recall) == [messages.Recall(assign.grants[0].token)]


def test_a_started_job_that_its_pilot_forgot_counts_as_lost():
    grid = Grid()
    node = grid.pilot()
    grid.submit()
    node.grants.clear()
    grid.join(node)
    assert node.grants["1.0"].attempt == 2
    assert grid.job("1.0").site_failures == 1


def test_a_submission_is_stored_whole_or_not_at_all():
    grid = Grid()
    grid.submit(count=1_000_000)
    rows = len(grid.store.rows)
    grid.submit(count=5, settle=False)
    grid.restart()
    assert list(grid.scheduler.workflow.submissions) == [1]
    assert grid.counts(1) == {"waiting": 1_000_000}
    assert rows < 10


def test_the_sites_failures_are_counted_apart_and_both_are_capped():
    grid = Grid(site_retries=2)
    node = grid.pilot()
    grid.submit(retries=1)
    for ending in (EVICTION, FAILURE, SITE_FAILURE):
        node.finish("1.0", ending)
    grid.restart()
    node.finish("1.0", FAILURE)
    assert grid.job("1.0").ending == FAILURE
    grid.submit(retries=5)
    for _ in range(3):
        node.finish("2.0", SITE_FAILURE)
    assert "Gave up after 3 attempts" in grid.job("2.0").ending.message


def test_a_killed_job_is_shown_as_killed_whatever_its_exit_code():
    grid = Grid()
    node = grid.pilot()
    grid.submit(retries=3)
    grid.kill(1, settle=False)
    node.finish("1.0", FAILURE)
    assert grid.job("1.0").ending == Ending(Reason.KILLED, Fault.JOB, "Killed by ann.", 1)


def test_a_result_is_acknowledged_with_its_commit_and_accepted_once():
    grid = Grid()
    node = grid.pilot()
    grid.submit()
    report = node.end("1.0")
    node.speak()
    grid.restart()
    node.say(report, report)
    grid.settle()
    assert not node.unacknowledged
    assert grid.counts(1) == {"done": 1}
    assert len(grid.job("1.0").attempts) == 1


def test_an_outage_of_central_kills_no_pilot():
    grid = Grid(lease=90)
    node = grid.pilot()
    grid.submit()
    grid.now += 10 * HOUR
    grid.restart(reconnect=False)
    grid.advance(89)
    grid.scheduler.extend_leases(100)
    grid.advance(100)
    grid.join(node)
    assert node.grants["1.0"].attempt == 1
    assert not node.orders(messages.Drop)


def test_a_silent_pilot_loses_its_jobs_when_its_lease_ends():
    grid = Grid(lease=90)
    grid.pilot().connected = False
    grid.submit()
    grid.advance(89)
    assert grid.counts(1) == {"assigned": 1}
    grid.advance(1)
    assert grid.counts(1) == {"waiting": 1}


def test_a_pilots_clock_cannot_put_events_out_of_order():
    grid = Grid()
    node = grid.pilot()
    grid.submit(settle=False)
    [assign] = grid.flush()["p"]
    node.say(messages.Started(assign.grants[0].token, seconds_ago=HOUR))
    attempt = grid.job("1.0").attempts[0]
    assert attempt.started_at == attempt.assigned_at


@pytest.mark.parametrize(("peak", "outcome"), [(2 * GB, "running"), (7 * GB, "failed")])
def test_a_preempted_job_asks_for_more_memory_while_a_pilot_could_hold_it(peak, outcome):
    grid = Grid()
    node = grid.pilot(memory=8 * GB)
    grid.submit(memory=GB)
    ending = Ending(Reason.MEMORY, Fault.JOB, "Preempted.")
    node.finish("1.0", ending, memory=peak, requeue=Requeue.MORE_MEMORY)
    assert grid.counts(1) == {outcome: 1}
    assert all(grant.resources.memory > 3 * GB for grant in node.grants.values())


def test_a_job_cut_off_by_its_pilots_end_needs_twice_the_time():
    grid = Grid()
    node = grid.pilot(lifetime=HOUR)
    grid.submit()
    node.finish("1.0", EVICTION, seconds=HOUR, requeue=Requeue.MORE_TIME)
    assert "it needs 2h of time" in grid.why("1.0")
    assert grid.job("1.0").site_failures == 0
