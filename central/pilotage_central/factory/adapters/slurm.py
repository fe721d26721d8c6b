"""Slurm."""

from pathlib import Path

from pilotage_central.factory.adapters.base import Adapter, BatchJob, BatchState, unreadable

_ENDED = {
    *("BOOT_FAIL", "CANCELLED", "COMPLETED", "DEADLINE", "FAILED", "NODE_FAIL"),
    *("OUT_OF_MEMORY", "PREEMPTED", "TIMEOUT"),
}


class Slurm(Adapter):
    def submit(self, name: str, script: Path, output: Path) -> None:
        queue = self.queue
        if queue.whole_node:
            size = ["--exclusive", "--mem=0", f"--mincpus={queue.cores}"]
        else:
            size = [f"--cpus-per-task={queue.cores}", f"--mem={queue.megabytes}M"]
        size += [f"--gres=gpu:{queue.gpus}"] if queue.gpus else []
        slot = ["--nodes=1", "--ntasks=1", f"--time={queue.minutes}", *size]
        ours = [f"--job-name={name}", f"--output={output}", "--no-requeue"]
        self.run("sbatch", *slot, *queue.options, *ours, script)

    def status(self) -> list[BatchJob]:
        everything = ["--all", "--states=all", f"--user={self.user}"]  # also in hidden partitions
        listing = self.run("squeue", "--noheader", *everything, "--format=%i|%T|%r|%j")
        return [_job(line) for line in listing.splitlines()]

    def cancel(self, job: BatchJob) -> None:
        self.run("scancel", job.id)


def _job(line: str) -> BatchJob:
    try:
        id, word, reason, name = line.split("|", 3)
    except ValueError:
        raise unreadable("squeue", line) from None
    state = BatchState.ENDED if word in _ENDED else BatchState.RUNNING
    if word == "PENDING" or word.endswith("_HOLD"):
        held = word != "PENDING" or "held" in reason.lower()
        state = BatchState.HELD if held else BatchState.QUEUED
    return BatchJob(id, name, state, word if reason == "None" else f"{word} ({reason})")
