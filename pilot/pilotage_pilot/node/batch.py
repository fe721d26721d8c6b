"""Asks the batch system what it granted on this node.

Every system that left its marks in the environment is asked, because one can run inside another.
Each reader yields what the environment says before it calls a tool, so that a failing tool loses
only its own part. A value that cannot be understood sets no limit.
"""

import os
import re
import socket
from collections.abc import Iterator
from pathlib import Path

from pilotage_common.errors import InvalidError
from pilotage_common.units import DAY, HOUR, KB, MB, MINUTE, parse_size
from pilotage_pilot.node.limits import Grant, Limits
from pilotage_pilot.node.small_files import read_number, read_text, split_fields, whole_number
from pilotage_pilot.node.tools import ToolError, run_tool


def batch_grants(now: float) -> tuple[list[Grant], list[str]]:
    """Returns the grants, with lifetimes counted from the epoch time `now`, and the failures."""
    grants, failures = [], []
    for reader in (_slurm, _htcondor, _pbs, _lsf, _grid_engine, _features):
        try:
            for grant in reader(now):
                grants.append(grant)
        except ToolError as error:
            failures.append(str(error))
    return grants, failures


def _slurm(now: float) -> Iterator[Grant]:
    if not (job := os.environ.get("SLURM_JOB_ID")):
        return
    cores = _variable("SLURM_CPUS_ON_NODE")
    gpus = _variable("SLURM_GPUS_ON_NODE")
    megabytes = (
        _variable("SLURM_MEM_PER_NODE")
        or _product(_variable("SLURM_MEM_PER_CPU"), cores)
        or _product(_variable("SLURM_MEM_PER_GPU"), gpus)
    )
    if gpus is None and "CUDA_VISIBLE_DEVICES" not in os.environ:
        gpus = 0  # Slurm may leave other jobs' GPUs in sight
    left = _until(_variable("SLURM_JOB_END_TIME"), now)
    yield "Slurm", Limits(cores, _product(megabytes, MB), gpus=gpus, lifetime=left)
    if left is None:
        answer = run_tool("squeue", "-h", "-j", job, "-o", "%L")
        # The id of an array's last task is also the array's, and so lists every task.
        yield "Slurm squeue", Limits(lifetime=_least(*map(_clock, answer.split())))


def _htcondor(now: float) -> Iterator[Grant]:
    if not (machine_file := os.environ.get("_CONDOR_MACHINE_AD")):
        return
    machine, job = _class_ad(machine_file), _class_ad(os.environ.get("_CONDOR_JOB_AD", ""))
    # Unless the job asks for disk, its request and its slot are the size of the input files.
    asked = (job.get("requestdisk") or 0) > (job.get("diskusage") or 0)
    disk = _product(machine.get("disk"), KB) if asked else None
    memory = _product(machine.get("memory"), MB)
    yield (
        "HTCondor machine ad",
        Limits(machine.get("cpus") or None, memory, disk, machine.get("gpus")),
    )
    started = job.get("jobcurrentstartdate") or _written_at(machine_file) or now
    for name in ("MaxRuntime", "AllowedJobDuration", "AllowedExecuteDuration"):
        if seconds := job.get(name.lower()):
            yield f"HTCondor {name}", Limits(lifetime=_until(started + seconds, now))


def _class_ad(path: str) -> dict[str, int | None]:
    """Returns the attributes that are plain numbers, rounded down, and None for the others."""
    return {
        name: whole_number(re.sub(r"\.\d*$", "", value))
        for name, value in split_fields(read_text(path), "=").items()
    }


def _pbs(now: float) -> Iterator[Grant]:
    if not (job := os.environ.get("PBS_JOBID")):
        return
    # NCPUS covers only the first chunk, so it counts only if qstat does not list them all.
    cores = _variable("PBS_NUM_PPN") or _variable("NCPUS")
    try:
        status = split_fields(run_tool("qstat", "-f", job).replace("\n\t", ""), " = ")
    except ToolError:
        yield "PBS", Limits(cores=cores)
        raise
    chunks = _local_chunks(status.get("exec_vnode", ""))
    cores = sum(whole_number(chunk.get("ncpus")) or 0 for chunk in chunks) or cores
    hosts = whole_number(status.get("resource_list.nodect")) or 1
    memory = (
        sum(_size(chunk.get("mem")) or 0 for chunk in chunks)
        or (_size(status.get("resource_list.mem")) or 0) // hosts
        or _product(_size(status.get("resource_list.pmem")), cores)
    )
    gpus = sum(whole_number(chunk.get("ngpus")) or 0 for chunk in chunks) or None
    limit = _clock(status.get("resource_list.walltime"))
    used = _clock(status.get("resources_used.walltime")) or 0  # absent until the first poll
    yield "PBS", Limits(cores, memory, gpus=gpus, lifetime=_until(limit, used))


