"""The simulator's own bookkeeping, and the policy's main effects on small pools."""

import gzip
from statistics import median

import pytest
from msgspec.structs import replace

from pilotage_central.scheduler.policy import BASELINE, GroupPolicy, Policy
from pilotage_common.errors import InvalidError
from pilotage_common.hepscore import Score, read_scores
from pilotage_common.units import DAY, HOUR
from pilotage_simulator.scenario import Scenario, Site, Workload, read_policy, read_scenario
from pilotage_simulator.simulation import simulate
from support import needs

EXAMPLES = needs.CHECKOUT / "examples" / "policies"


@pytest.fixture
def cpus(tmp_path):
    rows = (f"Model {score},1,{score}\n" for score in (5, 9, 12, 14, 16, 20, 28))
    (path := tmp_path / "cpus.csv").write_text("CPU,SMT enabled,Score/Ncores\n" + "".join(rows))
    return str(path)


def smaller(scenario, divisor):
    sites = tuple(replace(site, pilots=site.pilots // divisor) for site in scenario.sites)
    return replace(scenario, sites=sites)


def test_every_core_hour_is_accounted_for():
    # Each pilot runs two 4-hour jobs, then one that its end cuts off after 2 hours less a minute.
    scenario = Scenario(
        sites=(Site(pilots=1, cores=1, lifetime=10 * HOUR),),
        workloads=(Workload("w", 4 * HOUR, spread=0),),
        duration=20 * HOUR,
        policy=BASELINE,
    )
    report = simulate(scenario)
    assert (report.core_hours, report.done, report.cut_off, report.failed) == (20, 4, 2, {})
    assert (report.useful, report.work) == pytest.approx((0.8, 0.8))
    assert (report.lost, report.idle) == pytest.approx((119 / 600, 1 / 600))


def test_learning_halves_the_idle_time_and_a_seed_repeats(cpus):
    scenario = replace(smaller(read_scenario(EXAMPLES / "production.toml"), 20), cpus=cpus)
    ours, baseline = simulate(scenario), simulate(replace(scenario, policy=BASELINE))
    assert ours.core_hours == baseline.core_hours
    assert ours.idle < baseline.idle / 2
    assert ours.lost < 0.01 and set(ours.failed) <= {"ttl"}
    assert simulate(scenario) == ours != simulate(scenario, seed=1)


def test_the_cms_example_holds_its_targets():
    policy = read_policy(EXAMPLES / "cms.toml")
    groups = policy.groups | {"tier0": GroupPolicy(guarantee={"CERN": 80})}
    pool = smaller(read_scenario(EXAMPLES / "cms-pool.toml"), 5)
    report = simulate(replace(pool, policy=replace(policy, groups=groups)))
    assert report.site_cores["CERN"]["tier0"] == pytest.approx(80, abs=2)
    assert report.shares["production"] == pytest.approx(0.65, abs=0.02)
    for site in pool.sites:
        share = report.site_cores[site.name]["analysis"] / (site.pilots * site.cores)
        assert share == pytest.approx(0.25, abs=0.02)


def test_whole_node_jobs_start_only_with_reservations():
    scenario = smaller(read_scenario(EXAMPLES / "whole-node.toml"), 4)
    small, wide = scenario.workloads
    scenario = replace(
        scenario, duration=18 * HOUR, workloads=(small, replace(wide, every=4 * HOUR))
    )
    ours, baseline = simulate(scenario), simulate(replace(scenario, policy=BASELINE))
    assert ours.waits["whole-node"].started >= 6 and "whole-node" not in baseline.waits
    assert ours.waits["whole-node"].longest < 2 * small.ttl
    assert ours.idle - baseline.idle < 0.03


def test_forecasts_at_a_quarter_are_close(cpus):
    workload = Workload("w", HOUR, spread=0.3, count=400, every=12 * HOUR)
    scenario = Scenario((Site(pilots=10),), (workload,), cpus=cpus, duration=3 * DAY)
    checks = simulate(scenario).forecasts
    assert len(checks) == 6
    assert median(check.error for check in checks) < 0.15
    assert sum(check.in_range for check in checks) >= 5


def test_suspension_through_the_real_planner_loses_no_work():
    slow = Workload("slow", 2 * HOUR, spread=0, count=2, ttl=2 * HOUR + 60)
    urgent = Workload("urgent", HOUR, spread=0, count=1, start=HOUR, group="alarm")
    policy = Policy(groups={"alarm": GroupPolicy(urgent=True)})
    report = simulate(Scenario((Site(pilots=1, cores=2),), (slow, urgent), policy=policy))
    assert (report.done, report.failed, report.waits["urgent"].longest) == (3, {}, 0)
    assert report.useful * report.core_hours == pytest.approx(5)
    assert report.seconds == pytest.approx(2.5 * HOUR, abs=600)


def test_a_trace_is_replayed_with_its_ttls(tmp_path):
    jobs = [(0, 100, 2, 200), (50, 100, 1, 60), (60, 5, 99, 9), (70, -1, 1, 9), (10**6, 10, 2, -1)]
    lines = [
        f"1 {at} -1 {run} {n} -1 -1 -1 {ttl} -1 1 7 1 -1 -1 1 -1 -1" for at, run, n, ttl in jobs
    ]
    (path := tmp_path / "t.swf.gz").write_bytes(gzip.compress("\n".join(["; x", *lines]).encode()))
    report = simulate(Scenario((Site(pilots=1, cores=2),), trace=str(path)))
    assert (report.done, report.failed, report.left_out) == (2, {"ttl": 1}, 1)
    assert report.waits["trace"].longest == 50


def test_a_run_ends_although_a_job_can_never_start():
    report = simulate(Scenario(workloads=(Workload("wide", HOUR, count=1, cores=99),)))
    assert (report.done, report.idle) == (0, 1)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("s.toml", "", "give `workloads` or a `trace`"),
        ("s.toml", 'workloads = [{ name = "w", run_time = "1h" }]', "needs a `duration`"),
        ("s.toml", 'trace = "absent.swf"', "cannot read"),
        ("t.swf", "; header\n1 2 3", "t.swf:2: this is not a line"),
        ("t.swf.gz", "plain", "cannot read"),
    ],
)
def test_wrong_input_is_explained(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InvalidError, match=cause):
        simulate(read_scenario(tmp_path / name))


def test_hepscore_tables_are_read_by_column_name(tmp_path):
    (path := tmp_path / "t.csv").write_text("Score/Ncores,CPU,SMT enabled\n9.5,X,0.0\n-,Y,1\n")
    assert read_scores(path) == [Score("X", False, 9.5)]
    path.write_text("CPU,Score\nX,1\n")
    with pytest.raises(InvalidError, match="no column 'SMT enabled'"):
        read_scores(path)
    assert len(read_scores(needs.corpus("cpu-models/hs23-site-benchmarks.csv"))) == 285
