"""The scheduler's figures. All but `cost` and the time of `lcg` are simulated.

    python benchmarks/scheduling.py [--corpus DIR] [--seeds N] [ROW...]

The corpus holds `cpu-models/` (HEPiX's HEPScore23 tables) and `traces/` (SWF files).
"""

import argparse
import secrets
import time
from pathlib import Path
from statistics import median

from msgspec.structs import replace

from pilotage_central.scheduler.core import Rules, Scheduler
from pilotage_central.scheduler.policy import BASELINE
from pilotage_central.scheduler.records import PilotRecord, SubmissionRecord
from pilotage_central.store.saving import save
from pilotage_common.messages import Assign, Finished, Offer, PilotInfo
from pilotage_common.parts import MAX_JOBS, Part
from pilotage_common.resources import Resources
from pilotage_common.results import Result, Usage
from pilotage_common.spec import Command, JobSpec
from pilotage_common.states import State
from pilotage_common.units import DAY, GB, HOUR, format_duration
from pilotage_simulator.scenario import Scenario, Site, Workload, read_policy, read_scenario
from pilotage_simulator.simulation import simulate

CHECKOUT = Path(__file__).resolve().parents[1]
EXAMPLES = CHECKOUT / "examples" / "policies"


def spread(values, form=".1%"):
    values = list(values)
    return f"{median(values):{form}} ({min(values):{form}} to {max(values):{form}})"


def runs(scenario, options):
    return [simulate(scenario, seed) for seed in range(options.seeds)]


def cpu_table(options):
    return str(options.corpus / "cpu-models" / "hs23-wlcg-job-slots.csv")


def both_arms(name, scenario, options):
    for arm, policy in (("policy", scenario.policy), ("baseline", BASELINE)):
        reports = runs(replace(scenario, policy=policy), options)
        assert all(moment.waiting for each in reports for moment in each.timeline), "queue ran dry"
        failed = [each.failed for each in reports]
        print(
            f"{name} {arm}: idle {spread(r.idle for r in reports)}, "
            f"lost {spread((r.lost for r in reports), '.2%')}, "
            f"work {spread((r.work for r in reports), '.3f')}, "
            f"done {median(r.done for r in reports):,.0f}, "
            f"failed at their TTL {sum(each.get('ttl', 0) for each in failed)}, "
            f"otherwise {sum(n for each in failed for why, n in each.items() if why != 'ttl')}, "
            f"left out {reports[0].left_out:,}"
        )


def production(options):
    scenario = replace(read_scenario(EXAMPLES / "production.toml"), cpus=cpu_table(options))
    both_arms("production", scenario, options)


def metacentrum(options):
    both_arms("metacentrum", _traced("metacentrum-wagap-2013.swf.gz", 8, options), options)


def hpc2n(options):
    both_arms("hpc2n", _traced("hpc2n-2002-first-jobs.swf.gz", 3, options), options)


def _traced(file, pilots, options):
    return Scenario(
        sites=(Site(pilots=pilots, cores=64, lifetime=DAY),),
        trace=str(options.corpus / "traces" / file),
        backlog=MAX_JOBS,  # the whole trace waits from the start
        cpus=cpu_table(options),
        duration=6 * DAY,
    )


def cms(options):
    pool = replace(read_scenario(EXAMPLES / "cms-pool.toml"), cpus=cpu_table(options))
    pool = replace(pool, policy=read_policy(EXAMPLES / "cms.toml"))
    cores = {site.name: site.pilots * site.cores for site in pool.sites}
    confined = tuple(
        replace(each, sites=("CERN", "FNAL")) if each.group == "production" else each
        for each in pool.workloads
    )
    for name, scenario in (
        ("cms", pool),
        ("cms, production only at CERN and FNAL", replace(pool, workloads=confined)),
    ):
        reports = runs(scenario, options)
        tier0 = (r.site_cores["CERN"]["tier0"] for r in reports)
        print(f"{name}: in use {spread(sum(r.shares.values()) for r in reports)}")
        print(f"  tier0 cores at CERN {spread(tier0, '.0f')}")
        print(f"  production, of the pool {spread(r.shares['production'] for r in reports)}")
        for site, number in cores.items():
            shares = (r.site_cores[site]["analysis"] / number for r in reports)
            print(f"  analysis at {site} {spread(shares)}")


