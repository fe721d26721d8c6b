import os
import platform
import tarfile

import pytest

from pilotage_common.resources import Resources
from pilotage_common.units import GB, MB, TB
from pilotage_pilot.node import slot as slot_module
from pilotage_pilot.node import tools
from pilotage_pilot.node.attributes import node_attributes
from pilotage_pilot.node.cvmfs import working_repositories
from pilotage_pilot.node.slot import Figure, Limits, find_slot
from support.machines import write_files
from support.needs import corpus
from support.site import FakeSite

QUERY = "--query-gpu=uuid,mig.mode.current,memory.total,name --format=csv,noheader,nounits"
GPUS = "GPU-aa1, Disabled, 40960, NVIDIA A100\nGPU-ab2, [N/A], 15360, Tesla T4"


@pytest.fixture
def site(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: {0, 1, 2, 3})
    monkeypatch.setattr(slot_module, "cgroup_grants", lambda: [("cgroup", Limits(memory=64 * MB))])
    return FakeSite(tmp_path, monkeypatch)


def test_each_figure_is_the_least_and_names_its_source(site):
    site.export(SLURM_JOB_ID=7, SLURM_CPUS_ON_NODE=2, SLURM_MEM_PER_NODE=128)
    site.tool("squeue", {"-h -j 7 -o %L": "10:00"})
    slot = find_slot(Limits(cores=3, disk=MB, gpus=1, lifetime=900), site.folder)
    assert slot.resources == Resources(2, 64 * MB, MB, 0)
    assert 0 < slot.lifetime < 600
    assert slot.figures["lifetime"] == Figure(
        600, "Slurm squeue", {"Slurm squeue": 600, "flags": 900}
    )
    winners = [slot.figures[name].winner for name in ("cores", "memory", "disk", "gpus")]
    assert winners == ["Slurm", "cgroup", "flags", "nvidia-smi"]


@pytest.mark.parametrize(("flag", "cores", "owns"), [(None, 4, True), (9, 4, True), (3, 3, False)])
def test_the_slot_owns_its_cpus_only_if_it_has_them_all(site, flag, cores, owns):
    slot = find_slot(Limits(cores=flag), site.folder)
    assert (slot.resources.cores, slot.owns_cpus, slot.lifetime) == (cores, owns, None)
    assert [cpu.id for cpu in slot.cpus] == [0, 1, 2, 3]


def test_disk_is_measured_where_the_work_folder_will_be(site):
    slot = find_slot(Limits(disk=10**6 * TB), site.folder / "not/yet")
    assert slot.figures["disk"].winner == f"free space in {site.folder.resolve()}"
    assert slot.resources.disk > 0


@pytest.mark.parametrize(
    ("inherited", "expected"),
    [
        (None, ("GPU-aa1", "GPU-ab2")),
        ("1,0", ("1", "0")),
        ("GPU-ab", ("GPU-ab",)),
        ("0,GPU-aa1", ("0",)),
        ("1,-1,0", ("1",)),
        ("GPU-a", ()),
        ("10000", ()),
        ("", ()),
    ],
)
def test_gpus_honour_the_inherited_list(site, inherited, expected):
    site.tool("nvidia-smi", {QUERY: GPUS})
    if inherited is not None:
        site.export(CUDA_VISIBLE_DEVICES=inherited)
    slot = find_slot(Limits(), site.folder)
    assert (slot.gpus, slot.resources.gpus) == (expected, len(expected))


@pytest.mark.parametrize(
    ("count", "model", "memory"), [(1, "NVIDIA A100", 40960), (2, "Tesla T4", 15360), (0, "", 0)]
)
def test_the_smallest_gpu_of_the_slot_is_advertised(site, count, model, memory):
    site.tool("nvidia-smi", {QUERY: GPUS})
    attributes = node_attributes(find_slot(Limits(gpus=count), site.folder), site.folder)
    assert (attributes["gpumodel"], attributes["gpumemory"]) == (model, memory)


def test_a_split_gpu_counts_as_its_parts(site):
    listing = """GPU 0: NVIDIA A100 (UUID: GPU-aa1)
  MIG 3g.20gb     Device  0: (UUID: MIG-c1)
  MIG 1g.5gb      Device  1: (UUID: MIG-c2)
GPU 1: Tesla T4 (UUID: GPU-ab2)"""
    site.tool("nvidia-smi", {QUERY: GPUS.replace("Disabled", "Enabled"), "-L": listing})
    slot = find_slot(Limits(), site.folder)
    assert slot.gpus == ("MIG-c1", "MIG-c2", "GPU-ab2")
    assert (slot.gpu_model, slot.gpu_memory) == ("NVIDIA A100 MIG 1g.5gb", 5 * GB)


def test_a_broken_driver_gives_no_gpus_and_a_warning(site):
    site.script("nvidia-smi", "echo no driver; exit 9")
    site.export(CUDA_VISIBLE_DEVICES=0)
    slot = find_slot(Limits(), site.folder)
    assert slot.gpus == ()
    assert "status 9: no driver" in slot.warnings[0]


@pytest.mark.parametrize(
    ("name", "model", "feature"),
    [
        ("xeon-x7550-4s-sparse-numa", "Intel(R) Xeon(R) CPU X7550 @ 2.00GHz", "sse4_2"),
        ("epyc-7451-2s-16l3", "AMD EPYC 7451 24-Core Processor", "avx2"),
        ("arm-server-2s-128c", "implementer 0x48 part 0xd01", "asimd"),
        ("power9-cpuless-numa", "POWER9", None),
    ],
)
def test_cpu_model_and_features(site, name, model, feature):
    with tarfile.open(corpus(f"topology/{name}.tar.gz")) as archive:
        write_files(site.folder, {"proc/cpuinfo": archive.extractfile("proc/cpuinfo").read()})
    attributes = node_attributes(find_slot(Limits(), site.folder), site.folder)
    assert attributes["cpumodel"] == model
    assert feature in (attributes["cpufeatures"] or [None])


@pytest.mark.parametrize(("name", "enterprise"), [("almalinux", True), ("debian", False)])
def test_platforms(site, monkeypatch, name, enterprise):
    release = {"ID": name, "VERSION_ID": "9.4"}
    monkeypatch.setattr(platform, "freedesktop_os_release", lambda: release)
    attributes = node_attributes(find_slot(Limits(), site.folder), site.folder)
    machine = os.uname().machine
    assert attributes["os"] == f"{name} 9.4"
    assert {f"{name}9", machine, f"Linux_{machine}"} <= set(attributes["platforms"])
    assert ("EL9" in attributes["platforms"]) is enterprise


def test_only_repositories_that_answer_are_advertised(site, monkeypatch):
    monkeypatch.setattr(tools, "TIME_LIMIT", 1)
    files = {
        "cvmfs/hung.org/file": "",
        "cvmfs/works.org/file": "",
        "cvmfs/empty.org/.hidden": "",
        "etc/cvmfs/default.local": 'CVMFS_REPOSITORIES="gone.org,automounted"',
    }
    write_files(site.folder, files)
    site.script(
        "ls", 'case $1 in *hung.org/) sleep 900;; *automounted*) echo sw;; *) ls "$1";; esac'
    )
    assert working_repositories(site.folder) == ("automounted.cern.ch", "works.org")
