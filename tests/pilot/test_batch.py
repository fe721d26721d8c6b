import os
import socket

import pytest

from pilotage_common.units import DAY, GB, HOUR, MB
from pilotage_pilot.node import tools
from pilotage_pilot.node.batch import batch_grants
from pilotage_pilot.node.limits import Limits
from support.machines import write_files
from support.site import FakeSite

NOW = 1_800_000_000


@pytest.fixture
def site(tmp_path, monkeypatch):
    return FakeSite(tmp_path, monkeypatch)


def grants():
    found, failures = batch_grants(NOW)
    assert failures == []
    return dict(found)


def test_no_batch_system(site):
    site.export(JOB_ID=7, NCPUS=2)
    assert grants() == {}


@pytest.mark.parametrize(
    ("variables", "memory", "gpus"),
    [
        ({"SLURM_MEM_PER_NODE": 4096}, 4 * GB, 0),
        ({"SLURM_MEM_PER_CPU": 1024}, 8 * GB, 0),
        ({"SLURM_MEM_PER_GPU": 1024, "SLURM_GPUS_ON_NODE": 2}, 2 * GB, 2),
        ({"SLURM_MEM_PER_NODE": 0, "CUDA_VISIBLE_DEVICES": 0}, None, None),
        ({"SLURM_MEM_PER_NODE": "lots"}, None, 0),
    ],
)
def test_slurm(site, variables, memory, gpus):
    site.export(SLURM_JOB_ID=7, SLURM_CPUS_ON_NODE=8, SLURM_JOB_END_TIME=NOW + 60, **variables)
    assert grants() == {"Slurm": Limits(8, memory, gpus=gpus, lifetime=60)}


@pytest.mark.parametrize(
    ("answer", "seconds"),
    [("1-02:00:03", DAY + 2 * HOUR + 3), ("5:00\n0:00", 0), ("4:05", 245), ("UNLIMITED", None)],
)
def test_older_slurm_is_asked_for_the_time(site, answer, seconds):
    site.export(SLURM_JOB_ID=7)
    site.tool("squeue", {"-h -j 7 -o %L": answer})
    assert grants()["Slurm squeue"].lifetime == seconds


@pytest.mark.parametrize(
    ("script", "failure"),
    [(None, "could not start"), ("echo down >&2; exit 1", "1: down"), ("sleep 900", "no answer")],
)
def test_a_bad_tool_loses_only_its_own_part(site, monkeypatch, script, failure):
    if failure == "no answer":
        monkeypatch.setattr(tools, "TIME_LIMIT", 0.05)
    site.export(SLURM_JOB_ID=7, SLURM_CPUS_ON_NODE=8, PBS_JOBID=8, NCPUS=4)
    if script:
        site.script("squeue", script)
        site.script("qstat", script)
    found, failures = batch_grants(NOW)
    assert [(source, limits.cores) for source, limits in found] == [("Slurm", 8), ("PBS", 4)]
    assert [failure in text for text in failures] == [True, True]


@pytest.mark.parametrize(("request_disk", "disk"), [("2000", 2 * MB), ("35", None)])
def test_htcondor(site, request_disk, disk):
    files = {
        "machine": "TotalCpus = 64.0\nCpus = 8\nMemory = 2048\nDisk = 2048\nGPUs = 0",
        "job": f"DiskUsage = 35\nRequestDisk = {request_disk}\n"
        f"MaxRuntime = 600\nJobCurrentStartDate = {NOW - 100}",
    }
    write_files(site.folder, files)
    site.export(_CONDOR_MACHINE_AD=site.folder / "machine", _CONDOR_JOB_AD=site.folder / "job")
    assert grants() == {
        "HTCondor machine ad": Limits(8, 2 * GB, disk, 0),
        "HTCondor MaxRuntime": Limits(lifetime=500),
    }


def test_pbs_pro_counts_the_chunks_on_the_first_host(site):
    status = """Job Id: 7.head
    resources_used.walltime = 00:10:00
    exec_vnode = (n1[0]:ncpus=2:mem=1048576kb+n1[1]:ncpus=1:ngpus=1)+(n2:ncpus=3)+(n1:ncp
\tus=3:mem=1gb)
    Resource_List.mem = 3gb
    Resource_List.walltime = 100:10:00"""
    site.export(PBS_JOBID="7.head", NCPUS=3)
    site.tool("qstat", {"-f 7.head": status})
    assert grants() == {"PBS": Limits(6, 2 * GB, gpus=1, lifetime=100 * HOUR)}


@pytest.mark.parametrize("memory", ["mem = 8gb", "pmem = 1gb"])
def test_torque(site, memory):
    site.export(PBS_JOBID=7, PBS_NUM_PPN=4)
    lines = (memory, "nodect = 2", "walltime = 01:00:00")
    site.tool("qstat", {"-f 7": "\n".join(f"    Resource_List.{line}" for line in lines)})
    assert grants() == {"PBS": Limits(4, 4 * GB, lifetime=HOUR)}


@pytest.mark.parametrize(
    ("answer", "limits"),
    [("25:30 L|1.5 G", Limits(memory=1536 * MB, lifetime=25.5 * HOUR)), ("-|4000", Limits())],
)
def test_lsf(site, answer, limits):
    hosts = f"launch 1 {socket.gethostname()} 4 other 8 "
    site.export(LSB_JOBID=7, LSB_JOBINDEX=3, LSB_MCPU_HOSTS=hosts, LSB_DJOB_NUMPROC=13)
    site.tool("bjobs", {"-noheader -o time_left memlimit delimiter='|' 7[3]": answer})
    assert grants() == {"LSF": Limits(cores=4), "LSF bjobs": limits}


def test_grid_engine(site):
    write_files(site.folder, {"config": "", "hosts": "a.site 4 q@a UNDEFINED\nb.site 2 q@b 0,0"})
    os.utime(site.folder / "config", (NOW - 100, NOW - 100))
    site.export(JOB_ID=7, SGE_JOB_SPOOL_DIR=site.folder, NSLOTS=6)
    site.export(PE_HOSTFILE=site.folder / "hosts")
    site.tool("qstat", {"-j 7": "hard resource_list:  h_rt=3600,s_rt=0:50:0,h_vmem=2G,h_rss=1g"})
    assert grants() == {
        "Grid Engine": Limits(cores=4),
        "Grid Engine h_rt": Limits(lifetime=3500),
        "Grid Engine s_rt": Limits(lifetime=2900),
        "Grid Engine h_vmem": Limits(memory=8 * GB),
        "Grid Engine h_rss": Limits(memory=4 * 10**9),
    }


@pytest.mark.parametrize(("shutdown", "left"), [(NOW + 900, 500), (NOW + 50, 50), (NOW - 5, 0)])
def test_machine_and_job_features(site, shutdown, left):
    files = {
        "allocated_cpu": 8,
        "max_rss_bytes": GB,
        "scratch_limit_bytes": 2 * GB,
        "jobstart_secs": NOW - 100,
        "wall_limit_secs": 600,
        "shutdowntime_job": shutdown,
        "shutdowntime": NOW + 70,
    }
    write_files(site.folder, files)
    site.export(JOBFEATURES=site.folder, MACHINEFEATURES=site.folder)
    assert grants() == {
        "$JOBFEATURES": Limits(8, GB, 2 * GB, lifetime=left),
        "$MACHINEFEATURES": Limits(lifetime=70),
    }
