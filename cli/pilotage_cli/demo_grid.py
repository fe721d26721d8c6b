"""A small grid on this machine, and a mixed workload that keeps it interesting."""

import json
import os
import sys
from contextlib import ExitStack
from itertools import cycle, islice
from subprocess import DEVNULL
from typing import NamedTuple

from pilotage import Client
from pilotage_cli.private_grid import PrivateGrid
from pilotage_common.units import MB

_SITES = ("Geneva", "Geneva", "Bologna")  # of the pilots
_MEMORY_PER_CORE = 400 * MB
_USERS = {"alice": "analysis", "bob": "production", "carol": "analysis"}

# Works for a part of every tenth of a second, while its memory grows by some MB a second.
_PAYLOAD = """
import random, sys, time
seconds, busy, growth, most, failing = map(float, sys.argv[1:6])
held, steps = [], int(10 * seconds * random.uniform(0.7, 1.3))
for step in range(steps):
    until = time.process_time() + busy / 10
    while time.process_time() < until: pass
    time.sleep((1 - busy) / 10)
    if step * growth / 10 < most: held.append(b"x" * int(growth * 2**20 / 10))
    if step % 10 == 0: print(f"event {step * 100:6d} of {steps * 100}", flush=True)
if failing and int(sys.argv[6]) % failing == 2:
    sys.exit(f"calibration: no constants for run {283100 + int(sys.argv[6])}")
open("result.txt", "w").write(f"{steps * 100} events\\n")
"""


class Workload(NamedTuple):
    user: str
    name: str
    jobs: int
    seconds: float
    busy: float  # the part of its core that it uses
    growth: float = 2  # MB a second,
    most: float = 20  # up to this
    failing: int = 0  # one job in so many
    attributes: str = ""

    def job_file(self) -> str:
        figures = (self.seconds, self.busy, self.growth, self.most, self.failing, "_INDEX_")
        arguments = ", ".join(map(json.dumps, ["-c", _PAYLOAD, *map(str, figures)]))
        return (
            f'JobName = "{self.name}"; Count = {self.jobs}; Memory = "100 MB"; Disk = "10 MB";\n'
            f"Executable = {json.dumps(sys.executable, ensure_ascii=False)};\n"
            f'Arguments = {{{arguments}}}; OutputSandbox = {{"result.txt"}};\n'
            f'Workload = "{self.name}"; {self.attributes}'
        )


def workloads(cores: int) -> list[Workload]:
    """`cores` is what one pilot has."""
    most = 1.5 * cores * _MEMORY_PER_CORE / MB
    return [
        Workload("bob", "detector-simulation", 40 * cores, 3, 0.5),
        Workload("alice", "skim-remote-data", 30 * cores, 8, 0.05, attributes='Site = "Geneva";'),
        Workload("carol", "calibration", 30, 1, 0.3, failing=10, attributes="Profile = true;"),
        Workload(
            "admin", "memory-hog", 1, 30, 0.1, most / 20, most, attributes='Site = "Bologna";'
        ),
    ]


class DemoGrid(PrivateGrid):
    """Each pilot gets two to four CPUs. On a small machine they get the same ones."""

    def __init__(self) -> None:
        cpus = sorted(os.sched_getaffinity(0))
        cores = min(len(cpus), 4 if len(cpus) >= 24 else 2)
        turns = cycle(cpus)
        self._cpus = [set(islice(turns, cores)) for _ in _SITES]
        os.sched_setaffinity(0, self._cpus[0])  # a child inherits it
        self._flags = [f"--memory={cores * _MEMORY_PER_CORE}B", "--disk=2GB"]
        self._work = dict.fromkeys(workloads(cores), "")  # with its latest submission
        self._users: dict[str, Client] = {}
        super().__init__([*self._flags, f"--site={_SITES[0]}"])

    @property
    def profile(self) -> str:
        return str(self._folder / "central" / "admin.toml")

    def populate(self, stack: ExitStack) -> Client:
        """Adds pilots and users. Returns the admin's client."""
        admin = self._users["admin"] = self.connect()
        for number, site in enumerate(_SITES[1:], 1):
            os.sched_setaffinity(0, self._cpus[number])
            flags = [f"--profile={self._folder / 'central' / 'pilot.toml'}", f"--site={site}"]
            flags += [f"--workdir={self._folder}/work-{number}", "--idle-timeout=3650d"]
            arguments = ["pilot", *flags, *self._flags, "--own-jobs"]
            self._start(f"pilot-{number}", "pilotage_cli", arguments, stdout=DEVNULL)
        for name, group in _USERS.items():
            path = self._folder / "central" / f"{name}.toml"
            path.write_text(admin.admin.add_user(name, groups=[group]).profile)
            self._users[name] = stack.enter_context(Client(path))
        return admin

    def top_up(self) -> None:
        """Submits each workload again once it has ended."""
        self.check()
        for workload, id in self._work.items():
            client = self._users[workload.user]
            if not id or client.status(id).finished:
                text = workload.job_file()
                self._work[workload] = client.submit_text(text, folder=self._folder).id or ""
