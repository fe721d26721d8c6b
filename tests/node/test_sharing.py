"""Memory, disk and guests on a node with no cgroup. tests/kernel has the same with one."""

import os
import re
import sys
from pathlib import Path

import psutil
import pytest

from pilotage_common.units import GB, MB, parse_size
from support import payloads, sharing
from support.grid import Grid, until
from support.needs import CHECKOUT
from support.pilots import WITHOUT_ROOT, processes_with, start_pilot

CORES = len(os.sched_getaffinity(0))


@pytest.fixture(scope="module")
def small():
    with Grid() as grid:
        through = [*WITHOUT_ROOT, sys.executable, "-P", CHECKOUT / "tests/support/wide_pilot.py"]
        grid.pilot = start_pilot(grid, "--memory=1G", "--disk=5G", through=through)
        yield grid


def test_only_the_offender_is_stopped_and_before_the_slot_is_full(small):
    hogs = sharing.only_the_offender_is_stopped(small, 1024, tries=20, modest_megabytes=100)
    pilot = psutil.Process(small.pilot.pid)
    own = sum(each.memory_full_info().pss for each in [pilot, *pilot.children(recursive=True)])
    for hog in hogs:
        # The request that it was requeued with is 1.5 times the kernel's high-water mark.
        terms = next(e.detail for e in small.client.trace(hog) if e.event == "requeued")
        peak = parse_size(re.search("asking for (.*) of", terms)[1]) / 1.5
        assert 100 * MB < peak < GB - 3 * 102 * MB - own


def test_a_job_that_no_pilot_could_hold_fails_with_the_figures(small):
    [job] = small.wait(small.submit(payloads.grow(1024), "Memory = 100;"))
    assert (job.state, job.reason) == ("failed", "memory")
    assert "the largest has 1 GB" in job.message


def test_page_cache_is_not_the_jobs_memory(small):
    sharing.page_cache_is_not_the_jobs_memory(small, small.scratch)


def test_shared_pages_count_once(small):
    sharing.shared_pages_count_once(small)


def test_writing_to_shared_pages_is_noticed(small):
    code = "vec($m, 150 * 2**20, 8) = 1; fork for 1..3; sleep 1;"
    code += "vec($m, $_ * 4096, 8) = 1 for 1..38000"
    [job] = small.wait(small.submit(payloads.perl(f"{code}; sleep 60"), "Memory = 200;"))
    assert job.reason == "memory"


def test_memory_limit_is_final(small):
    sharing.memory_limit_is_final(small)


def test_the_disk_offender_is_stopped_and_not_the_node(new_grid):
    grid = new_grid()
    start_pilot(grid, "--disk=300M")
    modest = grid.submit("head -c 20000000 /dev/zero > data; echo up; exec sleep 600", "Disk = 50;")
    until(lambda: grid.output(modest))
    script = "while :; do head -c 10000000 /dev/zero >> data; sleep 0.02; done"
    greedy = grid.submit(script, "Disk = 10;")
    until(lambda: "ended" in sharing.events(grid, greedy))
    assert [(each.state, each.attempts) for each in grid.client.ps(modest)] == [("running", 1)]
    grid.client.kill(modest)
    assert [(job.state, job.reason) for job in grid.wait(greedy)] == [("failed", "disk")]


@pytest.mark.parametrize("root", [False, True])
def test_a_guest_runs_at_idle_priority_and_is_promoted(new_grid, root):
    if root and os.geteuid():
        pytest.skip("only root can start a pilot as root")
    grid = new_grid()
    start_pilot(grid, **({"through": []} if root else {}))
    before, after = sharing.guests_run_and_are_promoted(grid, CORES)
    assert int(before[0]) == os.SCHED_IDLE
    assert int(after[0]) == (os.SCHED_OTHER if root else os.SCHED_IDLE)
    assert after[1].isdigit()


def test_a_guest_that_escapes_its_priority_is_paused(new_grid):
    if Path("/proc/sys/kernel/sched_autogroup_enabled").read_text() != "1\n":
        pytest.skip("without autogroups, setsid is no escape")
    grid = new_grid()
    start_pilot(grid)
    owner = grid.submit("exec sleep 600", f"CPUCores = {CORES};")
    guest = grid.submit("setsid sleep 4.0001")
    until(lambda: "paused" in sharing.events(grid, guest))
    until(lambda: {psutil.Process(pid).status() for pid in processes_with("4.0001")} == {"stopped"})
    grid.client.kill(owner)
    assert grid.wait(guest)[0].state == "done"


def test_each_gpu_goes_to_one_job(new_grid):
    grid = new_grid()
    tool = grid.scratch / "nvidia-smi"
    tool.write_text("#!/bin/sh\nfor n in 0 1; do echo GPU-$n, Disabled, 15360, Tesla T4; done")
    tool.chmod(0o755)
    start_pilot(grid, env={"PATH": f"{grid.scratch}:{os.environ['PATH']}"})
    with_gpus = grid.submit(
        "echo $CUDA_VISIBLE_DEVICES; sleep 1", f"Count = {min(2, CORES)}; GPUs = 1;"
    )
    devices = [grid.output(job.id) for job in grid.wait(with_gpus)]
    assert len(set(devices) - {b"\n"}) == len(devices)
    assert grid.output(grid.wait(grid.submit("echo ${CUDA_VISIBLE_DEVICES-all}"))[0].id) == b"\n"


def test_a_mapped_file_is_not_in_the_peak(small):
    code = (
        "import mmap, time; f = open('large', 'w+b'); f.truncate(200 << 20);"
        "m = mmap.mmap(f.fileno(), 0); sum(m[::4096]); time.sleep(1.5)"
    )
    [job] = small.wait(small.submit(f'exec {sys.executable} -c "{code}"'))
    assert (job.state, job.peak_memory_bytes < 50 * MB) == ("done", True)


def test_a_file_with_no_name_counts_as_disk(new_grid):
    grid = new_grid()
    start_pilot(grid, "--disk=100M")
    script = "exec 3> data; rm data; head -c 200000000 /dev/zero >&3; sleep 600"
    assert grid.wait(grid.submit(script, "Disk = 10;"))[0].reason == "disk"


def test_a_promotion_while_central_is_away_is_told_once(new_grid):
    grid = new_grid()
    pilot = start_pilot(grid)
    grid.submit(f"until [ -e {grid.scratch}/go ]; do sleep 0.2; done", f"CPUCores = {CORES};")
    guest = grid.submit("echo up; exec sleep 600")
    until(lambda: grid.output(guest))
    grid.central.crash()
    (grid.scratch / "go").touch()
    until(lambda: "ended=success" in pilot.log)
    grid.start_central()
    until(lambda: "promoted" in sharing.events(grid, guest))
    assert sharing.events(grid, guest).count("promoted") == 1
