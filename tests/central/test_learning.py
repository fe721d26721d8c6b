"""Run times scaled by CPU model, memory needs, and advice."""

from math import exp, inf, nan

import pytest

from pilotage_central.scheduler.advice import advice
from pilotage_central.scheduler.learning import cpu_name
from pilotage_common.messages import Requeue
from pilotage_common.resources import Resources
from pilotage_common.results import Ending
from pilotage_common.spec import Command, JobSpec
from pilotage_common.states import Fault, Reason
from pilotage_common.units import GB, HOUR, MB
from support.scheduling import EVICTION, FAILURE, Grid

TTL = 10 * HOUR
AT_TTL = Ending(Reason.TTL, Fault.JOB, "Stopped.")


def train(grid, cpu, hours, ending=None, memory=0, **submission):
    """Runs one job for each of `hours`, on a pilot that then goes away."""
    node = grid.pilot(f"trainer{len(grid.nodes)}", cpumodel=cpu)
    grid.submit(count=len(hours), **{"ttl": TTL} | submission)
    for each in hours:
        node.finish(None, ending, seconds=each * HOUR, memory=memory)
    node.disconnect()


def starts(grid, cpu, hours_left, **submission):
    node = grid.pilot(f"trial{len(grid.nodes)}", cpumodel=cpu, lifetime=hours_left * HOUR)
    id = grid.submit(**{"ttl": TTL} | submission)
    started = bool(node.jobs)
    grid.kill(id, settle=False)
    node.disconnect()
    return started


def factor(grid, model):
    [cpu] = (c for c in grid.scheduler.learning.cpus.values() if c.name == cpu_name(model, False))
    return exp(-cpu.slowness)


@pytest.mark.parametrize(
    ("policy", "jobs", "learned"),
    [
        ("", 20, True),
        ("", 19, False),
        ("min_samples = 5", 5, True),
        ("learn_time = false", 20, False),
    ],
)
def test_the_ttl_decides_until_enough_is_known(policy, jobs, learned):
    grid = Grid(policy)
    train(grid, "X", [1] * jobs)
    assert starts(grid, "X", 1.2) == learned
    assert not starts(grid, "X", 0.9)
    assert not starts(grid, "X", 1.2, executable="another")
    assert not starts(grid, "X", 1.2, owner="bob")


@pytest.mark.parametrize(("policy", "fits"), [("", False), ("quantile = 0.7", True)])
def test_the_estimate_is_a_high_quantile(policy, fits):
    grid = Grid(policy)
    train(grid, "X", [1, 1, 1, 1, 3] * 4)
    assert starts(grid, "X", 2) == fits


def test_factors_are_shared_across_workloads_and_outlive_a_restart():
    grid = Grid()
    train(grid, "fast", [1] * 20, executable="calibrating")
    train(grid, "slow", [2] * 20, executable="calibrating")
    train(grid, "fast", [3] * 20)
    grid.restart()
    assert factor(grid, "fast") / factor(grid, "slow") == pytest.approx(2, rel=0.05)
    assert starts(grid, "fast", 3.1)
    assert not starts(grid, "slow", 5.5)
    assert starts(grid, "slow", 7)
    assert not starts(grid, "unheard of", 7)


def test_the_state_of_smt_makes_another_model_and_the_fastest_fills_first():
    grid = Grid()
    grid.scheduler.seed_cpus({cpu_name("X", True): 10, cpu_name("X", False): 16})
    nodes = [grid.pilot(f"p{smt}", cpumodel="X", smt=smt) for smt in (True, False)]
    grid.submit()
    assert [node.jobs for node in nodes] == [[], ["1.0"]]


def test_a_table_sets_the_scale_and_fills_in_but_keeps_learned_ratios():
    grid = Grid()
    train(grid, "fast", [1] * 20)
    train(grid, "slow", [2] * 20)
    grid.scheduler.seed_cpus({cpu_name("slow", False): 15, cpu_name("new", False): 60})
    assert [factor(grid, model) for model in ("slow", "fast", "new")] == pytest.approx(
        [1.5, 3, 6], rel=0.05
    )
    assert starts(grid, "new", 0.8)


def test_killed_jobs_count_as_lower_bounds_and_failures_not_at_all():
    grid = Grid()
    train(grid, "X", [1] * 20)
    train(grid, "X", [5] * 3, FAILURE)
    assert starts(grid, "X", 2)
    train(grid, "X", [10] * 3, AT_TTL)
    assert not starts(grid, "X", 9)


