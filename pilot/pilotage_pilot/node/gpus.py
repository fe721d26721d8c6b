"""Finds the NVIDIA GPUs that the pilot may use."""

import os
import re
import shutil

from msgspec import Struct, structs

from pilotage_common.units import GB, MB
from pilotage_pilot.node.small_files import whole_number
from pilotage_pilot.node.tools import run_tool


class Gpu(Struct, frozen=True):
    id: str  # its entry in CUDA_VISIBLE_DEVICES
    model: str
    memory: int  # bytes; 0 if the driver does not say


def installed_gpus() -> list[Gpu]:
    """Returns the devices by UUID; one that is split counts as its parts. Raises ToolError."""
    if not shutil.which("nvidia-smi"):
        return []
    query = "--query-gpu=uuid,mig.mode.current,memory.total,name"
    answer = run_tool("nvidia-smi", query, "--format=csv,noheader,nounits")
    rows = re.findall(r"(?m)^(GPU-[^,]+), ([^,]*), ([^,]*), (.*)$", answer)
    any_split = any(mig == "Enabled" for _, mig, _, _ in rows)
    listing = run_tool("nvidia-smi", "-L") if any_split else ""
    gpus = []
    for uuid, mig, megabytes, model in rows:
        gpu = Gpu(uuid, model, (whole_number(megabytes) or 0) * MB)
        gpus += _mig_instances(gpu, listing) if mig == "Enabled" else [gpu]
    return gpus


def _mig_instances(gpu: Gpu, listing: str) -> list[Gpu]:
    """Their memory is the profile's nominal size, since the query has no row for them."""
    section = listing.partition(gpu.id)[2].partition("\nGPU ")[0]
    return [
        Gpu(uuid, f"{gpu.model} MIG {profile}", int(gigabytes) * GB)
        for profile, gigabytes, uuid in re.findall(
            r"MIG (\S*\.(\d+)gb\S*) .*UUID: (\S+)\)", section
        )
    ]


def visible_gpus(installed: list[Gpu]) -> list[Gpu] | None:
    """Applies an inherited CUDA_VISIBLE_DEVICES, or returns None if there is none.

    As in CUDA, the first entry that names no single device ends the list. Entries are handed on
    as they came, because CUDA may number the devices in another order than nvidia-smi.
    """
    if (inherited := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    visible: dict[str, Gpu] = {}
    for entry in map(str.strip, inherited.split(",")):
        index = whole_number(entry)
        named = [
            gpu
            for position, gpu in enumerate(installed)
            if position == index or (entry and gpu.id.startswith(entry))
        ]
        if len(named) != 1:
            break
        visible.setdefault(named[0].id, structs.replace(named[0], id=entry))
    return list(visible.values())
