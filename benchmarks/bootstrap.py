"""The bundle's size, and the time from a batch script's start until its pilot has run a job."""

import time
from statistics import median

from support.factories import Node
from support.grid import Grid, cli_json

RUNS = 9


def seconds_to_first_result(grid, node):
    id = grid.submit("true")
    began = time.perf_counter()
    with node.start(idle_timeout=0.5) as pilot:
        assert grid.client.wait(id, 60).succeeded
        seconds = time.perf_counter() - began
        pilot.communicate()
    return seconds


def main():
    with Grid() as grid:
        built = cli_json("bundle", "--output", archive := grid.folder / "pilot.tar.gz")
        grid.client.sites.add_bundle(archive)
        node = Node(grid)
        first, *cached = (seconds_to_first_result(grid, node) for _ in range(1 + RUNS))
        files = (path for path in grid.scratch.glob("a cache/**/*") if path.is_file())
        unpacked = sum(path.stat().st_size for path in files)
    print(f"{built['size'] / 2**20:.0f} MB, {unpacked / 2**20:.0f} MB unpacked")
    print(f"needs glibc {built['manifest']['glibc']}")
    print(f"first start {first:.2f} s")
    print(
        f"cached start {median(cached):.2f} s ({min(cached):.2f} to {max(cached):.2f}, of {RUNS})"
    )


if __name__ == "__main__":
    main()
