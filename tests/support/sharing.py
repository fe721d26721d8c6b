"""Scenarios that must come out the same with a delegated cgroup and without one."""

from support import payloads
from support.grid import until


def events(grid, id):
    return [each.event for each in grid.client.trace(id)]


def only_the_offender_is_stopped(grid, rate, tries, modest_megabytes):
    """The slot has 1 GB. It also has four cores."""
    modest = grid.submit(payloads.hold(modest_megabytes), 'Count = 3; Memory = "200 MB";')
    for index in range(3):
        until(lambda: grid.output(f"{modest}.{index}"), "the modest jobs")  # noqa: B023
    hogs = []
    for _ in range(tries):
        hog = grid.submit(payloads.grow(rate), 'Memory = "100 MB"; Oversubscribe = false;')
        until(lambda: "requeued" in events(grid, hog), "the preemption")  # noqa: B023
        grid.client.kill(hog)
        hogs.append(hog)
        ended, requeued = [e for e in grid.client.trace(hog) if e.event in ("ended", "requeued")][
            :2
        ]
        assert "Preempted for using" in ended.detail
        assert "at no cost, asking for" in requeued.detail
        assert [piece.data for piece in grid.client.logs(hog, attempt=1)] == [b"growing\n"]
    assert [(job.state, job.attempts) for job in grid.client.ps(modest)] == [("running", 1)] * 3
    grid.client.kill(modest)
    return hogs


def page_cache_is_not_the_jobs_memory(grid, folder):
    """Reads a file larger than the slot. It is sparse, so making it costs nothing."""
    with (folder / "large").open("wb") as file:
        file.truncate(1200 * 2**20)
    [job] = grid.wait(grid.submit(f"cat {folder}/large > /dev/null; sleep 1", "Memory = 50;"))
    assert (job.state, job.attempts) == ("done", 1)
    assert job.peak_memory_bytes < 50 * 2**20


def shared_pages_count_once(grid):
    [job] = grid.wait(grid.submit(payloads.share(200, workers=8, seconds=3), "Memory = 100;"))
    assert (job.state, job.attempts) == ("done", 1)
    assert 200 * 2**20 < job.peak_memory_bytes < 300 * 2**20


def memory_limit_is_final(grid):
    [job] = grid.wait(grid.submit(payloads.grow(), 'Memory = 50; MemoryLimit = "80 MB";'))
    assert (job.state, job.reason, job.attempts) == ("failed", "memory", 1)
    assert "80 MB" in job.message


def guests_run_and_are_promoted(grid, cores):
    """Returns what a guest saw of itself before and after its promotion."""
    go = grid.scratch / "go"
    go.unlink(missing_ok=True)
    owner = grid.submit("exec sleep 600", f"CPUCores = {cores}; Memory = 100;")
    until(lambda: grid.client.status(owner).counts["running"])
    guest = grid.submit(
        "show() { echo $(cut -d' ' -f41 /proc/$$/stat) $(grep Cpus_allowed_list /proc/$$/status |"
        "cut -f2) $(cat /sys/fs/cgroup$(sed -n s/^0:://p /proc/$$/cgroup)/../cpu.idle); };"
        f"show; until [ -e {go} ]; do sleep 0.2; done; show",
        "Memory = 50;",
    )
    until(lambda: grid.output(guest), "the guest")
    grid.client.kill(owner)
    until(lambda: "promoted" in events(grid, guest))
    go.touch()
    [job] = grid.wait(guest)
    assert (job.state, job.guest, job.attempts) == ("done", True, 1)
    return [line.split() for line in grid.output(guest).decode().splitlines()]
