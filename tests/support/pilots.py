"""Pilots with site settings, and without root."""

import os
import subprocess
from contextlib import contextmanager
from pathlib import Path

import msgspec

from support.grid import PILOTAGE

# In a user namespace, root keeps access to its own files, such as Python, but has no capability.
WITHOUT_ROOT = ["unshare", "--map-user=1000", "--map-group=1000"] if os.geteuid() == 0 else []


@contextmanager
def launched_through(prefix):
    PILOTAGE[:0] = prefix
    try:
        yield
    finally:
        del PILOTAGE[: len(prefix)]


def start_pilot(grid, *flags, through=WITHOUT_ROOT, env=None, **settings):
    config = grid.folder / f"site-{os.urandom(4).hex()}.toml"
    config.write_bytes(msgspec.toml.encode(settings))
    with launched_through(through):
        return grid.start_pilot("--config", config, *flags, **(env or {}))


def has_user_namespaces():
    probe = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "true"]
    return subprocess.run([*WITHOUT_ROOT, *probe], capture_output=True).returncode == 0


def processes_with(marker):
    """Returns the pids of the live processes that have `marker` in their command line."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            if marker.encode() in path.read_bytes():
                found.append(int(path.parent.name))
        except OSError:
            continue
    return found
