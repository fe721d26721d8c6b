"""Central and pilots die without warning, and no job is lost or run twice."""

import pytest

from pilotage import State
from support.grid import STORES, until


@pytest.mark.parametrize("store", STORES)
def test_an_array_survives_sigkills_of_central(new_grid, store):
    grid = new_grid(store)
    grid.start_pilot()
    ledger = grid.scratch / "ledger"
    ledger.touch(), ledger.chmod(0o666)
    # Jobs from each mark on wait for their gate, so central is sure to die in mid-array.
    gate = f"{grid.scratch}/gate$((_INDEX_ / 700))"
    script = f"until [ -e {gate} ]; do sleep 0.05; done; echo _INDEX_ >> {ledger}"
    waiter = grid.start("submit", grid.job_file(script, "Count = 2000;"), "--wait")
    for stage in range(2):
        (grid.scratch / f"gate{stage}").touch()
        mark = 700 * stage + 300
        waiter.until(lambda mark=mark: ledger.read_text().count("\n") >= mark, f"{mark} jobs")
        grid.central.crash()
        if stage == 0:
            waiter.until(lambda: "does not answer" in waiter.log, "the notice")
        grid.start_central()
    (grid.scratch / "gate2").touch()
    assert waiter.wait(120) == 0, waiter.log
    assert {(job["state"], job["attempts"]) for job in grid.json("ps", 1)} == {("done", 1)}
    assert sorted(map(int, ledger.read_text().split())) == list(range(2000))


def test_a_killed_pilots_jobs_finish_on_another(new_grid):
    grid = new_grid(reconnect="1s")
    first = grid.start_pilot("--cores=1")
    go = grid.scratch / "go"
    script = f"until [ -e {go} ]; do sleep 0.05; done"
    id = grid.submit(script, "Count = 4; Oversubscribe = false;")
    until(lambda: grid.client.status(id).counts[State.RUNNING])
    first.crash()
    go.touch()
    second = grid.start_pilot()
    jobs = grid.wait(id)
    assert {(job.state, job.pilot) for job in jobs} == {(State.DONE, second.id)}
    assert [job.attempts for job in jobs] == [2, 1, 1, 1]
    assert "lost (the site's fault)" in grid.cli("trace", f"{id}.0").stdout


@pytest.mark.parametrize("store", STORES)
def test_a_second_central_waits_for_the_first_and_takes_over(new_grid, store):
    grid = new_grid(store)
    first, standby = grid.central, grid.start_central(wait=False)
    standby.until(lambda: "another central" in standby.log, "the standby to wait")
    id = grid.submit("true")
    assert standby.output == ""
    first.crash()
    assert grid.client.status(id).counts[State.WAITING] == 1
    assert int(grid.submit("true")) == int(id) + 1
