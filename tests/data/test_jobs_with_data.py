"""Outputs that feed later nodes, closeness, resolvers, packages and MPI."""

import json
import subprocess

from pilotage_common.catalogue import Entry, Replica
from support.grid import cli, until
from support.needs import program

RESOLVER = """
from pilotage_common.data import CatalogueFile

class Resolver:
    def lookup(self, addresses):
        return {{each: CatalogueFile("file://{folder}/" + each[-1]) for each in addresses}}

    def search(self, query):
        return [CatalogueFile("file://{folder}/" + each) for each in query.conditions[0].values]
"""
# It declares what it uses of Open MPI, whose headers would bring a Fortran compiler along.
RANKS = r"""
#include <stdio.h>
extern char ompi_mpi_comm_world, ompi_mpi_int, ompi_mpi_op_sum;
int MPI_Init(void *, void *), MPI_Comm_rank(void *, int *), MPI_Finalize(void);
int MPI_Allreduce(void *, void *, int, void *, void *, void *);

int main(void) {
    int rank, one = 1, all;
    MPI_Init(0, 0);
    MPI_Comm_rank(&ompi_mpi_comm_world, &rank);
    MPI_Allreduce(&one, &all, 1, &ompi_mpi_int, &ompi_mpi_op_sum, &ompi_mpi_comm_world);
    printf("%d of %d\n", rank, all);
    return MPI_Finalize();
}
"""


def shell(script):
    return f'Executable = "/bin/sh"; Arguments = {{"-c", {json.dumps(script)}}};'


def test_outputs_feed_later_nodes(person, site):
    make = shell("echo _INDEX_ > small; seq 9999 > large; echo s_INDEX_ > stored")
    text = f"""Nodes = {{
        [Name = "make"; Count = 2; {make} OutputSandbox = {{"small", "large"}};
         DataOutputs = [Files = "stored"; To = "lfn:out/_INDEX_"]],
        [Name = "sum"; InputsFrom = "make"; OutputSandbox = "total";
         {shell("cat make/*/sm* make/*/stored > total; cat make/*/large | wc -l >> total")}],
        [Name = "show"; InputsFrom = [Node = "sum"; Files = "total"; Flat = true];
         {shell("cat total")}],
        [Name = "wrong"; InputsFrom = [Node = "sum"; Files = "absent"]; {shell("true")}]}};"""
    *_, show, wrong = site.wait(person().client.submit_text(text).id)
    assert site.output(show.id).split() == [b"0", b"1", b"s0", b"s1", b"19998"]
    assert wrong.reason == "input" and "neither returned nor stored absent" in wrong.message


def test_a_failed_job_stores_only_what_is_meant_for_failure(person):
    user = person()
    outputs = """DataOutputs = {[Files = "a"; To = "lfn:good"],
        [Files = {"a", "absent"}; To = "lfn:bad/"; AfterFailure = true]};"""
    job, _ = user.run("echo x > a; exit 3", outputs)
    assert job.exit_code == 3
    assert [each.name for each in user.data.find("")] == [f"/home/{user.name}/bad/a"]
    job, _ = user.run("true", outputs)
    assert job.reason == "output" and "a (No such file" in job.message


def test_jobs_are_split_by_place_and_wait_for_it_until_a_timeout(person, site, shared):
    user = person()
    for name in "ab":
        near = user.put(f"set/{name}/same", "x", storage=["Disk"])
    (shared / "far").mkdir()
    (shared / "far/c").write_text("x")
    user.data.register([Entry("set/c", 1, near.checksum, (Replica(f"file://{shared}/far/c"),))])
    split = 'SplitInputs = [Collection = "set"]; SplitBy = "location"; DataList = "list";'
    id = user.submit("cat $(cat list)", split)
    until(lambda: user.client.status(id).ended == 1)
    assert site.output(f"{id}.0") == b"xx"
    assert "close to its data, is far" in " ".join(user.client.why(id).lines)
    user.client.kill(id)
    id = user.submit("cat $(cat list)", split + "NearTimeout = 1;")
    assert [site.output(job.id) for job in site.wait(id)] == [b"xx", b"x"]