def _local_chunks(exec_vnode: str) -> list[dict[str, str]]:
    """Returns what "(a[0]:ncpus=2:mem=1gb)+(b:ncpus=2)" grants on the host of the job script."""
    chunks = re.findall(r"([^()+:\[]+)(?:\[[^]]*])?:([^()+]*)", exec_vnode)
    return [
        split_fields(resources.replace(":", "\n"), "=")
        for host, resources in chunks
        if host == chunks[0][0]
    ]


def _lsf(now: float) -> Iterator[Grant]:
    if not (job := os.environ.get("LSB_JOBID")):
        return
    slots = _local_slots(re.findall(r"(\S+) +(\d+)", os.environ.get("LSB_MCPU_HOSTS", "")))
    yield "LSF", Limits(cores=slots or _variable("LSB_DJOB_NUMPROC"))
    if index := _variable("LSB_JOBINDEX"):
        job += f"[{index}]"
    answer = run_tool("bjobs", "-noheader", "-o", "time_left memlimit delimiter='|'", job)
    left, _, memory = answer.partition("|")
    clock = re.match(r" *(\d+:\d+) ", f"{left} ")  # hours and minutes, then a letter
    size = re.match(r" *[\d.]+ *[KMGT]", memory)  # the unit of a bare number is a site setting
    yield (
        "LSF bjobs",
        Limits(
            memory=_size(size[0]) if size else None,
            lifetime=_clock(f"{clock[1]}:00") if clock else None,
        ),
    )


def _grid_engine(now: float) -> Iterator[Grant]:
    job, spool = os.environ.get("JOB_ID"), os.environ.get("SGE_JOB_SPOOL_DIR")
    if not (job and spool):
        return
    hosts = re.findall(r"(?m)^(\S+) +(\d+)", read_text(os.environ.get("PE_HOSTFILE", "")))
    slots = _local_slots(hosts) or _variable("NSLOTS")
    yield "Grid Engine", Limits(cores=slots)
    status = split_fields(run_tool("qstat", "-j", job), ":")
    requests = status.get("hard resource_list") or status.get("hard_resource_list", "")
    asked = split_fields(requests.replace(",", "\n"), "=")
    started = _written_at(f"{spool}/config") or now
    for name in ("h_rt", "s_rt"):
        if seconds := _clock(asked.get(name)):
            yield f"Grid Engine {name}", Limits(lifetime=_until(started + seconds, now))
    for name in ("h_rss", "h_vmem", "m_mem_free"):
        if per_slot := _size(asked.get(name)):
            # Lower-case units are powers of 1000 here.
            power = "kmgt".find(asked[name][-1]) + 1
            memory = per_slot * 1000**power // 1024**power * (slots or 1)
            yield f"Grid Engine {name}", Limits(memory=memory)


def _features(now: float) -> Iterator[Grant]:
    """Reads Machine/Job Features: folders with one value a file."""
    if folder := os.environ.get("JOBFEATURES"):
        cores, memory, disk, started, seconds, shutdown = (
            read_number(Path(folder, name)) or None
            for name in (
                "allocated_cpu",
                "max_rss_bytes",
                "scratch_limit_bytes",
                "jobstart_secs",
                "wall_limit_secs",
                "shutdowntime_job",
            )
        )
        end = _least((started or now) + seconds if seconds else None, shutdown)
        yield "$JOBFEATURES", Limits(cores, memory, disk, lifetime=_until(end, now))
    if folder := os.environ.get("MACHINEFEATURES"):
        shutdown = read_number(Path(folder, "shutdowntime"))
        yield "$MACHINEFEATURES", Limits(lifetime=_until(shutdown, now))


def _variable(name: str) -> int | None:
    """Zero is no limit, as in Slurm's --mem=0."""
    return whole_number(os.environ.get(name)) or None


def _product(first: int | None, second: int | None) -> int | None:
    return first * second if first and second else None


def _least(*values: float | None) -> float | None:
    return min((value for value in values if value is not None), default=None)


def _until(end: float | None, now: float) -> float | None:
    return max(0.0, end - now) if end else None


def _written_at(path: str) -> float | None:
    try:
        return os.stat(path).st_mtime
    except OSError:
        return None


def _size(text: str | None) -> int | None:
    try:
        return parse_size(text or "", bare_unit=1) or None
    except InvalidError:
        return None


def _clock(text: str | None) -> float | None:
    """Returns the seconds in "[[[days-]hours:]minutes:]seconds"; Torque ends days with a colon."""
    if not re.fullmatch(r"\d{1,12}([-:]\d{1,12}){0,3}", text or ""):
        return None
    parts = reversed(re.split("[-:]", text or ""))
    return sum(
        float(part) * unit for part, unit in zip(parts, (1, MINUTE, HOUR, DAY), strict=False)
    )


def _local_slots(slots_by_host: list[tuple[str, str]]) -> int | None:
    """Returns this host's slots. If it is listed by another name, it is the first."""
    names = [host.partition(".")[0] for host, _ in slots_by_host]
    here = socket.gethostname().partition(".")[0]
    if names and here not in names:
        here = names[0]
    counts = (int(count) for _, count in slots_by_host)
    return sum(count for name, count in zip(names, counts, strict=True) if name == here) or None
