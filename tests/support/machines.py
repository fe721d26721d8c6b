"""Machines for tests: the real ones of the corpus, and made-up ones."""

import functools
import tarfile
import tempfile
from pathlib import Path

from pilotage_pilot.node.topology import read_topology
from pilotage_pilot.planner.topology import Cpu
from support.needs import corpus

ONLINE_CPUS = {
    "arm-server-2s-128c": range(128),
    "core-i7-1370p-hybrid": range(20),
    "epyc-7451-2s-16l3": range(96),
    "power9-cpuless-numa": [*range(16), *range(88, 104)],
    "xeon-e5-2680v3-offline-cpu0": range(4, 21),
    "xeon-gold-6230-2s-smt-4numa": range(80),
    "xeon-silver-4108-2s-smt": range(32),
    "xeon-x7550-4s-sparse-numa": range(64),
}


def write_files(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else f"{content}\n".encode())


@functools.cache
def corpus_machine(name):
    with (
        tarfile.open(corpus(f"topology/{name}.tar.gz")) as archive,
        tempfile.TemporaryDirectory() as root,
    ):
        files = {file.name: archive.extractfile(file).read() for file in archive if file.isfile()}
        write_files(Path(root), files)
        return read_topology(ONLINE_CPUS[name], Path(root))


def regular_machine(sockets=1, nodes=1, l3s=1, cores=4, threads=2):
    """Each count is per enclosing part, and siblings have adjacent numbers."""
    per_l3 = cores * threads
    per_node = l3s * per_l3
    return [
        Cpu(n, n // threads, n // per_l3, n // per_node, n // (nodes * per_node))
        for n in range(sockets * nodes * per_node)
    ]
