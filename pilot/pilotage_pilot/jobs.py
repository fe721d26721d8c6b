"""One attempt, as the pilot's shell holds it."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pilotage_common.catalogue import Located
from pilotage_common.credentials import Deposits
from pilotage_common.messages import Grant
from pilotage_common.spec import JobSpec
from pilotage_pilot.node.cgroups import JobGroup
from pilotage_pilot.planner.tenants import Tenant
from pilotage_pilot.pool import RunnerHandle
from pilotage_pilot.staging.credentials import CredentialFiles


@dataclass(eq=False, slots=True)
class Job:
    id: str
    owner: str
    spec: JobSpec
    grant: Grant
    tenant: Tenant
    credentials: Deposits = ()
    credential_files: CredentialFiles | None = None
    awaits_renewal: bool = False  # a transfer is held up by an expired credential
    listed: Sequence[Located] = ()  # the inputs that its list file names
    dropped: bool = False  # central wants no report
    transfer: asyncio.Task[object] | None = None  # a stage-in or stage-out that can be cut short
    runner: RunnerHandle | None = None  # while its processes exist
    group: JobGroup | None = None
    transit: Path | None = None  # where its folder is while files go in or out
    spawned_idle: bool = False  # with SCHED_IDLE, for want of a cgroup's cpu.idle
    stopped_by_signal: bool = False
    report_progress_at: float = 1  # seconds into its run
    mapped_files: int = 0  # the most page cache that one of its processes was seen to map
    # The last exact reading of its memory, the quick reading taken with it, and when.
    shared_memory: tuple[int, int, float] = (0, 0, 0)

    @property
    def folder_name(self) -> str:
        return f"job-{self.id}"

    @property
    def folder(self) -> Path | None:
        return self.runner.folder / self.folder_name if self.runner else None

    def renew(self, credentials: Deposits) -> None:
        self.credentials = credentials
        if self.credential_files:
            with suppress(OSError):  # the job has made its own folder unwritable
                self.credential_files.write(credentials)

    def close_credential_files(self) -> None:
        if files := self.credential_files:
            self.credential_files = None
            files.close()

    def __str__(self) -> str:
        return f"job={self.id} attempt={self.grant.attempt}"
