"""Splitting many files, and the memory that moving a large one takes.

data.py splitting
data.py submitting
data.py transfers [central|folder|webdav|s3|xrootd] [GIGABYTES]
"""

import os
import sys
import tempfile
import threading
import time
from collections import Counter
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from pilotage_common.catalogue import Entry, Replica
from pilotage_common.credentials import Kind
from pilotage_common.data import CatalogueFile
from pilotage_common.units import GB, MB
from pilotage_jdl.reading import read_job_text
from support import storage
from support.grid import PILOTAGE, Grid, environment

SPLIT = """Executable = "/bin/true"; Split = "se"; SplitMaxInputFileNumber = 20;
InputDataCollection = {"LF:/data"}; OutputDir = "out/#alien_counter#"; Output = {"a.root"};"""
ROLES = ("staging.mover", "runner.template", "central", "pilot", "data")


class Files:
    """A catalogue in memory, with each file on two of five storage elements."""

    def __init__(self, count):
        self.files = [
            CatalogueFile(f"lfn:/data/{n // 100}/{n}.root", GB, (f"se{n % 3}", f"se{3 + n % 2}"))
            for n in range(count)
        ]

    def lookup(self, addresses):
        return {}

    def search(self, query):
        return self.files


def splitting():
    for count in (100_000, 1_000_000):
        catalogue, began = Files(count), time.perf_counter()
        jobs = read_job_text(SPLIT, "split.jdl", catalogue=catalogue).count
        print(f"{count:,} files into {jobs:,} jobs: {time.perf_counter() - began:.2f} s")


def submitting(count=100_000):
    """The whole of `submit`, with the files in a real central's catalogue."""
    with Grid() as grid:
        replicas = (Replica("file:///nowhere"),)
        names = (each.address for each in Files(count).files)
        began = time.perf_counter()
        grid.client.data.register(Entry(name, GB, "adler32:00000001", replicas) for name in names)
        print(f"registering {count:,} files: {time.perf_counter() - began:.2f} s")
        began = time.perf_counter()
        jobs = grid.client.submit_text(SPLIT).count
        print(f"submitting them as {jobs:,} jobs: {time.perf_counter() - began:.2f} s")


@contextmanager
def peaks():
    """Yields the largest resident size of each kind of process, as the kernel has marked it."""
    found, done = Counter(), threading.Event()

    def watch():
        while not done.wait(0.05):
            for process in psutil.Process().children(recursive=True):
                with suppress(psutil.Error, OSError, IndexError):
                    words = process.cmdline()
                    named = [r for r in ROLES if r in words or any(f".{r} " in w for w in words)]
                    with open(f"/proc/{process.pid}/status") as status:
                        mark = int(status.read().split("VmHWM:")[1].split()[0]) * 1024
                    found[named[0]] = max(found[named[0]], mark)

    (watcher := threading.Thread(target=watch)).start()
    try:
        yield found
    finally:
        done.set()
        watcher.join()


def round_trip(grid, size, element):
    """Puts a file, has a job fetch it, change it and store it, and gets that back."""
    file, name = grid.folder / "large", f"{size}/in"
    with file.open("wb") as sparse:
        sparse.truncate(size)
    attributes = f"""Disk = "12 GB"; DataInputs = "lfn:{name}";
        DataOutputs = [Files = "in"; To = "lfn:{size}/out"; Storage = "{element}"];"""

    def command(*words):
        variables = environment(PILOTAGE_PROFILE=grid.admin)
        assert psutil.Popen([*PILOTAGE, "data", *words], env=variables, stdout=2).wait() == 0

    with peaks() as found:
        command("put", file, name, f"--storage={element}")
        assert grid.client.wait(grid.submit("echo >> in", attributes)).succeeded
        command("get", f"{size}/out", file)
    stored = grid.client.data.stat(f"{size}/out")
    assert (file.stat().st_size, stored.replicas[0].element) == (size + 1, element)
    return found


def transfers(kind="central", gigabytes="5"):
    with ExitStack() as stack:
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        shared.chmod(0o1777)
        authority = storage.Authority(shared / "authority")
        os.environ.update({name: str(value) for name, value in authority.variables.items()})
        url = "" if kind == "central" else f"file://{shared}"
        if kind == "webdav":
            url = stack.enter_context(storage.WebDav(shared / kind, authority)).url
        elif kind in ("s3", "xrootd"):
            url = stack.enter_context(getattr(storage, kind)(shared / kind, authority))
        grid = stack.enter_context(Grid(storage=[{"name": kind, "url": url}]))
        grid.start_pilot()
        grid.client.credentials.put(Kind.PROXY, authority.proxy())
        grid.client.credentials.put(Kind.SECRET, storage.S3_SECRET)
        small, large = (round_trip(grid, size, kind) for size in (MB, int(gigabytes) * GB))
    for role, peak in large.items():
        print(f"{kind}: {role} {small[role] // MB} MB with 1 MB, {peak // MB} with {gigabytes} GB")


if __name__ == "__main__":
    {each.__name__: each for each in (splitting, submitting, transfers)}[sys.argv[1]](*sys.argv[2:])
