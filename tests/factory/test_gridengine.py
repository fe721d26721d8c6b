"""A real Grid Engine. Its daemons listen everywhere, so all runs in a network namespace."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from support import needs
from support.batch_systems import need_unpacked, started
from support.factories import Site
from support.grid import Grid


def test_grid_engine_runs_a_pilot_whose_limits_are_read_and_cancels_another(bundle):
    need_unpacked("gridengine")
    if os.geteuid():
        pytest.skip("needs root")
    command = [needs.program("unshare"), "--net", "--uts", sys.executable, __file__, bundle[0]]
    subprocess.run(command, env=os.environ | {"PYTHONPATH": needs.CHECKOUT / "tests"}, check=True)


def in_the_namespace(bundle):
    with started("gridengine") as system, Grid() as grid:
        grid.client.sites.add_bundle(bundle)
        slot = {"batch": "gridengine", "cores": 2, "surplus_after": 0}
        setup = ". $SGE_ROOT/env"  # so that the pilot finds qstat
        queues = {"main": slot | {"options": ["-l", "h_rt=420"], "setup": setup}}
        site = Site(grid, "GE", queues, system.through, **system.variables)
        factory, go = site.start(), grid.scratch / "go"
        # Of two pilots, the first takes both jobs and keeps the node until the other has gone.
        script = f"[ _INDEX_ = 0 ] || until [ -e {go} ]; do sleep 0.1; done"
        id = grid.submit(script, "CPUCores = 2; Count = 2;")
        factory.until(lambda: "cancelled" in factory.log, "the surplus to be cancelled")
        go.touch()
        assert [job.state for job in grid.wait(id)] == ["done"] * 2
        factory.until(lambda: not site.scripts(), "the pilots to go")
        log = grid.client.sites.job_pilot_log(f"{id}.0").log
        assert re.search(r"has 2 cores, 400 MB .* (6m \d+s|7m) left \(by Grid Engine h_rt", log), (
            log
        )
        assert factory.log.count("submitted") == 2, factory.log
        assert "WARNING" not in factory.log and not system.run("qstat"), factory.log


if __name__ == "__main__":
    in_the_namespace(Path(sys.argv[1]))
