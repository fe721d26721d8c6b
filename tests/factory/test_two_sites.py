"""A real Slurm and a real HTCondor as two sites, whose nodes fetch the real bundle."""

import json
import re
import shutil
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from pilotage import State
from support.factories import Site
from support.grid import until

# Both caps are below what each system, with its two cores, would hold in its queue.
CAP = 3
FILLING = "Count = 8; Priority = 9; Oversubscribe = false;"  # more than CAP pilots hold
SLOTS = {"max_pilots": CAP, "max_queued": 2, "surplus_after": "1s", "idle_timeout": "2s"}


def open_site(grid, name, system, queue, **variables):
    return Site(grid, name, {"main": queue}, system.through, **system.variables | variables)


def slurm_jobs(slurm):
    return slurm.run("squeue", "--noheader", "--format=%i").split()


def condor_jobs(htcondor):
    return htcondor.run("condor_q", "-af", "ClusterId").split()


def breakable_squeue(folder):
    """Returns a PATH whose squeue fails while folder/broken exists, and logs each call."""
    wrappers = {
        "squeue": f"[ ! -e {folder}/broken ] || {{ echo failed >>{folder}/calls; exit 1; }}",
        "sbatch": f"echo sbatch >>{folder}/calls",
    }
    for name, first in wrappers.items():
        (folder / name).write_text(f'#!/bin/sh\n{first}\nexec {shutil.which(name)} "$@"\n')
        (folder / name).chmod(0o755)
    return f"{folder}:/usr/bin:/bin"


@pytest.fixture
def most_pilots(slurm, htcondor):
    """The most that each batch system has listed at once, kept up to date."""
    most, stop = Counter(), threading.Event()

    def watch():
        nonlocal most
        while not stop.wait(0.3):
            most |= Counter(A=len(slurm_jobs(slurm)), B=len(condor_jobs(htcondor)))

    with ThreadPoolExecutor(1) as pool:
        watching = pool.submit(watch)
        yield most
        stop.set()
        watching.result()


def submit_mixture(grid):
    """500 jobs, beside those that wait for a file."""
    sandbox = 'InputSandbox = {"in"}; OutputSandbox = {"out"};'
    return [
        grid.submit("true", "Count = 300;"),
        grid.submit("sleep 0.05", 'Count = 60; Memory = "100 MB"; TTL = "1m";'),
        grid.submit("tr a-z A-Z <in >out", f"Count = 60; {sandbox}", **{"in": "text"}),
        grid.submit("echo $PILOTAGE_CORES", "Count = 20; CPUCores = 2;"),
        grid.submit("echo $PILOTAGE_SITE", 'Count = 30; Site = "A";'),
        grid.submit("echo $PILOTAGE_SITE", 'Count = 30; Site = "B";'),
    ]


def test_two_sites_finish_500_mixed_jobs(new_grid, slurm, htcondor, bundle, most_pilots):
    grid = new_grid()
    grid.cli("admin", "bundle", "add", bundle[0])
    path, broken, calls = (
        breakable_squeue(grid.scratch),
        *(grid.scratch / n for n in ("broken", "calls")),
    )
    in_slurm = SLOTS | {"batch": "slurm", "options": ["--partition=main"]}
    a = open_site(grid, "A", slurm, in_slurm, PATH=path)
    b = open_site(grid, "B", htcondor, SLOTS | {"batch": "htcondor", "cores": 2})
    factory, _ = a.start(), b.start()
    factory.until(lambda: a.queues() and b.queues(), "both to report")
    assert not slurm_jobs(slurm) and not condor_jobs(htcondor)

    broken.touch()
    factory.until(lambda: "status is unknown" in a.queues()["main"].problem, "blindness")
    go = grid.scratch / "go"
    waiting = f"until [ -e {go} ]; do sleep 0.1; done"
    long = [grid.submit(waiting, f'Site = "{site}"; {FILLING}') + ".0" for site in "AB"]
    mixture = submit_mixture(grid)
    seen = calls.read_text().count("failed")
    factory.until(lambda: calls.read_text().count("failed") >= seen + 5, "five blind rounds")
    assert "sbatch" not in calls.read_text()
    broken.unlink()

    def pilot_of(id):
        return next((job.pilot for job in grid.client.ps(id) if job.state is State.RUNNING), None)

    first, second = (factory.until(lambda id=id: pilot_of(id), "a long job") for id in long)
    factory.until(lambda: min(most_pilots[site] for site in "AB") >= CAP, "the caps to be reached")
    listings = slurm.run("scontrol", "show", "job") + htcondor.run("condor_q", "-long")
    assert first in listings and second in listings and "once." not in listings
    slurm.run("scancel", "--name", re.search(rf"pilot-\w+-{first}", listings)[0])
    htcondor.run("condor_rm", "-constraint", f'regexp("{second}", PilotageName)')
    for id, cancelled in zip(long, (first, second), strict=True):
        factory.until(lambda id=id, old=cancelled: pilot_of(id) not in (None, old), "a new attempt")
    go.touch()

    jobs = [job for id in mixture for job in grid.wait(id)]
    assert Counter(job.state for job in jobs) == {State.DONE: 500}
    assert [job.state for id in long for job in grid.wait(id)] == [State.DONE] * 2
    assert [grid.output(f"{id}.0") for id in mixture[3:]] == [b"2\n", b"A\n", b"B\n"]
    until(lambda: not (slurm_jobs(slurm) or condor_jobs(htcondor)), "the pilots to leave")
    until(lambda: not (a.scripts() or b.scripts() or grid.client.pilots()), "all to be tidy")
    assert most_pilots == {"A": CAP, "B": CAP}
    assert "received SIGTERM" in grid.cli("pilot-log", long[0], "--attempt=1").stdout


@pytest.fixture
def supplied(grid, bundle):
    grid.client.sites.add_bundle(bundle[0])
    return grid


def test_slurm_gives_a_whole_node_and_its_limits_are_read(supplied, slurm):
    queue = {"batch": "slurm", "whole_node": True, "options": ["--time=7"]}
    trial = json.loads(open_site(supplied, "Whole", slurm, queue).test("main", "--json").stdout)
    assert re.search(r"has 2 cores, .* and (6m \d+s|7m) left \(by Slurm", trial["output"])


def test_slurms_refusal_is_shown(supplied, slurm):
    site = open_site(supplied, "Refused", slurm, {"batch": "slurm", "options": ["-p", "none"]})
    assert "invalid partition" in site.test("main", status=1).stderr
    assert not site.scripts()


def test_a_remote_schedd_gives_a_whole_node_and_its_limits_are_read(supplied, htcondor):
    where = {
        "schedd": htcondor.run("condor_status", "-schedd", "-af", "Name").strip(),
        "pool": htcondor.run("condor_config_val", "COLLECTOR_HOST").strip(),
    }
    queue = {"batch": "htcondor", "adapter": where, "whole_node": True}
    site = open_site(supplied, "Remote", htcondor, queue | {"options": ["+MaxRuntime = 420"]})
    output = json.loads(site.test("main", "--json").stdout)["output"]
    assert "pilotage bootstrap: on" in output  # so it was fetched from the schedd
    assert re.search(
        r"has 2 cores, .* [GT]B of disk and (6m \d+s|7m) left \(by HTCondor MaxRuntime", output
    )
    until(lambda: not condor_jobs(htcondor), "the job to leave the schedd")
