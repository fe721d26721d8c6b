"""What a pilot makes of its node: oversubscription, the census, and the cost of watching."""

import os
import sys
import time

import psutil

from harness import HERE, hyperqueue, medians, pilotage, submit, time_ours
from pilotage import State
from support.grid import until

CORES = len(os.sched_getaffinity(0))


def _load(*phases):
    """Each phase is "burn:SECONDS" of CPU time or "sleep:SECONDS"."""
    return [sys.executable, "-I", "-S", str(HERE.resolve() / "load.py"), *phases]


def oversubscription():
    count = 12 * CORES
    shapes = {
        "1 s of CPU, then 2 s idle": _load("burn:1", "sleep:2"),
        "a third of each 0.1 s": _load(*["burn:0.0333", "sleep:0.0667"] * 30),
    }
    for shape, command in shapes.items():
        with pilotage() as roomy, pilotage(f"--memory={2 * CORES}G") as tight, hyperqueue() as peer:
            *ours, theirs = medians(
                1,
                lambda: time_ours(roomy, count, command),  # noqa: B023
                lambda: time_ours(tight, count, command, memory=2 * 1024**3),  # noqa: B023
                lambda: peer(count, command),  # noqa: B023
            )
        for memory, seconds in zip(("", ", 2 GB a core"), ours, strict=True):
            name = f"{count} jobs: {shape}{memory}"
            yield name, f"{seconds:.1f} s", f"HyperQueue {theirs:.1f} s", f"{theirs / seconds:.2f}x"


def cpu_bound():
    count, command = 5 * CORES, _load("burn:1")
    with pilotage() as on, pilotage(guests_per_core=0) as off:
        with_guests, without = medians(
            3, lambda: time_ours(on, count, command), lambda: time_ours(off, count, command)
        )
    name, peer = f"{count} CPU-bound jobs", f"no oversubscription {without:.2f} s"
    yield name, f"{with_guests:.2f} s", peer, f"{without / with_guests:.3f}x"


def guest_harm():
    """Regular jobs idle until guests have filled the node, and then compute."""

    def computing_time(grid, guests):
        regular = submit(grid, CORES, _load("sleep:2", "burn:4"), oversubscribe=False)
        others = submit(grid, 3 * CORES, _load("burn:60")) if guests else None
        assert grid.client.wait(regular).succeeded
        if others:
            assert any(job.guest and job.attempts for job in grid.client.ps(others))
            grid.client.kill(others)
        return max(float(grid.output(job.id).split()[-1]) for job in grid.client.ps(regular))

    with pilotage() as grid:
        beside, alone = medians(
            3, lambda: computing_time(grid, True), lambda: computing_time(grid, False)
        )
    name = "4 s of CPU after idling, beside guests"
    yield name, f"{beside:.3f} s", f"alone {alone:.3f} s", f"{beside / alone - 1:+.1%}"


def census():
    for program in ("/bin/true", "grep -q root /etc/passwd"):
        command = ["/bin/bash", "-c", f"for ((i = 0; i < 2000; i++)); do {program}; done"]
        name = os.path.basename(program.split()[0])

        def wall_time(grid, profile, command=command, name=name):
            id = submit(grid, 1, command, profile=profile)
            assert grid.client.wait(id).succeeded
            found = grid.client.profile(id)
            assert not profile or {p.name: p.count for p in found.census.programs}[name] == 2000
            return found.job.wall_seconds

        with pilotage() as grid:
            on, off = medians(15, lambda: wall_time(grid, True), lambda: wall_time(grid, False))
        yield (
            f"Census of 2,000 x {name}",
            f"{on:.3f} s",
            f"without {off:.3f} s",
            f"{on / off - 1:+.1%}",
        )


def watching():
    """Most of the jobs are guests, since a pilot offers no more cores than it has."""
    count, seconds = 128, 30
    with pilotage(guests_per_core=count // CORES) as grid:
        pilot = psutil.Process(grid.pilot.pid)

        def ours():
            return [pilot, *(p for p in pilot.children(True) if p.name().startswith("pilotage"))]

        def cost():
            cpu = sum(
                int(open(f"/proc/{process.pid}/task/{thread.id}/schedstat").read().split()[0])  # noqa: SIM115
                for process in ours()
                for thread in process.threads()
            )
            return cpu / 1e9, sum(process.memory_full_info().pss for process in ours())

        _, idle_memory = cost()
        id = submit(grid, count, ["/bin/sh", "-c", "sleep 600; true"], memory=2**26, disk=2**26)
        until(lambda: grid.client.status(id).counts[State.RUNNING] == count, "all to run")
        time.sleep(5)
        cpu_before, _ = cost()
        time.sleep(seconds)
        cpu, memory = cost()
        grid.client.kill(id)
    per_job = (memory - idle_memory) / count / 2**20
    yield f"Watching {count} jobs", f"{(cpu - cpu_before) / seconds:.2%} of a core", "", ""
    yield f"Watching {count} jobs", f"{per_job:.2f} MiB PSS a job", "", ""


BENCHMARKS = [oversubscription, cpu_bound, guest_harm, census, watching]
