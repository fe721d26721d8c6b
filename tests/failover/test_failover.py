"""The leader or Redis's primary is lost under load. With -s, each test prints the outage."""

import asyncio
import signal
import threading
import time
from contextlib import contextmanager

import pytest
import redis

from pilotage import Client, State
from pilotage_central.store.opening import connect
from pilotage_common.profiles import read_profile
from support.grid import Grid, until
from support.sentinel import ask, free_port, packaged_redis, replicated_redis, sentinel_group

JOBS = 600
WAITING = 'Site = "nowhere";'


def add_standby(grid):
    """It has an address of its own, which the leader has put into the profiles on return."""
    port = free_port()
    standby = grid.start("central", "--home", grid.home, f"--listen=127.0.0.1:{port}", "--json")
    standby.until(lambda: f":{port}" in grid.admin.read_text(), "the profiles to list the standby")
    return standby


def grid_on(url):
    grid = Grid()
    grid._settings["store"] = url  # its own `store` only chooses what it starts
    return grid


@contextmanager
def under_load(grid, what):
    """The body breaks something while jobs start and end, and a client submits without pause."""
    ledger, gate = grid.scratch / "ledger", grid.scratch / "gate"
    ledger.touch(), ledger.chmod(0o666)
    # The later half waits for the gate, so jobs are sure to be running throughout.
    waiting = f"[ _INDEX_ -lt {JOBS // 2} ] || until [ -e {gate} ]; do sleep 0.05; done"
    array = grid.submit(f"echo _INDEX_ >> {ledger}; {waiting}", f"Count = {JOBS};")
    told, stop, file = [], threading.Event(), grid.job_file("true", WAITING)

    def submit_forever():
        with Client(grid.admin) as client:
            while not stop.wait(0.01):
                told.append((client.submit(file).id, time.monotonic()))

    (submitter := threading.Thread(target=submit_forever)).start()
    try:
        until(lambda: told and ledger.read_text().count("\n") >= JOBS // 6, "the load")
        yield
        before = len(told)
        until(lambda: len(told) > before + 2 or not submitter.is_alive(), "service")
        assert submitter.is_alive()
    finally:
        stop.set(), submitter.join(), gate.touch()
    ids, times = zip(*told, strict=True)
    print(f"\n{what}: no submission for {max(map(float.__sub__, times[1:], times)):.1f} s")
    with Client(grid.admin) as client:
        assert client.wait(array, 90).succeeded
        assert {job.attempts for job in client.ps(array)} == {1}
        assert sorted(map(int, ledger.read_text().split())) == list(range(JOBS))
        # Each acknowledged submission is there, and only once.
        assert list(map(int, ids)) == list(range(int(array) + 1, int(array) + 1 + len(ids)))
        assert client.submissions(1)[0].id == ids[-1]
        assert all(client.status(id).counts[State.WAITING] == 1 for id in ids)


def test_a_standby_takes_over_from_a_killed_leader(new_grid):
    grid = new_grid("redis")
    grid.start_pilot()  # its profile does not list the standby: the leader tells it
    standby = add_standby(grid)
    with under_load(grid, "leader killed"):
        assert standby.output == ""
        grid.central.crash()
    assert "urls" in standby.output


def test_a_frozen_leader_is_left_behind_and_writes_nothing_when_thawed(new_grid):
    grid = new_grid("redis")
    leader, standby = grid.central, add_standby(grid)
    grid.start_pilot()
    with Client(grid.admin) as client:
        id = client.submit(grid.job_file("true", WAITING)).id
        leader.send_signal(signal.SIGSTOP)
        try:
            # It knows only the frozen leader, which finds this request waiting when it thaws.
            stale = grid.client._connection._http
            token = read_profile(grid.admin).token
            headers = {"Authorization": f"Bearer {token}"}
            stale.request("POST", f"/api/v1/submissions/{id}/kill", headers=headers)
            assert client.status(id).counts[State.WAITING] == 1
            standby.send_signal(signal.SIGSTOP)  # so that any write can only be the old leader's
            with redis.Redis.from_url(grid.redis.url) as store:
                store.expire("{pilotage}:lease", 90)  # and so that it cannot begin a new term
                rows = store.hgetall("{pilotage}:rows")
                leader.send_signal(signal.SIGCONT)
                leader.until(lambda: "no longer leading" in leader.log, "it to step down")
                assert store.hgetall("{pilotage}:rows") == rows
        finally:
            leader.send_signal(signal.SIGCONT), standby.send_signal(signal.SIGCONT)
        with pytest.raises(OSError):
            stale.getresponse()
        assert client.status(id).counts[State.WAITING] == 1
        assert client.wait(client.submit(grid.job_file("true")).id, 60).succeeded
        standby.stop()
        assert client.status(id).counts[State.WAITING] == 1  # from the old leader, in a new term


@pytest.mark.parametrize("loss", [signal.SIGKILL, signal.SIGSTOP], ids=["killed", "frozen"])
def test_sentinel_replaces_the_primary(tmp_path, loss):
    with sentinel_group(tmp_path) as group, grid_on(group.url) as grid:
        add_standby(grid)
        grid.start_pilot()
        with under_load(grid, f"Redis's primary got {loss.name}"):
            group.primary.send_signal(loss)


def test_nothing_is_acknowledged_before_the_replicas_have_it(tmp_path):
    with (
        replicated_redis(tmp_path, 1) as (primary, replica),
        grid_on(f"{primary.url}?replicas=1") as grid,
    ):
        replica.send_signal(signal.SIGSTOP)
        submit = grid.start("submit", grid.job_file("true"))
        submit.until(lambda: "0 replicas confirm" in grid.central.log, "the complaint")
        assert submit.output == ""
        replica.send_signal(signal.SIGCONT)
        assert submit.wait(60) == 0
        assert ask(replica, "HGET", "{pilotage}:rows", "last-id") == b"1"


def test_a_leader_whose_store_has_lost_commits_loads_it_afresh(tmp_path):
    with packaged_redis(tmp_path / "redis") as server, grid_on(server.url) as grid:
        id = grid.submit("true")
        ask(server, "SET", "{pilotage}:commits", 0)  # as on a replica that was behind
        grid.central.until(lambda: grid.central.log.count("serving at") == 2, "a new term")
        assert "lost writes" in grid.central.log
        assert grid.client.status(id).count == 1


def test_a_call_to_redis_can_be_cancelled_at_any_step(tmp_path):
    async def survivors(url):
        engine, survived = await connect(url), []
        for steps in range(60):
            call = asyncio.create_task(engine.lead())
            for _ in range(steps):
                await asyncio.sleep(0)
            if call.cancel():
                await asyncio.wait([call])
                survived += [] if call.cancelled() else [steps]
            await engine.lead()
        await engine.close()
        return survived

    with packaged_redis(tmp_path / "redis") as server:
        assert asyncio.run(survivors(server.url)) == []
