"""HTCondor: the local schedd, a remote one, or an HTCondor-CE."""

from pathlib import Path

import msgspec
from msgspec import Struct

from pilotage_central.factory.adapters.base import (
    Adapter,
    BatchError,
    BatchJob,
    BatchState,
    unreadable,
)
from pilotage_common.units import KB

_IDLE, _REMOVED, _COMPLETED, _HELD = 1, 3, 4, 5
_STATES = {
    _IDLE: BatchState.QUEUED,
    _REMOVED: BatchState.ENDED,
    _COMPLETED: BatchState.ENDED,
    _HELD: BatchState.HELD,
}
_WORDS = ("", "idle", "running", "removed", "completed", "held", "sending output", "suspended")


class _Settings(Struct, forbid_unknown_fields=True):
    schedd: str | None = None
    pool: str | None = None  # the collector that knows the schedd
    ce: bool = False
    token_file: str | None = None  # a SciToken or WLCG token, which another program keeps fresh

    def __post_init__(self) -> None:
        if (self.ce or self.pool) and not self.schedd:
            raise ValueError("`ce` and `pool` need `schedd`")


class _Ad(Struct, rename="pascal"):
    cluster_id: int
    proc_id: int
    job_status: int
    pilotage_name: str
    hold_reason: str | None = None


class HTCondor(Adapter):
    Settings = _Settings
    settings: _Settings

    def submit(self, name: str, script: Path, output: Path) -> None:
        ours = {
            "executable": script,
            "output": output,
            "+PilotageName": f'"{name}"',
            "batch_name": name,
        }
        lines = [*_assignments(self._slot()), *self.queue.options, *_assignments(ours), "queue"]
        self.run("condor_submit", *self._where("-remote"), "-", stdin="\n".join(lines) + "\n")

    def status(self) -> list[BatchJob]:
        wanted = ["-attributes", ",".join(_Ad.__struct_encode_fields__)]
        ours = ["-constraint", "isString(PilotageName) && isUndefined(RoutedFromJobId)"]
        listing = self.run("condor_q", *self._where("-name"), *ours, "-json", *wanted)
        try:
            ads = msgspec.json.decode(listing.strip() or "[]", type=list[_Ad])
        except msgspec.DecodeError:
            raise unreadable("condor_q", listing) from None
        return [
            BatchJob(
                f"{ad.cluster_id}.{ad.proc_id}",
                ad.pilotage_name,
                _STATES.get(ad.job_status, BatchState.RUNNING),
                ad.hold_reason or _WORDS[ad.job_status % len(_WORDS)],
            )
            for ad in ads
        ]

    def cancel(self, job: BatchJob) -> None:
        self.run("condor_rm", *self._where("-name"), job.id)

    def collect(self, job: BatchJob) -> None:
        """A remote schedd keeps a job and its output until they are asked for."""
        if self.settings.schedd and job.detail == _WORDS[_COMPLETED]:
            try:
                self.run("condor_transfer_data", *self._where("-name"), job.id)
            finally:
                self.run("condor_rm", *self._where("-name"), job.id, fine=(0, 1))  # may be gone

    def environment(self) -> dict[str, str]:
        """Each call is a new process, which reads the token's file anew."""
        if not self.settings.token_file:
            return super().environment()
        path = Path(self.settings.token_file).expanduser().absolute()
        if not path.is_file():
            raise BatchError(f"there is no token in {path}")
        return super().environment() | {
            "BEARER_TOKEN_FILE": str(path),
            "_condor_SCITOKENS_FILE": str(path),
            "_condor_SEC_CLIENT_AUTHENTICATION_METHODS": "SCITOKENS",
        }

    def _where(self, flag: str) -> list[str]:
        schedd = self.settings.schedd
        pool = self.settings.pool or (f"{schedd}:9619" if self.settings.ce else None)
        return [*([flag, schedd] if schedd else []), *(["-pool", pool] if pool else [])]

    def _slot(self) -> dict[str, object]:
        queue = self.queue
        slot: dict[str, object] = {
            "universe": "vanilla",
            "should_transfer_files": "YES",
            "transfer_output_files": '""',
            "periodic_remove": f"JobStatus == {_IDLE} && NumJobStarts > 0",
            "request_cpus": queue.cores,
            "request_memory": queue.megabytes,
            "+MaxRuntime": int(queue.lifetime),
        }
        if queue.disk:
            slot["request_disk"] = queue.disk // KB
        if queue.gpus:
            slot["request_gpus"] = queue.gpus
        if self.settings.ce:
            slot |= {"+xcount": queue.cores, "+maxMemory": queue.megabytes}
            slot |= {"+maxWallTime": queue.minutes, "+WantWholeNode": queue.whole_node}
        elif queue.whole_node:
            slot["request_cpus"] = f"max({{{queue.cores}, int(TARGET.TotalSlotCpus ?: 0)}})"
            slot["request_memory"] = f"max({{{queue.megabytes}, TARGET.TotalSlotMemory ?: 0}})"
        return slot


def _assignments(values: dict[str, object]) -> list[str]:
    return [f"{name} = {value}" for name, value in values.items()]
