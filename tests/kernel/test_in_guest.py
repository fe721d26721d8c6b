"""Runs `guest_cgroups.py` on a real cgroup v2 kernel, as an unprivileged user."""

import os
import subprocess
import sys

import pytest

from support.needs import CHECKOUT, program


@pytest.mark.kernel
@pytest.mark.timeout(900)
def test_on_a_kernel_with_a_delegated_cgroup():
    program("apt-get")  # the kernel comes from Debian's package
    program({"x86_64": "qemu-system-x86_64"}.get(os.uname().machine, "qemu-system-aarch64"))
    machine = ["--topology", "2x2x2", "--slot-memory", "1G", "--timeout", "850"]
    tests = ["-q", "-p", "no:cacheprovider", "--timeout=400", "tests/kernel/guest_cgroups.py"]
    words = ["lab/cgroup-vm", *machine, "--", sys.executable, "-m", "pytest", *tests]
    done = subprocess.run(words, cwd=CHECKOUT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout
