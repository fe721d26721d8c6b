"""IBM Spectrum LSF 10.1."""

from pathlib import Path

import msgspec
from msgspec import Struct

from pilotage_central.factory.adapters.base import Adapter, BatchJob, BatchState, unreadable

_STATES = {
    "PEND": BatchState.QUEUED,
    "PSUSP": BatchState.HELD,
    "DONE": BatchState.ENDED,
    "EXIT": BatchState.ENDED,
}
_NO_JOBS = 255  # also its status for errors, but those print no JSON


class _Record(Struct, rename="upper"):
    jobid: str
    stat: str
    job_name: str


class _Listing(Struct, rename="upper"):
    records: list[_Record]


class LSF(Adapter):
    def submit(self, name: str, script: Path, output: Path) -> None:
        queue = self.queue
        slot = ["-n", str(queue.cores), "-W", str(queue.minutes)]
        if queue.whole_node:
            slot += ["-x", "-R", "span[hosts=1]"]
        else:
            memory = f"{queue.megabytes}MB"
            slot += ["-M", memory, "-R", f"span[hosts=1] rusage[mem={memory}]"]
        slot += ["-gpu", f"num={queue.gpus}"] if queue.gpus else []
        # By its path: `bjobs -l` shows the text of a script that came on stdin.
        self.run("bsub", *slot, *queue.options, "-J", name, "-oo", output, "-rn", script)

    def status(self) -> list[BatchJob]:
        columns = ["-o", "jobid stat job_name", "-json"]
        listing = self.run("bjobs", "-u", self.user, *columns, fine=(0, _NO_JOBS))
        try:
            records = msgspec.json.decode(listing, type=_Listing).records
        except msgspec.DecodeError:
            raise unreadable("bjobs", listing) from None
        return [
            BatchJob(job.jobid, job.job_name, _STATES.get(job.stat, BatchState.RUNNING), job.stat)
            for job in records
        ]

    def cancel(self, job: BatchJob) -> None:
        self.run("bkill", job.id)