def test_guests_teach_nothing():
    grid = Grid("min_samples = 2")
    node = grid.pilot(cpumodel="X")
    grid.submit(executable="host")
    grid.submit(count=2, ttl=TTL)
    node.offer(guests=Resources(2, GB, GB))
    node.finish("2.0")
    node.finish("2.1")
    node.disconnect()
    assert not starts(grid, "X", 9)


def test_an_estimate_stops_no_job_and_is_not_trusted_twice():
    grid = Grid()
    train(grid, "X", [1] * 20)
    short = grid.pilot("short", cpumodel="X", lifetime=2 * HOUR)
    grid.submit(ttl=TTL)
    assert short.specs["2.0"].needs.ttl is None
    short.finish("2.0", EVICTION, seconds=2 * HOUR, requeue=Requeue.MORE_TIME)
    assert "it needs 10h of time" in grid.why("2.0")
    assert grid.pilot("long", cpumodel="X", lifetime=11 * HOUR).specs["2.0"].needs.ttl == TTL
    assert grid.job("2.0").site_failures == grid.job("2.0").job_failures == 0


def test_waiting_jobs_start_as_soon_as_the_estimate_allows_and_why_names_it():
    grid = Grid()
    idle = grid.pilot("idle", cpumodel="X", site="B", lifetime=2 * HOUR)
    grid.pilot("ending", cpumodel="X", site="C", lifetime=HOUR / 2)
    for site in "BC":
        grid.submit(ttl=TTL, sites=(site,))
    train(grid, "X", [1] * 20, sites=("A",))
    assert idle.jobs == ["1.0"]
    assert "going by earlier jobs and the CPU's speed, it needs 1h" in grid.why("2.0")


def test_no_estimate_keeps_a_job_without_a_ttl_from_a_young_pilot():
    grid = Grid()
    train(grid, "X", [5] * 20, ttl=None)
    old = grid.pilot("old", cpumodel="X", lifetime=4 * HOUR)
    grid.advance(3 * HOUR)
    grid.submit()
    assert (old.jobs, grid.pilot("young", cpumodel="X", lifetime=4 * HOUR).jobs) == ([], ["2.0"])


@pytest.mark.parametrize(
    ("policy", "peak", "given"),
    [("", 100 * MB, 256 * MB), ("", 5 * GB, 5632 * MB), ("learn_memory = false", 5 * GB, 2 * GB)],
)
def test_memory_is_learned_where_none_is_stated(policy, peak, given):
    grid = Grid(policy)
    train(grid, "X", [1] * 20, memory=peak)
    node = grid.pilot(cores=8)
    grid.submit(ttl=TTL)
    grid.submit(ttl=TTL, memory=GB)
    assert [grant.resources.memory for grant in node.grants.values()] == [given, GB]


def test_a_workload_that_is_long_unused_is_forgotten():
    grid = Grid()
    train(grid, "X", [1])
    assert any(b"workload/" in key for key in grid.store.rows)
    grid.advance(31 * 24 * HOUR)
    assert not any(b"workload/" in key for key in grid.store.rows)


def test_users_are_told_when_they_ask_for_far_too_much():
    grid = Grid()
    node = grid.pilot(cores=8)
    for needs in ({"cores": 8, "memory": 8 * GB, "ttl": TTL}, {"memory": GB, "ttl": HOUR}):
        grid.submit(**needs)
        node.finish(seconds=HOUR / 2, cpu=1 / needs.get("cores", 1), memory=512 * MB)
    memory, ttl, cores = advice(grid.submission(1).record)
    assert "Memory is 8 GB, but 1 finished job used at most 512 MB" in memory
    assert "TTL is 10h, but 1 finished job took at most 30m" in ttl
    assert "CPUCores is 8, but 1 finished job kept 1.0 busy" in cores
    assert advice(grid.submission(2).record) == ()


def test_an_interpreters_script_names_the_workload():
    def workload(executable, arguments):
        return learning.workload("ann", JobSpec(Command(executable, arguments)))

    learning = Grid().scheduler.learning
    assert workload("/bin/sh", "-e fit1.sh a") is workload("/bin/sh", ("fit2.sh", "b"))
    assert workload("/bin/sh", "fit.sh") is not workload("/bin/sh", "plot.sh")
    assert workload("crash", "fit") is workload("crash", "plot")


@pytest.mark.parametrize("seconds", [nan, inf, -1e9])
def test_impossible_figures_from_a_pilot_spoil_nothing(seconds):
    grid = Grid("min_samples = 2")
    node = grid.pilot()
    grid.submit(count=4, requirements="other.cores > 0")
    for _ in range(3):
        node.finish(seconds=seconds)
    node.offer(time_left=seconds)
    node.finish()
    assert grid.counts(1) == {"done": 4}
    assert 0 < grid.scheduler.shares.accounts["user ann"].history < 1e-4
