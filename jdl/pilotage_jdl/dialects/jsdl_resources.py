"""JSDL's resources. Sizes are bytes and times are seconds, each given as a range."""

import math
import re
from collections.abc import Callable
from typing import TypeVar

from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_jdl import values
from pilotage_jdl.classad.printing import quoted
from pilotage_jdl.xml_attributes import TEXT, XmlAttributes

_T = TypeVar("_T", int, float)
_ARCHITECTURES = {"x86": "x86_64", "x86_32": "x86_64", "arm": "aarch64", "powerpc": "ppc64le"}


def read_needs(job: XmlAttributes, application: XmlAttributes, program: XmlAttributes) -> Needs:
    resources = job.child("Resources")
    holders = (resources, application)  # some servers write resources inside Application

    def bounds(parse: Callable[[str], _T], *names: str) -> list[_T]:
        """Returns the least and the most, or the one that is given, or nothing."""
        found = [_bounds(each.child(name), parse) for name in names for each in holders]
        return next(filter(None, found), [])

    _refuse_many_nodes(resources, program, bounds(values.cores, "TotalResourceCount"))
    ranks = program.parsed(_cores_or_nil, "NumberOfProcesses") or 0
    threads = program.parsed(_cores_or_nil, "ThreadsPerProcess") or 1
    asked = bounds(values.cores, "TotalCPUCount", "IndividualCPUCount") or [1]
    least, most = (max(each, ranks * threads) for each in (asked[0], asked[-1]))
    memory = bounds(_bytes, "TotalPhysicalMemory", "IndividualPhysicalMemory")
    disk = bounds(_bytes, "TotalDiskSpace", "IndividualDiskSpace")
    cpu_time = bounds(_seconds, "TotalCPUTime", "IndividualCPUTime")
    wall_time = bounds(_seconds, "WallclockTime", "WallTime")
    return Needs(
        cores=least,
        max_cores=most if most > least else None,
        whole_node=bool(resources.flag("ExclusiveExecution")),
        memory=memory[0] if memory else None,
        memory_limit=program.parsed(_bytes, "MemoryLimit"),
        disk=disk[0] if disk else DEFAULT_DISK,
        ttl=program.parsed(_seconds, "WallTimeLimit") or (wall_time[-1] if wall_time else None),
        min_time=cpu_time[0] / least if cpu_time else 0,
        requirements=" && ".join(filter(None, [_hosts(resources), *_machine(resources)])),
    )


def _cores_or_nil(text: str) -> int:
    return values.cores(text) if text else 0


def _bytes(text: str) -> int:
    return values.size(str(math.ceil(values.real(text))), bare_unit=1)


def _seconds(text: str) -> float:
    return values.seconds(values.real(text))


def _bounds(element: XmlAttributes, parse: Callable[[str], _T]) -> list[_T]:
    ends = [element]
    for name in ("Exact", "LowerBoundedRange", "UpperBoundedRange"):
        ends += element.children(name)
    for span in element.children("Range"):
        ends += [span.child("LowerBound"), span.child("UpperBound")]
    for end in ends:
        if end.flag("exclusiveBound"):
            end.no_effect("bounds are inclusive", "exclusiveBound")
    numbers = [end.parsed(parse, TEXT) for end in ends]
    return sorted(number for number in numbers if number is not None)


def _refuse_many_nodes(resources: XmlAttributes, program: XmlAttributes, nodes: list[int]) -> None:
    hint = "MPI across nodes is not supported, so ask for the cores of one node"
    if nodes and nodes[0] > 1:
        raise resources.source.error(resources.at, f"TotalResourceCount is {nodes[0]}", hint)
    per_host = program.parsed(_cores_or_nil, "ProcessesPerHost")
    if per_host and per_host < (program.parsed(_cores_or_nil, "NumberOfProcesses") or 0):
        raise program.error("ProcessesPerHost", "is below NumberOfProcesses", hint)


def _hosts(resources: XmlAttributes) -> str:
    names = resources.child("CandidateHosts", "CandidateHost").each(str, "HostName")
    if not names:
        return ""
    pattern = quoted("^(" + "|".join(re.escape(n).replace(r"\*", ".*") for n in names) + ")$")
    return f'(regexp({pattern}, other.host, "i") || regexp({pattern}, other.site, "i"))'


def _machine(resources: XmlAttributes) -> list[str]:
    clauses = []
    if name := resources.child("CPUArchitecture").text("CPUArchitectureName").lower():
        clauses.append(f"other.architecture == {quoted(_ARCHITECTURES.get(name, name))}")
    system = resources.child("OperatingSystem").child("OperatingSystemType")
    if system.text("OperatingSystemName").lower() not in ("", "linux", "unknown", "other"):
        raise system.error("OperatingSystemName", "is not LINUX", "pilots run nothing else")
    return clauses
