"""What the pilot advertises about its node, for jobs to match against."""

import os
import platform
from contextlib import suppress
from itertools import takewhile
from pathlib import Path

from pilotage_common.messages import Attribute
from pilotage_common.units import MB
from pilotage_pilot.node.cvmfs import working_repositories
from pilotage_pilot.node.slot import Slot
from pilotage_pilot.node.small_files import read_number, split_fields

_ENTERPRISE_LINUX = {"almalinux", "centos", "ol", "rhel", "rocky", "scientific"}


def node_attributes(slot: Slot, root: Path = Path("/")) -> dict[str, Attribute]:
    """Blocks for at most about `tools.TIME_LIMIT` if a CVMFS mount hangs."""
    system = os.uname()
    cpu = _first_cpu(root)
    distribution, version = _distribution()
    has_siblings = len({cpu.core for cpu in slot.cpus}) < len(slot.cpus)
    return {
        "host": system.nodename,
        "architecture": system.machine,
        "os": f"{distribution} {version}".strip(),
        "platforms": _platforms(distribution, version, system.machine),
        "cpumodel": _cpu_model(cpu),
        "cpufeatures": tuple(sorted((cpu.get("flags") or cpu.get("features", "")).split())),
        "smt": has_siblings or read_number(root / "sys/devices/system/cpu/smt/active") == 1,
        "gpumodel": slot.gpu_model,
        "gpumemory": slot.gpu_memory // MB,
        "cvmfs": working_repositories(root),
    }


def _first_cpu(root: Path) -> dict[str, str]:
    """Stops at the first entry: the whole file is slow to make on a large machine."""
    with suppress(OSError), open(root / "proc/cpuinfo", errors="replace") as file:
        return split_fields("".join(takewhile(str.strip, file)), ":")
    return {}


def _cpu_model(cpu: dict[str, str]) -> str:
    if "cpu part" in cpu:  # Arm gives numbers, and at most a generic name
        return f"implementer {cpu.get('cpu implementer', 'unknown')} part {cpu['cpu part']}"
    return " ".join((cpu.get("model name") or cpu.get("cpu", "").partition(",")[0]).split())


def _distribution() -> tuple[str, str]:
    try:
        release = platform.freedesktop_os_release()
    except OSError:
        return "linux", ""
    return release["ID"], release.get("VERSION_ID", "")


def _platforms(distribution: str, version: str, architecture: str) -> tuple[str, ...]:
    major = version.partition(".")[0]
    systems = [f"EL{major}"] if distribution in _ENTERPRISE_LINUX else []
    systems.append(f"{distribution}{major}")
    names = [*systems, *(f"{architecture}-{system.lower()}" for system in systems)]
    names += [architecture, f"Linux_{architecture}"]
    library, library_version = platform.libc_ver()
    if library:
        names.append(f"Linux_{architecture}_{library}-{library_version}")
    return tuple(names)
