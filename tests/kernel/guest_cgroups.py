"""Only for lab/cgroup-vm: 2 sockets of 2 cores of 2 threads, and a delegated slot of 1 GB."""

import tempfile
from pathlib import Path

import pytest

from support import sharing, suspension
from support.grid import Grid, until
from support.pilots import processes_with, start_pilot

SLOT = Path("/sys/fs/cgroup/slot")
MB = 2**20
GROUP = "/sys/fs/cgroup$(sed -n s/^0:://p /proc/self/cgroup)/.."


class SmallDiskGrid(Grid):
    """The guest's /tmp is smaller than the default request for disk."""

    def submit(self, script, attributes=""):
        return super().submit(script, f"{attributes} Disk = 10;")


@pytest.fixture(scope="module")
def central():
    with SmallDiskGrid(policy=suspension.POLICY) as grid:
        yield grid
    assert "oom 0" in (SLOT / "memory.events.local").read_text(), "the slot's limit was reached"


def pilot_of(grid, *flags, inside=None, **settings):
    through = []
    if inside:
        inside.mkdir(parents=True)
        through = ["sh", "-c", f'echo 0 > {inside}/cgroup.procs && exec "$@"', "sh"]
    pilot = start_pilot(grid, *flags, through=through, **settings)
    [pilot.mode] = [each.mode for each in grid.client.pilots() if each.id == pilot.id]
    grid.pilot = pilot
    yield grid
    pilot.stop()


class TestDelegated:
    @pytest.fixture(scope="class")
    @classmethod
    def grid(cls, central):
        yield from pilot_of(central)

    def test_jobs_see_the_masks_and_limits_that_were_planned(self, grid):
        assert grid.pilot.mode == "cgroup v2 (cpu cpuset io memory pids), jobs isolated"
        files = "cpuset.cpus cpu.weight cpu.max memory.max memory.oom.group pids.max"
        script = (
            f"cd {GROUP}; echo $(grep Cpus_allowed_list /proc/self/status | cut -f2)"
            f" $(cat {files}); exec sleep 600"
        )
        ids, seen = [], []
        for attributes in ("CPUCores = 2; MemoryLimit = 300;", "CPUCores = 4;", "CPUCores = 1;"):
            ids.append(grid.submit(script, f"{attributes} Memory = 100;"))
            seen.append(until(lambda: grid.output(ids[-1])).decode().split())
        for id in ids:
            grid.client.kill(id)
        assert seen == [
            ["0-1", "0-1", "200", "max", "100000", str(300 * MB), "1", "8192"],
            ["4-7", "4-7", "400", "max", "100000", "max", "1", "16384"],
            ["2", "2", "100", "max", "100000", "max", "1", "4096"],
        ]
        [job] = grid.wait(
            grid.submit(f"cat {GROUP}/cpuset.cpus", 'CPUCores = 2; Pinning = "spread";')
        )
        assert [int(cpu) // 4 for cpu in grid.output(job.id).split(b",")] == [0, 1]
        assert not list(SLOT.glob("jobs-*/job-*"))

    def test_a_job_cannot_lift_its_limits(self, grid):
        script = (
            f"echo max > {GROUP}/memory.max; echo 0 > {SLOT}/pilot/cgroup.procs;"
            "unshare -rmC sh -c 'mount -t cgroup2 none /mnt; echo max > /mnt/../memory.max;"
            "echo max > /mnt/memory.max; mount -o remount,rw,bind /sys/fs/cgroup';"
            f"cat {GROUP}/memory.max; grep token {grid.pilot_profile}"
        )
        [job] = grid.wait(grid.submit(script, "MemoryLimit = 100;"))
        assert grid.output(job.id) == b"%d\n" % (100 * MB)

    def test_only_the_offender_is_stopped_at_any_rate(self, grid):
        sharing.only_the_offender_is_stopped(grid, None, tries=20, modest_megabytes=170)

    def test_one_huge_allocation_in_the_kernel_costs_only_its_job(self, grid):
        modest = grid.submit(sharing.payloads.hold(400), "Memory = 450;")
        until(lambda: grid.output(modest))
        hog = grid.submit("exec dd if=/dev/zero of=/dev/null bs=1500M count=1", "Memory = 50;")
        until(lambda: "requeued" in sharing.events(grid, hog))
        grid.client.kill(hog)
        assert [(job.state, job.attempts) for job in grid.client.ps(modest)] == [("running", 1)]
        grid.client.kill(modest)

    def test_page_cache_is_not_the_jobs_memory(self, grid, shared_folder):
        sharing.page_cache_is_not_the_jobs_memory(grid, shared_folder)

    def test_shared_pages_count_once(self, grid):
        sharing.shared_pages_count_once(grid)

    def test_memory_limit_is_final(self, grid):
        sharing.memory_limit_is_final(grid)

    def test_a_guest_is_idle_until_it_is_promoted(self, grid):
        seen = sharing.guests_run_and_are_promoted(grid, 8)
        assert seen == [["0", "0-7", "1"], ["0", "0", "0"]]

    def test_suspension(self, grid):
        suspension.a_job_is_suspended_resumed_and_signalled(grid)
        suspension.an_urgent_job_suspends_another(grid)

    def test_a_killed_pilot_leaves_no_process_and_no_group(self, grid):
        id = grid.submit("setsid sleep 600.5 & echo up; wait")
        until(lambda: grid.output(id))
        grid.pilot.crash()
        until(lambda: not processes_with("600.5") and not list(SLOT.glob("jobs-*")))
        grid.client.kill(id, wait=0)


class TestAsUnderHTCondor:
    """The pilot starts in a scope, and what is delegated is the parent."""

    @pytest.fixture(scope="class")
    @classmethod
    def grid(cls, central):
        yield from pilot_of(central, inside=SLOT / "job.scope", cpu_caps=True)

    def test_the_parent_is_used_and_caps_are_a_setting(self, grid):
        [job] = grid.wait(grid.submit(f"cat {GROUP}/cpu.max", "CPUCores = 2;"))
        assert grid.output(job.id) == b"200000 100000\n"


class TestNamedWithoutCpuset:
    @pytest.fixture(scope="class")
    @classmethod
    def grid(cls, central):
        (SLOT / "site/given").mkdir(parents=True)
        (SLOT / "site/cgroup.subtree_control").write_text("+cpu +memory +pids +io")
        yield from pilot_of(central, "--cgroup", SLOT / "site/given")

    def test_affinity_pins_instead(self, grid):
        assert "cgroup v2 (cpu io memory pids)" in grid.pilot.mode
        [job] = grid.wait(grid.submit("grep Cpus_allowed_list /proc/self/status", "CPUCores = 2;"))
        assert grid.output(job.id).split()[1] == b"0-1"


class TestNotDelegated:
    """A group that the user made is no delegation, but the slot's limit still holds."""

    @pytest.fixture(scope="class")
    @classmethod
    def grid(cls, central):
        yield from pilot_of(central, "--memory=800M", inside=SLOT / "desktop/terminal")

    def test_polling_stops_the_offender(self, grid):
        assert grid.pilot.mode == "no cgroup, jobs isolated"
        sharing.only_the_offender_is_stopped(grid, 50, tries=2, modest_megabytes=150)
        assert not list((SLOT / "desktop/terminal").glob("*/"))


@pytest.fixture
def shared_folder():
    """On the host's disk, so that its files are page cache."""
    with tempfile.TemporaryDirectory(dir=".") as folder:
        yield Path(folder).resolve()