def test_a_resolver_answers_names_and_queries(person, site, shared):
    (shared / "plugin/demo-1.dist-info").mkdir(parents=True)
    for name, text in {
        "demo-1.dist-info/METADATA": "Name: demo\nVersion: 1\n",
        "demo-1.dist-info/entry_points.txt": "[pilotage.resolvers]\nexp = demo:Resolver\n",
        "demo.py": RESOLVER.format(folder=shared / "plugin"),
        **{name: name.upper() for name in "abc"},
    }.items():
        (shared / "plugin" / name).write_text(text)
    inputs = 'DataInputs = "exp:run/a"; SplitInputs = [Query = "exp?file=b||c"]; FilesPerJob = 1;'
    file = site.job_file("cat a _FILENAME_", inputs)
    id = person().json("submit", file, PYTHONPATH=shared / "plugin")["id"]
    assert [site.output(job.id) for job in site.wait(id)] == [b"AB", b"AC"]


def test_the_sites_hook_sets_up_the_packages_that_it_advertises(person):
    user = person()
    packages = 'Dialect = "pilotage"; Packages = {"geant 4", "ROOT::v6"};'
    assert user.run("echo $LOADED", packages)[1] == "+Geant 4+ROOT::v6\n"
    id = user.submit("true", 'Packages = "Pythia";')
    assert "its Packages is Pythia" in " ".join(user.client.why(id).lines)
    user.client.kill(id)


def test_open_mpi_runs_within_the_jobs_cores(site, tmp_path):
    program("mpirun")
    cores = min(2, site.client.pilots()[0].cores)
    (tmp_path / "ranks.c").write_text(RANKS)
    words = [program("gcc"), "-o", "ranks", "ranks.c", "-l:libmpi.so.40"]
    subprocess.run(words, cwd=tmp_path, check=True)
    (tmp_path / "go.sh").write_text("#!/bin/sh\nchmod +x ranks; mpirun -np $PILOTAGE_CORES ./ranks")
    (tmp_path / "mpi.jdl").write_text(
        f'Executable = "go.sh"; CPUNumber = {cores}; InputSandbox = {{"go.sh", "ranks"}};'
    )
    [job] = site.wait(site.client.submit(tmp_path / "mpi.jdl").id)
    assert job.state == "done", site.output(job.id, "stderr")
    lines = sorted(site.output(job.id).decode().splitlines())
    assert lines == [f"{rank} of {cores}" for rank in range(cores)]


def test_run_keeps_what_its_jobs_store(site, tmp_path):
    file = site.job_file("echo x > a", 'DataOutputs = [Files = "a"; To = "lfn:/out/"];')
    cli("run", file, "--output", tmp_path)
    assert (tmp_path / "catalogue/out/a").read_text() == "x\n"


def test_glite_and_dirac_outputs_are_registered_and_read_back(person, site, tmp_path):
    user = person()
    (tmp_path / "glite.jdl").write_text(
        """Executable = "/bin/echo"; Arguments = "made > out.txt"; VirtualOrganisation = "default";
        OutputData = {[OutputFile = "out.txt"; LogicalFileName = "lfn:/grid/default/made.txt"]};"""
    )
    (tmp_path / "dirac.jdl").write_text(
        """Executable = "/bin/cp"; Arguments = "made.txt copy.txt"; CPUTime = 10;
        InputData = {"LFN:/grid/default/made.txt"}; OutputData = "copy.txt"; OutputPath = "d";"""
    )
    for name in ("glite.jdl", "dirac.jdl"):
        [job] = site.wait(user.client.submit(tmp_path / name).id)
        assert job.state == "done", job.message
    assert user.read("d/copy.txt") == "made\n"
