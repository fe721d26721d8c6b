"""Sends one queue's pilots to its batch system, finds them there, and clears up after them."""

import os
import secrets
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Protocol

from msgspec import structs

from pilotage_central.factory.adapters import BatchError, BatchJob, BatchState, open_adapter
from pilotage_central.factory.config import Config
from pilotage_central.factory.script import batch_script
from pilotage_common import supply
from pilotage_common.errors import NotFoundError
from pilotage_common.profiles import Profile


class Central(Protocol):
    """What a site's profile may ask. The methods raise `PilotageError`."""

    def pilots(self, queue: str) -> list[supply.SuppliedPilot]: ...

    def demand(self, queue: str, report: supply.QueueReport) -> supply.Demand: ...

    def register(self, queue: str, pilots: supply.NewPilots) -> None: ...

    def withdraw(self, pilot: str) -> bool: ...

    def end(self, pilot: str, output: bytes) -> None: ...

    def bundles(self) -> list[supply.BundleInfo]: ...

    def pilot_log(self, pilot: str) -> supply.PilotLog: ...


class Sender:
    def __init__(
        self,
        config: Config,
        name: str,
        profile: Profile,
        central: Central,
        hide: Sequence[Path] = (),
        *,
        trial: bool = False,
    ) -> None:
        self.name, self.queue, self.central = name, config.queues[name], central
        self.folder = config.state / "queues" / name
        self.adapter = open_adapter(self.queue, self.folder, f"{config.path}: [queues.{name}]")
        for folder in (config.state, self.folder):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._profile, self._trial = profile, trial
        self._site = profile.name.removesuffix(supply.SITE_SUFFIX)
        self._command = self.queue.command or self.adapter.default_command()
        self._hide = [str(path.resolve()) for path in (self.folder.parent, *hide)]
        # A batch job's name says whose it is, so no crash can lose track of one.
        whose = repr((profile.authority.split(), profile.name, name, trial))
        self._prefix = f"pilot-{sha256(whose.encode()).hexdigest()[:6]}-"

    def check_bundle(self) -> None:
        if not self._command and not self.central.bundles():
            raise NotFoundError(
                "central has no pilot bundle: an admin must run `pilotage bundle` and `pilotage "
                "admin bundle add`"
            )

    def send(self) -> str:
        """Returns the pilot's id. If this fails after the job was queued, its secret is void."""
        secret = supply.BOOTSTRAP_PREFIX + secrets.token_urlsafe(32)
        id = supply.supplied_id(secret)
        script, output = self._files(id)
        profile = structs.replace(self._profile, name=id, token=secret)
        self.central.register(self.name, supply.NewPilots([secret], self._trial))
        try:
            with open(script, "x", encoding="utf-8", opener=partial(os.open, mode=0o700)) as file:
                file.write(batch_script(self.queue, profile, self._site, self._command, self._hide))
            self.adapter.submit(self._prefix + id, script, output)
        except (BatchError, OSError):
            if self.central.withdraw(id):
                self.finish(id, b"")
            raise
        return id

    def jobs(self) -> dict[str, BatchJob]:
        """By pilot id."""
        ours = (job for job in self.adapter.status() if job.name.startswith(self._prefix))
        # Should a name be there twice, the job that has not ended is the one that counts.
        ordered = sorted(ours, key=lambda job: job.state is not BatchState.ENDED)
        return {job.name.removeprefix(self._prefix): job for job in ordered}

    def output(self, id: str, job: BatchJob | None) -> bytes:
        if job and job.state is BatchState.ENDED:
            with suppress(BatchError):
                self.adapter.collect(job)
        try:
            with self._files(id)[1].open("rb") as file:
                head = file.read(supply.MAX_LOG)
                file.seek(max(len(head), file.seek(0, os.SEEK_END) - supply.MAX_LOG))
                return supply.clipped(head + file.read(supply.MAX_LOG))
        except OSError:
            return b""

    def finish(self, id: str, output: bytes) -> None:
        with suppress(NotFoundError):  # the request was repeated
            self.central.end(id, output)
        for path in self._files(id):
            path.unlink(missing_ok=True)

    def _files(self, id: str) -> tuple[Path, Path]:
        return self.folder / f"{id}.sh", self.folder / f"{id}.out"
