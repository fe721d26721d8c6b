from pilotage_pilot.node.cgroup_limits import cgroup_grants
from pilotage_pilot.node.limits import Limits
from support.machines import write_files

UNLIMITED = 9223372036854771712


def grants(root, groups, mounts, files):
    write_files(root, {"proc/self/cgroup": groups, "proc/self/mountinfo": mounts, **files})
    return dict(cgroup_grants(root))


def test_v2_ancestors_count_and_siblings_do_not(tmp_path):
    files = {
        "c g/job/step:1/memory.max": "max",
        "c g/job/step:1/cpu.max": "max 100000",
        "c g/job/memory.max": 2000,
        "c g/job/memory.high": 1000,
        "c g/job/cpu.max": "250000 100000",
        "c g/other/memory.max": 5,
        "c g/cpu.max": "50000 100000",
    }
    mount = r"3 2 0:9 / /c\040g rw shared:4 - cgroup2 cgroup2 rw,nsdelegate"
    assert grants(tmp_path, "0::/job/step:1", mount, files) == {
        "/c g/job/memory.max": Limits(memory=2000),
        "/c g/job/memory.high": Limits(memory=1000),
        "/c g/job/cpu.max": Limits(cores=2),
        "/c g/cpu.max": Limits(cores=1),
    }


def test_v1_in_a_container_that_hides_the_ancestors(tmp_path):
    mounts = (
        "3 2 0:8 / /cpuset rw - cgroup cgroup rw,cpuset\n"
        "4 2 0:9 /box /cpu rw - cgroup cgroup rw,cpu,cpuacct\n"
        "5 2 0:10 /box /memory rw - cgroup cgroup rw,memory"
    )
    files = {
        "cpu/job/cpu.cfs_quota_us": -1,
        "cpu/job/cpu.cfs_period_us": 100000,
        "cpu/cpu.cfs_quota_us": 400000,
        "cpu/cpu.cfs_period_us": 100000,
        "memory/job/memory.limit_in_bytes": 8192,
        "memory/memory.limit_in_bytes": UNLIMITED,
        "memory/memory.stat": "cache 0\nhierarchical_memory_limit 4096",
    }
    groups = "3:cpuset:/\n2:cpu,cpuacct:/box/job\n1:memory:/box/job\n0::/"
    assert grants(tmp_path, groups, mounts, files) == {
        "/cpu/cpu.cfs_quota_us": Limits(cores=4),
        "/memory/job/memory.limit_in_bytes": Limits(memory=8192),
        "/memory/memory.stat": Limits(memory=4096),
    }


def test_a_group_outside_the_mount_says_nothing(tmp_path):
    mount = "3 2 0:9 / /cg rw - cgroup2 cgroup2 rw"
    assert grants(tmp_path, "0::/../elsewhere", mount, {"cg/memory.max": 5}) == {}


def test_no_procfs(tmp_path):
    assert list(cgroup_grants(tmp_path)) == []
