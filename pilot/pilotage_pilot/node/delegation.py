"""Finds the cgroup v2 that was handed to the pilot. It writes nothing."""

import os
from pathlib import Path

from pilotage_common.errors import InvalidError
from pilotage_pilot.node.cgroup_limits import unified_groups
from pilotage_pilot.node.small_files import read_text

CONTROLLERS = frozenset({"cpu", "cpuset", "memory", "pids", "io"})


def find_delegated(named: Path | None) -> Path | None:
    if named:
        if not _is_writable(named):
            raise InvalidError(f"--cgroup {named} is not a cgroup v2 that this user may change")
        return named.resolve()
    # Since 24.8 HTCondor starts a job in a scope, and hands over the slice around it.
    return next((group for group in unified_groups()[:2] if _is_delegated(group)), None)


def controllers(group: Path) -> frozenset[str]:
    return CONTROLLERS.intersection(read_text(group / "cgroup.controllers").split())


def _is_writable(group: Path) -> bool:
    files = (group, group / "cgroup.procs", group / "cgroup.subtree_control")
    return all(os.access(file, os.W_OK) for file in files)


def _is_delegated(group: Path) -> bool:
    """Being able to write is not enough: root always is, and so is a user in a desktop session.

    A delegated group is ours while its own limits are not, or systemd has marked it.
    """
    try:
        me = os.geteuid()
        handed_over = group.stat().st_uid == me != (group / "cgroup.freeze").stat().st_uid
        return _is_writable(group) and (handed_over or os.getxattr(group, "user.delegate") == b"1")
    except OSError:
        return False