def whole_node(options):
    scenario = read_scenario(EXAMPLES / "whole-node.toml")
    small, wide = scenario.workloads
    endless = (small, replace(wide, count=None, every=None))
    for name, each in (
        ("whole-node", scenario),
        ("whole-node baseline", replace(scenario, policy=BASELINE)),
        ("whole-node, endless", replace(scenario, workloads=endless)),
    ):
        reports = runs(each, options)
        line = f"{name}: in use {spread(1 - r.idle for r in reports)}"
        waits = [r.waits[wide.name] for r in reports if wide.name in r.waits]
        line += f", started {sum(each.started for each in waits)}"
        if waits and each is scenario:
            line += f", median wait {format_duration(median(each.median for each in waits))}"
            line += f", longest {format_duration(max(each.longest for each in waits))}"
        print(line)


def forecasts(options):
    """Four users, on a pool of mixed CPUs and 24-hour pilots that production keeps full."""
    shapes = [(2000, 0.5, 0.2), (400, 2, 0.3), (5000, 0.1, 0.6), (100, 1, 0.5)]
    for name, offset, periods in (("in turn", 6, [24] * 4), ("overlapping", 1, [13, 17, 11, 7])):
        users = [
            Workload(f"{count} x {hours} h", hours * HOUR, noise, count, start, every * HOUR)
            for n, ((count, hours, noise), every) in enumerate(zip(shapes, periods, strict=True))
            for start in [DAY + n * offset * HOUR]
        ]
        scenario = Scenario(
            sites=(Site(pilots=100, cores=8, lifetime=DAY),),
            workloads=(Workload("production", 2 * HOUR, ttl=8 * HOUR), *users),
            cpus=cpu_table(options),
            duration=4 * DAY,
        )
        made = [check for report in runs(scenario, options) for check in report.forecasts]
        for shape in ("", *(user.name for user in users)):
            checks = [check for check in made if shape in ("", check.workload)]
            print(
                f"forecasts, {name}, {shape or 'all'}: {len(checks)} made; median error "
                f"{median(check.error_of_whole for check in checks):.1%} of the whole time and "
                f"{median(check.error for check in checks):.1%} of the time left; "
                f"within the range {sum(check.in_range for check in checks) / len(checks):.0%}"
            )


def lcg(options):
    started, cpu = time.perf_counter(), time.process_time()
    trace = str(options.corpus / "traces" / "lcg-2005.swf.gz")
    report = simulate(Scenario(sites=(Site(pilots=64, cores=64),), trace=trace))
    print(
        f"lcg: {report.done:,} jobs done in {time.perf_counter() - started:.1f} s "
        f"({time.process_time() - cpu:.1f} s of CPU); 95% waited at most "
        f"{format_duration(report.waits['trace'].high)}"
    )


def cost(options):
    for jobs, at_once in ((20_000, 60), (3000, 1)):
        best = min(_seconds_for_array(jobs, at_once) for _ in range(5))
        print(f"cost: {best / jobs * 1e6:.0f} us of CPU a job, {at_once} to a message")


def _seconds_for_array(jobs, at_once):
    """Matching, results and encoding the rows, but no socket and no database."""
    scheduler, now = Scheduler(Rules(), lambda: secrets.randbits(63)), 0.0
    scheduler.connect(PilotRecord("p", "", PilotInfo("A", Resources(2, 4 * GB, 99 * GB))), [], now)
    counts = dict.fromkeys(State, 0) | {State.WAITING: jobs}
    record = SubmissionRecord(1, "key", "ann", "default", "", "", jobs, counts, now)
    scheduler.submit(record, [Part(JobSpec(Command("true")), jobs)])
    pilot, result, tokens = scheduler.pilots["p"], Result(usage=Usage(0.001, 0.001)), []
    started = time.process_time()
    while scheduler.workflow.submissions:
        now += at_once / 2000
        offer = Offer(pilot.assigns_sent, ahead=at_once, ahead_each=Resources(1, 2 * GB, GB))
        scheduler.hear(pilot, [*(Finished(token, result) for token in tokens), offer], now)
        changes, outbox = scheduler.flush(now)
        save(changes, scheduler.pilots, {})
        assigns = (each for each in outbox["p"] if isinstance(each, Assign))
        tokens = [grant.token for assign in assigns for grant in assign.grants]
    return time.process_time() - started


ROWS = {
    row.__name__: row
    for row in (production, metacentrum, hpc2n, cms, whole_node, forecasts, lcg, cost)
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--corpus", type=Path, default=CHECKOUT.parent / "shared" / "corpus")
    parser.add_argument("--seeds", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)}")
    rows = options.rows or list(ROWS)
    if set(rows) - {"lcg", "cost"}:
        print(f"Simulated, over {options.seeds} seeds: median (least to most)")
    for name in rows:
        ROWS[name](options)


if __name__ == "__main__":
    main()
