"""Grid Engine."""

from pathlib import Path
from xml.etree import ElementTree

from msgspec import Struct

from pilotage_central.factory.adapters.base import Adapter, BatchJob, BatchState, unreadable


class _Settings(Struct, forbid_unknown_fields=True):
    """Each site has its own names for these."""

    parallel_environment: str = "smp"
    memory_resource: str = "h_rss"  # counted for each slot
    exclusive_resource: str = "exclusive"
    gpu_resource: str = "gpu"


class GridEngine(Adapter):
    Settings = _Settings
    settings: _Settings

    def submit(self, name: str, script: Path, output: Path) -> None:
        queue, names = self.queue, self.settings
        limits = [f"h_rt={int(queue.lifetime)}"]
        limits.append(f"{names.memory_resource}={-(-queue.megabytes // queue.cores)}M")
        limits += [f"{names.exclusive_resource}=true"] if queue.whole_node else []
        limits += [f"{names.gpu_resource}={queue.gpus}"] if queue.gpus else []
        slot = ["-l", ",".join(limits)]
        if queue.cores > 1 or queue.whole_node:  # "8-" is as many as there are, and at least 8
            slot += ["-pe", names.parallel_environment, f"{queue.cores}{'-' * queue.whole_node}"]
        ours = ["-N", name, "-o", str(output), "-j", "y", "-r", "n", "-S", "/bin/sh", "-cwd"]
        self.run("qsub", "-C", "", *slot, *queue.options, *ours, script)

    def status(self) -> list[BatchJob]:
        listing = self.run("qstat", "-xml", "-u", self.user)
        try:
            root = ElementTree.fromstring(listing)
        except ElementTree.ParseError:
            raise unreadable("qstat", listing) from None
        if root.tag != "job_info":
            raise unreadable("qstat", listing)
        return [
            BatchJob(
                job.findtext("JB_job_number", ""), job.findtext("JB_name", ""), _state(code), code
            )
            for job in root.iter("job_list")
            for code in [job.findtext("state", "")]
        ]

    def cancel(self, job: BatchJob) -> None:
        self.run("qdel", job.id)


def _state(code: str) -> BatchState:
    if "w" not in code:
        return BatchState.RUNNING
    return BatchState.HELD if {"E", "h"} & set(code) else BatchState.QUEUED
