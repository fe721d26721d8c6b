"""Removes what a job leaves, however it has set the permissions or nested its folders."""

import os
import shutil
from contextlib import suppress


def remove_tree(path: str) -> None:
    try:
        shutil.rmtree(path)
    except (OSError, RecursionError):
        script = '[ -L "$0" ] || chmod -R u+rwX -- "$0"; rm -rf -- "$0"'
        if os.path.lexists(path):
            os.spawnv(os.P_WAIT, "/bin/sh", ["sh", "-c", f"exec 2>/dev/null; {script}", path])


def remove_cgroup(path: str) -> None:
    """A group that still holds a process stays."""
    for group, _, _ in os.walk(path, topdown=False):
        with suppress(OSError):
            os.rmdir(group)
