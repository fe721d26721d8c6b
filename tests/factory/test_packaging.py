"""The factory's files in packaging/."""

import os
import subprocess

import pytest

from pilotage_central.factory.adapters import open_adapter
from pilotage_central.factory.config import read_config
from pilotage_common.toml_files import convert_settings
from pilotage_pilot.options import SiteSettings
from support import needs

PACKAGING = needs.CHECKOUT / "packaging"
TASK = "/system.slice/slurmstepd.scope/job_7/step_batch/user/task_0"
HANDED_OVER = {"cgroup.procs", "cgroup.subtree_control", "cgroup.threads"}


def test_the_example_settings_are_valid(tmp_path):
    queues = read_config(PACKAGING / "factory.toml").queues.values()
    assert [type(open_adapter(q, tmp_path, "")).__name__ for q in queues] == ["Slurm", "HTCondor"]
    assert [convert_settings(q.pilot, SiteSettings, "").tags for q in queues] == [(), ("cvmfs",)]


@pytest.mark.parametrize(
    ("group", "allowed"),
    [(TASK, True), (f"{TASK}/pilot", False), ("/user.slice/user-1000.slice", False), ("/", False)],
)
def test_the_hook_hands_over_only_a_tasks_group_and_none_of_its_limits(tmp_path, group, allowed):
    """On a copy of the hook whose two paths lead to ordinary files."""
    if os.geteuid():
        pytest.skip("needs root")
    (folder := tmp_path / f"tree{group}").mkdir(parents=True)
    for name in (*HANDED_OVER, "cgroup.freeze", "memory.max"):
        (folder / name).touch()
    (tmp_path / "own").write_text(f"0::{group}\n")
    hook = (PACKAGING / "cgroups/pilotage-delegate").read_text()
    hook = hook.replace("/proc/self/cgroup", "own").replace("/sys/fs/cgroup", "tree")
    assert "/sys" not in hook
    done = subprocess.run(["/bin/sh", "-c", hook], cwd=tmp_path, env={"SUDO_UID": "1000"})
    changed = {path.name for path in tmp_path.rglob("*") if path.stat().st_uid == 1000}
    assert (done.returncode, changed) == ((0, {"task_0", *HANDED_OVER}) if allowed else (1, set()))
