"""What the benchmarks share: a grid of ours, a HyperQueue beside it, and honest timing."""

import json
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psutil

from pilotage import Command, JobSpec, Needs, Part
from support.grid import Grid
from support.pilots import start_pilot

HERE = Path(__file__).parent
LAB = HERE.resolve().parent / "lab"


@contextmanager
def pilotage(*flags, **settings):
    """Central and one unprivileged pilot, with default settings unless others are given."""
    with Grid() as grid:
        grid.pilot = start_pilot(grid, *flags, **settings)
        yield grid


def submit(grid, count, command, profile=False, **needs):
    spec = JobSpec(Command(command[0], tuple(command[1:])), needs=Needs(**needs), profile=profile)
    return grid.client.submit_jobs([Part(spec, count)]).id


def time_ours(grid, count, command, **needs):
    began = time.perf_counter()
    status = grid.client.wait(submit(grid, count, command, **needs))
    seconds = time.perf_counter() - began
    assert status.succeeded, status
    return seconds


@contextmanager
def peer(name):
    """Installs and starts one with its script in lab/, which needs root. Yields its folder."""
    script = LAB / f"{name}.sh"
    subprocess.run([script, "install"], check=True, capture_output=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([script, "start", folder], check=True, stdout=subprocess.DEVNULL)
        try:
            yield folder
        finally:
            subprocess.run([script, "stop", folder], check=True)


@contextmanager
def hyperqueue():
    """Yields a function like `time_ours`."""
    with peer("hyperqueue") as folder:

        def time_theirs(count, command, keep_output=False):
            script = '. "$0/env"; cd "$0"; exec $PEER_RUN "$HQ_PYTHON" "$@"'
            work = json.dumps([count, command, keep_output])
            words = ["sh", "-c", script, folder, HERE.resolve() / "hyperqueue_client.py", work]
            return float(subprocess.run(words, check=True, stdout=subprocess.PIPE).stdout)

        yield time_theirs


def medians(rounds, *contenders):
    """Runs the contenders in turn, so that a noisy minute hits them all."""
    before = psutil.cpu_times()
    figures = [[contender() for contender in contenders] for _ in range(rounds)]
    spent = [now - then for now, then in zip(psutil.cpu_times(), before, strict=True)]
    steal = spent[before._fields.index("steal")] / sum(spent)
    runs = " | ".join(" ".join(f"{x:.4g}" for x in each) for each in zip(*figures, strict=True))
    print(f"  runs: {runs}; steal {steal:.1%}", flush=True)
    return [statistics.median(each) for each in zip(*figures, strict=True)]
