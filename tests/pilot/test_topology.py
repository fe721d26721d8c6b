import os

import pytest

from pilotage_pilot.node.topology import read_topology
from pilotage_pilot.planner.topology import Cpu
from support.machines import corpus_machine, write_files

CPU = "sys/devices/system/cpu/cpu"


@pytest.mark.parametrize(
    ("name", "cores", "l3s", "nodes", "sockets", "slow"),
    [
        ("arm-server-2s-128c", 128, 4, {0, 1, 2, 3}, 2, []),
        ("core-i7-1370p-hybrid", 14, 1, {0}, 1, list(range(12, 20))),
        ("epyc-7451-2s-16l3", 48, 16, set(range(8)), 2, []),
        ("power9-cpuless-numa", 8, 4, {0, 8}, 2, []),
        ("xeon-e5-2680v3-offline-cpu0", 17, 2, {0, 1}, 2, []),
        ("xeon-gold-6230-2s-smt-4numa", 40, 2, {0, 1, 2, 3}, 2, []),
        ("xeon-silver-4108-2s-smt", 16, 2, {0, 1}, 2, []),
        ("xeon-x7550-4s-sparse-numa", 32, 4, {0, 2, 3}, 4, []),
    ],
)
def test_real_machines(name, cores, l3s, nodes, sockets, slow):
    cpus = corpus_machine(name)
    assert len({cpu.core for cpu in cpus}) == cores
    assert len({(cpu.core, cpu.l3, cpu.node, cpu.socket) for cpu in cpus}) == cores
    assert len({cpu.l3 for cpu in cpus}) == l3s
    assert {cpu.node for cpu in cpus} == nodes
    assert len({cpu.socket for cpu in cpus}) == sockets
    assert [cpu.id for cpu in cpus if cpu.efficiency] == slow


def test_siblings_need_not_be_adjacent():
    cpus = corpus_machine("xeon-silver-4108-2s-smt")
    assert [cpu.core for cpu in cpus] == [*range(16), *range(16)]


def test_without_sysfs_each_cpu_is_a_core_of_one_socket(tmp_path):
    assert read_topology({5, 2}, tmp_path) == (Cpu(2, 2, 2, 0, 0), Cpu(5, 5, 2, 0, 0))


def test_without_an_l3_the_socket_stands_in(tmp_path):
    for cpu in range(4):
        write_files(tmp_path, {f"{CPU}{cpu}/topology/core_siblings": "c" if cpu > 1 else "3"})
        write_files(tmp_path, {f"{CPU}{cpu}/topology/physical_package_id": cpu // 2})
    assert [cpu.l3 for cpu in read_topology(range(4), tmp_path)] == [0, 0, 2, 2]


@pytest.mark.parametrize(
    ("files", "slow"),
    [
        ({"sys/devices/cpu_atom/cpus": "1,2-3"}, [1, 2, 3]),
        ({f"{CPU}{n}/cpu_capacity": c for n, c in enumerate([446, 446, 1005, 1024])}, [0, 1]),
        (
            {
                f"{CPU}0/topology/thread_siblings": "3",
                f"{CPU}2/topology/thread_siblings": "4",
                f"{CPU}2/cache/index2/level": 2,
                f"{CPU}2/cache/index2/shared_cpu_map": "4",
            },
            [],
        ),
    ],
    ids=["intel", "arm", "offline sibling"],
)
def test_core_types(tmp_path, files, slow):
    write_files(tmp_path, files)
    assert [cpu.id for cpu in read_topology(range(4), tmp_path) if cpu.efficiency] == slow


def test_this_machine():
    allowed = os.sched_getaffinity(0)
    assert [cpu.id for cpu in read_topology(allowed)] == sorted(allowed)
