"""What a job cannot reach. The pilot is unprivileged unless a test says otherwise."""

import os
import shutil
import subprocess
import time

import pytest

import pilotage_pilot
from pilotage import Client
from support.grid import until
from support.needs import program
from support.pilots import start_pilot

as_root = pytest.mark.skipif(os.geteuid() != 0, reason="only root can start a pilot as root")


@pytest.mark.parametrize("who", ["user", pytest.param("root", marks=as_root)])
def test_a_job_reaches_neither_the_pilot_nor_another_job(new_grid, who):
    grid = new_grid()
    for profile in (grid.pilot_profile, grid.admin):
        profile.chmod(0o644)  # so that only the isolation stands in the way
    pilot = start_pilot(grid, **({"through": []} if who == "root" else {}))
    neighbour = grid.submit("echo private > secret; echo $PWD; exec sleep 600")
    folder = until(lambda: grid.output(neighbour)).decode().strip()
    (grid.scratch / "shared").write_text("visible")
    attempts = {
        "pilot credential": f"grep token {grid.pilot_profile}",
        "admin credential": f"grep token {grid.admin}",
        "central's key": f"cat {grid.home}/private/authority.pem",
        "other folder": f"cat {folder}/secret",
        "other folder by procfs": "cat /proc/*/cwd/secret",
        "pilot": f"kill -0 {pilot.pid}",
        "other job": "grep -x sleep /proc/*/comm",
        "runner's memory": "cat /proc/1/environ",
        "runner's files": "readlink /proc/1/fd/0",
        "runner's priority": "renice 5 1",
        "unmounting": f"unshare -rm sh -c 'umount {grid.pilot_profile}'",
        "the host's files": f"cat {grid.scratch}/shared",
    }
    lines = [f'({action}) >/dev/null 2>&1 && echo "{name}"' for name, action in attempts.items()]
    [job] = grid.wait(grid.submit("\n".join([*lines, "kill -9 1 -1; id -u"])))
    assert grid.output(job.id).decode().splitlines() == [
        "the host's files",
        "65534" if who == "root" else str(os.geteuid() or 1000),
    ]
    assert grid.client.status(neighbour).counts["running"] == 1


def test_the_credential_stays_hidden_when_central_restarts(new_grid):
    grid = new_grid()
    start_pilot(grid)
    grid.central.stop()
    grid.start_central()
    [job] = grid.wait(grid.submit(f"cat {grid.pilot_profile} {grid.admin}"))
    assert grid.output(job.id) == b""


def test_a_job_that_widens_its_cpu_mask_is_put_back(new_grid):
    grid, cpus = new_grid(), ",".join(map(str, os.sched_getaffinity(0)))
    start_pilot(grid)
    script = (
        f"taskset -pc {cpus} $$; until taskset -pc $$ | grep -E ': [0-9]+$'; do sleep 0.1; done"
    )
    assert grid.wait(grid.submit(script, "TTL = 60;"))[0].state == "done"


def test_without_namespaces_a_pilot_serves_one_owner_and_says_so(new_grid):
    grid = new_grid()
    pilot = start_pilot(grid, namespaces=False)
    assert "one owner" in pilot.log
    assert grid.wait(grid.submit("true"))[0].state == "done"
    with Client(grid.add_user("other")) as other:
        id = other.submit(grid.job_file("true")).id
        assert "one owner" in " ".join(other.why(id).lines)


def test_a_node_that_forbids_namespaces_is_found_out(new_grid):
    forbid = 'echo 1 > /proc/sys/user/max_user_namespaces && exec unshare --map-user=1000 "$@"'
    grid = new_grid()
    pilot = start_pilot(grid, through=["unshare", "--map-root-user", "sh", "-c", forbid, "sh"])
    assert "no isolation: unshare" in pilot.log.replace("[Errno 28] ", "")
    assert grid.wait(grid.submit("true"))[0].state == "done"


@as_root
def test_a_root_pilot_works_in_a_folder_that_its_jobs_user_cannot_enter(new_grid):
    grid = new_grid()
    grid.folder.chmod(0o700)
    start_pilot(grid, through=[])
    [job] = grid.wait(
        grid.submit("cat $HOME/in > $TMPDIR/out", 'InputSandbox = "in";', **{"in": "x"})
    )
    assert job.state == "done", (job, grid.output(job.id, "stderr"))


@pytest.mark.parametrize("kind", ["folder", "file"])
def test_a_job_runs_in_its_container(new_grid, kind):
    apptainer, busybox = program("apptainer"), program("busybox")
    grid = new_grid()
    image = grid.scratch / "image"
    for folder in ("bin", "dev", "etc", "proc", "sys", "tmp"):
        (image / folder).mkdir(parents=True)
    shutil.copy(busybox, image / "bin/sh")
    (image / "mark").write_text("inside\n")
    (grid.scratch / "bound").write_text("bound\n")
    if kind == "file":
        subprocess.run([apptainer, "-q", "build", grid.scratch / "image.sif", image], check=True)
        image = grid.scratch / "image.sif"
    start_pilot(grid, container_binds=[f"{grid.scratch}/bound:/site-data"])
    script = (
        'for f in /mark /site-data in; do read line < $f; echo $line; done; echo "$A" | tee out'
    )
    attributes = f'Container = "{image}"; InputSandbox = "in"; Environment = {{"A=a b"}};'
    [job] = grid.wait(grid.submit(script, attributes, **{"in": "input\n"}))
    assert grid.output(job.id) == b"inside\nbound\ninput\na b\n", grid.output(job.id, "stderr")


def test_a_credential_that_is_replaced_is_hidden_from_later_jobs(new_grid):
    grid = new_grid()
    start_pilot(grid)
    grid.wait(grid.submit("true"))
    os.replace(shutil.copy(grid.pilot_profile, grid.folder / "new"), grid.pilot_profile)
    script = f"cat {grid.pilot_profile}; test -w {pilotage_pilot.__path__[0]} && echo writable"
    time.sleep(0.01)  # the pilot checks at most every 5 ms
    assert grid.output(grid.wait(grid.submit(script))[0].id) == b""
