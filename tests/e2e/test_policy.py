"""The scheduling policy on real processes."""

import pytest

import pilotage
from pilotage import State
from support import needs, pilots, suspension
from support.grid import cli, cli_json, until, write_job

FOREVER = "exec sleep 1000"


def running(grid, id):
    return grid.client.status(id).counts[State.RUNNING]


def start_pilot(grid, *flags, **variables):
    return grid.start_pilot("--memory=1G", "--disk=20G", "--idle-timeout=1d", *flags, **variables)


def set_policy(grid, text):
    (grid.home / "config.toml").write_text(f"[policy]\n{text}\n")


def test_shares_of_three_to_one_give_cores_of_three_to_one_and_usage_outlives_central(new_grid):
    grid = new_grid(policy={"users": {"ann": {"share": 3}}})
    profiles = [grid.add_user(name) for name in ("ann", "bob")]
    job = grid.job_file(FOREVER, "Count = 50; Oversubscribe = false; Disk = 1;")
    ids = [grid.json("submit", job, profile=profile)["id"] for profile in profiles]
    for _ in range(4):
        start_pilot(grid, "--cores=1")
    until(lambda: sum(running(grid, id) for id in ids) == 4)
    assert [running(grid, id) for id in ids] == [3, 1]
    assert "user ann" in grid.cli("admin", "shares").stdout
    for id in ids:
        grid.client.kill(id)
    grid.central.crash()
    grid.start_central()
    used = {each.account: each.recent_cores for each in grid.client.admin.shares()}
    assert used["user ann"] > 0 and used["user bob"] > 0


def test_learned_and_seeded_factors_outlive_central(new_grid, tmp_path):
    grid = new_grid(policy={"min_samples": 3})
    for model, seconds in (("Quick", 0.6), ("Slow", 1.5)):
        flags = ["--cores=1", "--lifetime=1h", f"--site={model}"]
        pilots.start_pilot(grid, *flags, through=[], attributes={"cpumodel": model})
        script = f"timeout {seconds} sh -c 'while :; do :; done'; true"
        grid.wait(grid.submit(script, f'Count = 3; Workload = "w"; TTL = "9m"; Site = "{model}";'))
    (table := tmp_path / "scores.csv").write_text("CPU,SMT enabled,Score/Ncores\nAbacus,0,2\n")
    assert "0.20" in grid.cli("admin", "cpus", "--seed", table).stdout
    before = grid.client.admin.cpus()
    grid.central.crash()
    grid.start_central()
    assert grid.client.admin.cpus() == before
    factors = {cpu.model.partition(",")[0]: cpu for cpu in before}
    # On a busy machine a job gets too little of its core to show the CPU's speed.
    assert factors["Quick"].factor > factors["Slow"].factor or not factors["Slow"].jobs
    # Only what was learned before lets this start on a pilot with an hour to live.
    [job] = grid.wait(grid.submit("true", 'Workload = "w"; TTL = "10h";'))
    assert job.state is State.DONE


def test_suspension_without_a_cgroup(new_grid):
    grid = new_grid(policy=suspension.POLICY)
    start_pilot(grid, "--cores=1")
    suspension.a_job_is_suspended_resumed_and_signalled(grid)
    suspension.an_urgent_job_suspends_another(grid)


def test_a_black_hole_costs_no_job(new_grid):
    grid = new_grid()
    start_pilot(grid, "--cores=1", "--site=good")
    hole = start_pilot(grid, "--cores=1", "--site=hole")
    id = grid.submit('test "$PILOTAGE_SITE" = good && sleep 0.1', "Count = 30;")
    assert [job.state for job in grid.wait(id)] == [State.DONE] * 30
    [closed] = grid.json("admin", "closed")
    assert "failed quickly" in closed["reason"] and closed["pilots"] == 1
    assert grid.json("admin", "undrain", closed["extent"], closed["name"]) == []
    grid.cli("admin", "drain", "pilot", hole.id)
    assert hole.wait(60) == 0


def test_wait_returns_when_a_failing_submission_is_paused(new_grid):
    grid = new_grid(policy={"pause_after": 3})
    start_pilot(grid, "--cores=1")
    id = grid.submit("exit 7", "Count = 100000;")
    status = grid.json("wait", id, status=1)
    assert "first 3 jobs all failed" in status["paused"] and status["counts"]["held"] > 90_000
    assert f"pilotage release {id}" in grid.cli("status", id).stdout
    assert grid.client.kill(id).finished


def test_the_policy_is_reloaded_and_a_wrong_one_is_refused(new_grid):
    grid = new_grid(policy={"max_running": 0})
    start_pilot(grid, "--cores=1")
    id = grid.submit("true")
    until(lambda: "quota of 0 running jobs" in grid.cli("why", id).stdout)
    set_policy(grid, "max_runing = 1")
    assert "max_runing" in grid.cli("admin", "reload", status=2).stderr
    set_policy(grid, "limits.cores = 4\nmax_waiting = 10")
    assert grid.wait(id)[0].state is State.DONE
    for attributes, cause in (("CPUCores = 5;", "limit here is 4"), ("Count = 11;", "quota of 10")):
        assert cause in grid.cli("submit", grid.job_file("true", attributes), status=1).stderr


def test_a_job_is_held_edited_and_released_by_its_owner_alone(grid):
    id = grid.submit("true", 'Site = "nowhere";')
    assert grid.json("hold", id)["counts"]["held"] == 1
    grid.cli("edit", id, "--site=", "--memory=50M")
    assert "Held by admin" in grid.cli("why", id).stdout
    stranger = pilotage.Client(grid.add_user("stranger-to-holds"))
    with stranger, pytest.raises(pilotage.NotFoundError):
        stranger.release(id)
    grid.cli("release", id)
    assert grid.wait(id)[0].memory_bytes == 50 * 2**20
    assert "has finished" in grid.cli("hold", id, status=1).stderr


def test_a_dry_run_says_where_and_status_forecasts(new_grid):
    grid = new_grid()
    start_pilot(grid, "--cores=1", "--site=home")
    job = grid.job_file("sleep 0.05", 'Count = 5000; TTL = "1m";')
    shown = grid.cli("submit", job, "--dry-run").stdout
    assert "It could run at home (1 core)." in shown and "would end in about 3d 11h" in shown
    id = grid.client.submit(job).id
    ahead = until(lambda: grid.client.status(id).forecast)
    assert ahead.earliest < ahead.likely < ahead.latest
    until(lambda: "Likely to end" in grid.cli("status", id).stdout)


def test_run_gives_up_on_an_array_that_only_fails(tmp_path):
    job = write_job(tmp_path, "exit 1", 'Count = 20000; Partition = "x"; Uses = "db";')
    done = cli("run", job, "--output", tmp_path / "out", "--cores=1", status=1)
    assert "ignoring Partition, Uses" in done.stderr and "the rest are not run" in done.stderr


def test_simulate_compares_with_the_baseline_and_plots(tmp_path):
    scenario = needs.CHECKOUT / "examples/policies/production.toml"
    flags = ["--pilots=4", "--baseline", "--seeds=2"]
    runs = cli_json("simulate", scenario, *flags, "--plot", tmp_path / "use.svg")["runs"]
    assert runs["policy"][1]["idle"] < runs["baseline"][1]["idle"]
    assert (tmp_path / "use.svg").read_text().count("<polygon") == 4
    assert "SIMULATED" in cli("simulate", scenario, *flags).stdout
