"""Central alone: matching, large arrays, and the time from a submit to its result."""

import re
import resource
import statistics
import subprocess
import time

import psutil

from crowd import matches_a_second
from harness import LAB, hyperqueue, medians, peer, pilotage, submit, time_ours
from pilotage import Client, Command, JobSpec, Needs, Part, User
from support.grid import Grid

OWNERS, SITES = 20, [f"Grid.Site{number}.org" for number in range(10)]


def fill(grid, jobs, variants):
    """Queues one class for each owner, site and variant of the needs."""
    count = jobs // (OWNERS * len(SITES) * len(variants))
    for number in range(OWNERS):
        grid.client.admin.import_users([User(f"user{number}")])
        (profile := grid.folder / "user.toml").write_text(
            grid.client.admin.issue(f"user{number}").profile
        )
        needs = [Needs(sites=(site,), **variant) for site in SITES for variant in variants]
        with Client(profile) as client:
            client.submit_jobs(
                [Part(JobSpec(Command("true"), needs=each), count) for each in needs]
            )


def _ours(jobs, variants, pilots, matches):
    with Grid() as grid:
        fill(grid, jobs, variants)
        rate = matches_a_second(grid, pilots, SITES, matches)
        return rate, psutil.Process(grid.central.pid).memory_info().rss


def matching():
    with peer("dirac") as folder:
        script = f'. "$0/env"; exec "$DIRAC_PYTHON" {LAB}/dirac_match.py --clients 2 4'
        report = subprocess.run(["sh", "-c", script, folder], check=True, capture_output=True)
    theirs = max(map(int, re.findall(rb"clients: (\d+)/s", report.stdout)))
    [ours] = medians(3, lambda: _ours(20_000, [{"ttl": 3600}], 500, 19_000)[0])
    name = "Matching: 20,000 jobs, 200 classes, 500 pilots"
    yield name, f"{ours:,.0f}/s", f"DIRAC's database {theirs:,}/s", f"{ours / theirs:.1f}x"


def matching_at_scale():
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    variants = [{"ttl": 3600, "requirements": f"other.memory > {100 * n}"} for n in range(10)]
    small, _ = _ours(20_000, [{"ttl": 3600}], 500, 19_000)
    large, memory = _ours(1_000_000, variants, 10_000, 60_000)
    name = "Matching: 1,000,000 jobs, 2,000 classes, 10,000 pilots"
    ours = f"{large:,.0f}/s in {memory / 2**30:.1f} GB"
    yield name, ours, f"at the small size {small:,.0f}/s", f"{large / small:.2f}x"


def latency():
    with pilotage() as grid, hyperqueue() as time_theirs:
        ours, theirs = medians(
            21,
            lambda: 1000 * time_ours(grid, 1, ["/bin/true"]),
            lambda: 1000 * time_theirs(1, ["/bin/true"]),
        )
    name = "One job through the Python API"
    yield name, f"{ours:.1f} ms", f"HyperQueue {theirs:.1f} ms", f"{theirs / ours:.2f}x"


def large_array():
    def milliseconds(call):
        began = time.perf_counter()
        call()
        return 1000 * (time.perf_counter() - began)

    with Grid() as grid:
        calls = {
            "Submit an array of 1,000,000": lambda: submit(grid, 10**6, ["/bin/true"]),
            "Its status": lambda: grid.client.status(1),
        }
        for name, call in calls.items():
            yield name, f"{statistics.median(milliseconds(call) for _ in range(21)):.1f} ms", "", ""


BENCHMARKS = [matching, matching_at_scale, latency, large_array]
