"""Real batch systems on loopback, from the scripts in lab/, and the real pilot bundle."""

import json
import os
import shlex
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support import needs
from support.grid import PILOTAGE

_PREFIX = Path(os.environ.get("PEERS_PREFIX") or Path(tempfile.gettempdir(), "peers"))
# Lets the batch systems' account run this checkout's Python, even from root's home.
_MAY_READ = ["setpriv", "--inh-caps=+dac_read_search", "--ambient-caps=+dac_read_search"]


class BatchSystem:
    """`variables` and the prefix `through` make a command its user's."""

    def __init__(self, env_file):
        shown = subprocess.check_output(["sh", "-c", '. "$0"; env -0', env_file], text=True)
        found = dict(entry.split("=", 1) for entry in shown.split("\0")[:-1])
        self.variables = {name: found[name] for name in found if found[name] != os.getenv(name)}
        self.as_user = shlex.split(found["PEER_RUN"])
        self.through = [*_MAY_READ, *self.as_user[1:]] if os.geteuid() == 0 else self.as_user

    def run(self, *command, **options):
        environment = os.environ | self.variables
        done = subprocess.run(
            [*self.as_user, *map(str, command)],
            env=environment,
            cwd="/",
            capture_output=True,
            text=True,
            **options,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout


@contextmanager
def started(name):
    script, folder = needs.CHECKOUT / f"lab/{name}.sh", Path(tempfile.mkdtemp(prefix=f"{name}-"))
    folder.chmod(0o755)  # munged insists
    try:
        start = [script, "start", folder]
        env_file = subprocess.check_output(start, env=os.environ | {"PEER_CORES": "2"}, text=True)
        yield BatchSystem(env_file.strip())
    finally:
        subprocess.run([script, "stop", folder], check=True)
        shutil.rmtree(folder)


def need_unpacked(name):
    if not (_PREFIX / name / ".complete").exists():
        pytest.skip(f"needs `lab/{name}.sh install`")


@pytest.fixture(scope="session")
def slurm():
    if not Path("/usr/sbin/slurmctld").exists():
        pytest.skip("needs `lab/slurm.sh install`")
    with started("slurm") as system:
        yield system


@pytest.fixture(scope="session")
def htcondor():
    need_unpacked("htcondor")
    with started("htcondor") as system:
        yield system


@pytest.fixture(scope="session")
def bundle(tmp_path_factory):
    """Its path, and what `pilotage bundle` said of it. The first build needs the network."""
    path = tmp_path_factory.mktemp("bundle") / "pilot.tar.gz"
    return path, json.loads(
        subprocess.check_output([*PILOTAGE, "bundle", "--output", path, "--json"])
    )
