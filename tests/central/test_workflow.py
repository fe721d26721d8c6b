"""Dependencies, kills and resubmissions."""

import pytest

from pilotage_common import messages
from pilotage_common.parts import Dependency, When
from pilotage_common.states import Reason, State
from support.scheduling import FAILURE, Grid, part


def chain(when=When.SUCCESS):
    return part(2, name="first"), part(after=[Dependency(0, when)]), part(after=[Dependency(1)])


def test_a_node_starts_when_all_jobs_of_its_parent_have_ended():
    grid = Grid()
    node = grid.pilot(cores=4)
    grid.submit(*chain())
    node.finish("1.0")
    grid.restart()
    assert node.jobs == ["1.1"]
    assert grid.why("1.2") == "It waits for these nodes to end: first."
    node.finish("1.1")
    assert node.jobs == ["1.2"]


@pytest.mark.parametrize(
    ("when", "ending", "reasons"),
    [
        (When.SUCCESS, FAILURE, [Reason.DEPENDENCY] * 2),
        (When.FAILURE, None, [Reason.SKIPPED] * 2),
        (When.FAILURE, FAILURE, [None] * 2),
        (When.EITHER, FAILURE, [None] * 2),
    ],
)
def test_a_condition_decides_for_all_later_nodes(when, ending, reasons):
    grid = Grid()
    node = grid.pilot()
    grid.submit(*chain(when))
    node.finish("1.0", ending)
    while node.jobs:
        node.finish()
    assert [grid.job(job).ending.reason for job in ("1.2", "1.3")] == reasons
    assert not grid.scheduler.workflow.submissions


def test_a_kill_ends_waiting_jobs_at_once_and_stops_running_ones():
    grid = Grid()
    node = grid.pilot()
    grid.submit(part(1_000_000), part(after=[Dependency(0, When.EITHER)]))
    token = node.grants["1.0"].token
    grid.kill(1, settle=False)
    assert grid.flush() == {"p": [messages.Stop(token)]}
    assert grid.counts(1) == {"killed": 1_000_000, "running": 1}
    grid.restart()
    assert grid.counts(1) == {"killed": 1_000_001}


def test_one_job_of_an_array_is_killed_and_resubmitted_alone():
    grid = Grid()
    grid.submit(count=3)
    grid.kill("1.1")
    node = grid.pilot(cores=3)
    assert node.jobs == ["1.0", "1.2"]
    grid.resubmit("1.1")
    assert node.jobs == ["1.0", "1.2", "1.1"]


def test_resubmitting_the_failures_reruns_them_and_the_nodes_that_they_stopped():
    grid = Grid()
    node = grid.pilot(cores=2)
    grid.submit(*chain())
    node.finish("1.0")
    node.finish("1.1", FAILURE)
    grid.restart()
    grid.resubmit(1, failed_only=True)
    for job in ("1.1", "1.2", "1.3"):
        assert node.jobs == [job]
        node.finish()
    assert grid.counts(1) == {"done": 4}
    assert len(grid.job("1.0").attempts) == 1


def test_a_waiting_child_goes_back_to_wait_for_its_resubmitted_parent():
    grid = Grid()
    node = grid.pilot()
    grid.submit(part(), part(2, after=[Dependency(0)], sites=("B",)))
    node.finish()
    grid.kill("1.1")
    grid.resubmit("1.1")
    grid.resubmit("1.0")
    other = grid.pilot("other", cores=2, site="B")
    assert other.jobs == []
    assert grid.job("1.1").state is State.WAITING
    node.finish()
    assert other.jobs == ["1.1", "1.2"]
