"""The examples of other systems' job files, end to end."""

import os
import subprocess
import sys
import zipfile
from pathlib import Path

from support.grid import cli, environment
from support.needs import CHECKOUT, corpus, program

EXAMPLES = CHECKOUT / "examples"


def test_an_alien_analysis_is_split_validated_and_merged(grid, tmp_path):
    user = grid.add_user("analyst")
    path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = environment(PILOTAGE_PROFILE=user, PATH=path)
    subprocess.run(["sh", EXAMPLES / "alien/setup.sh"], env=variables, check=True)
    status = grid.json("submit", EXAMPLES / "alien/analysis.jdl", "pass1", "--wait", profile=user)
    assert status["counts"]["done"] == status["count"] == 11
    grid.cli("data", "get", "demo/pass1", tmp_path, profile=user)
    assert (tmp_path / "pass1/total.txt").read_text() == "200 files, sum 20100\n"
    with zipfile.ZipFile(tmp_path / "pass1/010/log_archive.zip") as logs:
        assert sorted(logs.namelist()) == ["stderr", "stdout"]
        assert logs.read("stdout").endswith(b"0000009 at home\n")


def test_a_sums_query_chooses_and_shares_out_files(grid, tmp_path):
    program("csh")
    for number in range(7):
        (file := tmp_path / f"st_{number}.MuDst").write_text(f"{number}\n")
        metadata = {"production": "P26ia" if number < 5 else "P25", "filetype": "daq_reco_MuDst"}
        grid.client.data.put(file, f"/star.bnl.gov/reco/{file.name}", metadata=metadata)
    out = grid.scratch / "sums"
    entities = f"--entities=production=P26ia,out={out}"
    id = grid.json("submit", EXAMPLES / "sums/query.xml", entities, "--wait")["id"]
    made = {each.name: each.read_text() for each in out.iterdir()}
    assert [made.pop(f"{id}_{n}.picoDst") for n in range(3)] == ["0\n1\n", "2\n3\n", "4\n"]
    assert made == {f"{id}_{n}.log": f"{id}_{n} has {2 - n // 2} files\n" for n in range(3)}


def test_a_glite_dag_runs_in_order(grid):
    id = grid.client.submit(corpus("jdl/glite/dag-inline.jdl")).id
    assert [job.state for job in grid.wait(id)] == ["done"] * 3
    times = [[each.time for each in grid.client.trace(f"{id}.{n}")] for n in range(3)]
    assert times[0][-1] <= times[1][1] and times[1][-1] <= times[2][1]
    assert grid.output(f"{id}.0").decode().strip() == os.uname().nodename


def test_a_jsdl_sweep(grid):
    id = grid.client.submit(EXAMPLES / "jsdl/sweep.xml").id
    assert [int(grid.output(job.id)) for job in grid.wait(id)] == [1, 4, 9, 16, 25]


def test_an_htcondor_queue_from_a_file(tmp_path):
    cli("run", EXAMPLES / "htcondor/fits.sub", "--output", tmp_path)
    fits = [each.read_text() for each in sorted(tmp_path.glob("*/*.fit"))]
    assert fits == ["signal at 125 GeV\n", "background at 91 GeV\n", "control at 80 GeV\n"]
