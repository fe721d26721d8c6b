"""OpenPBS and PBS Professional."""

import re
from pathlib import Path

from pilotage_central.factory.adapters.base import Adapter, BatchJob, BatchState, unreadable

_STATES = {
    **dict.fromkeys("QWT", BatchState.QUEUED),
    "H": BatchState.HELD,
    **dict.fromkeys("FC", BatchState.ENDED),
}
_FINISHED, _UNKNOWN_JOB = 35, 153  # qstat's status when a job has ended since qselect saw it
_AT_ONCE = 500


class PBS(Adapter):
    def submit(self, name: str, script: Path, output: Path) -> None:
        queue = self.queue
        chunk = f"select=1:ncpus={queue.cores}:mem={queue.megabytes}mb"
        chunk += f":ngpus={queue.gpus}" if queue.gpus else ""
        slot = ["-l", chunk, "-l", "walltime={:02}:{:02}:00".format(*divmod(queue.minutes, 60))]
        slot += ["-l", "place=excl"] if queue.whole_node else []
        ours = ["-N", name, "-o", str(output), "-j", "oe", "-r", "n", "-S", "/bin/sh"]
        self.run("qsub", *slot, *queue.options, *ours, script)

    def status(self) -> list[BatchJob]:
        ids, jobs = self.run("qselect", "-u", self.user).split(), list[BatchJob]()
        for start in range(0, len(ids), _AT_ONCE):
            some = ids[start : start + _AT_ONCE]
            listing = self.run("qstat", "-f", *some, fine=(0, _FINISHED, _UNKNOWN_JOB))
            before, *records = re.split(r"(?m)^Job Id: ", listing.replace("\n\t", ""))
            if before.strip():
                raise unreadable("qstat", listing)
            jobs += map(_job, records)
        return jobs

    def cancel(self, job: BatchJob) -> None:
        self.run("qdel", job.id)


def _job(record: str) -> BatchJob:
    fields = dict(re.findall(r"(?m)^ +(\S+) = (.*)$", record))
    if not {"Job_Name", "job_state"} <= fields.keys():
        raise unreadable("qstat", record)
    code = fields["job_state"]
    detail = f"{code} {fields.get('comment', '')}".strip()
    return BatchJob(
        record.split()[0], fields["Job_Name"], _STATES.get(code, BatchState.RUNNING), detail
    )
