"""Reads the shape of the machine from sysfs.

It reads the hexadecimal masks, not the lists beside them, which some kernels lack. A core or an
L3 domain is named after its lowest CPU, since the kernel's `core_id` repeats across sockets.
"""

import os
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from pathlib import Path

from pilotage_pilot.node.small_files import read_number, read_text
from pilotage_pilot.planner.topology import Cpu

# Favoured cores of one type differ in capacity by a few percent, and core types by far more.
_SLOW_CAPACITY = 0.8


def read_topology(allowed: Collection[int], root: Path = Path("/")) -> tuple[Cpu, ...]:
    """Describes the allowed CPUs. What sysfs does not say is taken as one socket without SMT."""
    ids = sorted(allowed)
    devices = root / "sys/devices"
    folders = {cpu: f"{devices}/system/cpu/cpu{cpu}" for cpu in ids}
    cores = _groups(ids, lambda cpu: _read_mask(f"{folders[cpu]}/topology/thread_siblings"))
    packages = _groups(ids, lambda cpu: _read_mask(f"{folders[cpu]}/topology/core_siblings"))
    sockets = {
        package: read_number(f"{folders[cpu]}/topology/physical_package_id") or 0
        for package, cpu in {packages[cpu]: cpu for cpu in ids}.items()
    }
    l3s = _groups(ids, lambda cpu: _cache_sharers(folders[cpu], level=3))
    nodes = _nodes(devices / "system/node")
    slow = _slow_cpus(devices, folders, cores)
    first_without_l3: dict[int, int] = {}
    cpus = []
    for cpu in ids:
        socket = sockets[packages[cpu]]
        l3 = min(l3s[cpu]) if l3s[cpu] else first_without_l3.setdefault(socket, cpu)
        core = min(cores[cpu], default=cpu)
        cpus.append(Cpu(cpu, core, l3, nodes.get(cpu, 0), socket, efficiency=cpu in slow))
    return tuple(cpus)


def _groups(ids: Iterable[int], read: Callable[[int], frozenset[int]]) -> dict[int, frozenset[int]]:
    """Returns each CPU's group, asking only one member of each."""
    groups: dict[int, frozenset[int]] = {}
    for cpu in ids:
        if cpu not in groups:
            group = read(cpu)
            groups |= dict.fromkeys(group | {cpu}, group)
    return groups


def _read_mask(path: Path | str) -> frozenset[int]:
    try:
        mask = int(read_text(path).replace(",", ""), 16)
    except ValueError:
        return frozenset()
    cpus = []
    while mask > 0:
        cpus.append(mask.bit_length() - 1)
        mask ^= 1 << cpus[-1]
    return frozenset(cpus)


def _list_folder(path: Path | str, prefix: str) -> list[str]:
    with suppress(OSError):
        return [name for name in os.listdir(path) if name.startswith(prefix)]
    return []


def _cache_sharers(cpu_folder: str, level: int) -> frozenset[int]:
    for index in sorted(_list_folder(f"{cpu_folder}/cache", "index"), reverse=True):
        if read_number(f"{cpu_folder}/cache/{index}/level") == level:
            return _read_mask(f"{cpu_folder}/cache/{index}/shared_cpu_map")
    return frozenset()


def _nodes(folder: Path) -> dict[int, int]:
    return {
        cpu: int(name.removeprefix("node"))
        for name in _list_folder(folder, "node")
        for cpu in _read_mask(folder / name / "cpumap")
    }


def _slow_cpus(
    devices: Path, folders: dict[int, str], cores: dict[int, frozenset[int]]
) -> set[int]:
    """Finds the efficiency cores by the best evidence that this kernel gives."""
    if atoms := read_text(devices / "cpu_atom/cpus"):
        spans = (span.split("-") for span in atoms.split(","))
        return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
    single = [cpu for cpu in folders if len(cores[cpu]) <= 1]
    if len(single) < len(folders):
        # Beside cores with SMT, Intel's efficiency cores have one thread and share their L2.
        # A fast core whose sibling is offline has one thread too, but an L2 of its own.
        return {cpu for cpu in single if len(_cache_sharers(folders[cpu], level=2)) > 1}
    capacities = {cpu: read_number(f"{folder}/cpu_capacity") for cpu, folder in folders.items()}
    threshold = _SLOW_CAPACITY * max(filter(None, capacities.values()), default=0)
    return {cpu for cpu, capacity in capacities.items() if capacity and capacity < threshold}
