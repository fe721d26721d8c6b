"""Suspension, which must come out the same with a delegated cgroup and without one."""

from pilotage import State
from support.grid import until

POLICY = {"groups": {"alarm": {"urgent": True}}}
_WHOLE_NODE = 'CPUCores = "all"; Memory = 100;'


def _ticking(grid, name):
    """Starts a job on all cores, whose child in a session of its own keeps writing to a file."""
    ticks = grid.scratch / name
    child = f"setsid sh -c 'while :; do echo >> {ticks}; sleep 0.02; done' &"
    id = grid.submit(f"trap 'exit 0' USR1; {child} while :; do sleep 0.05; done", _WHOLE_NODE)
    until(lambda: ticks.exists() and grid.client.status(id).counts[State.RUNNING], "it to run")
    return id, ticks


def _stands_still(grid, ticks, attributes=""):
    """Runs a job that needs the other's cores, and that fails if the other writes."""
    watch = f"sleep 0.5; a=$(wc -c < {ticks}); sleep 0.5; test $a = $(wc -c < {ticks})"
    [watcher] = grid.wait(grid.submit(watch, f"{_WHOLE_NODE} {attributes}"))
    return watcher.state is State.DONE


def _goes_on_until_signalled(grid, id, ticks):
    size = ticks.stat().st_size
    until(lambda: ticks.stat().st_size > size, "it to go on")
    grid.cli("signal", f"{id}.0", "USR1")
    [job] = grid.wait(id)
    assert (job.state, job.attempts) == (State.DONE, 1)


def a_job_is_suspended_resumed_and_signalled(grid):
    id, ticks = _ticking(grid, "by-hand")
    assert grid.json("suspend", id)["counts"]["suspended"] == 1
    assert _stands_still(grid, ticks)
    grid.cli("resume", id)
    _goes_on_until_signalled(grid, id, ticks)


def an_urgent_job_suspends_another(grid):
    id, ticks = _ticking(grid, "for-urgent-work")
    assert _stands_still(grid, ticks, 'Group = "alarm";')
    _goes_on_until_signalled(grid, id, ticks)
