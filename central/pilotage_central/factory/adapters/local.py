"""Processes on the factory's own host. They outlive the factory, which finds them by a pid file."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from pathlib import Path

from pilotage_central.factory.adapters.base import Adapter, BatchError, BatchJob, BatchState


class Local(Adapter):
    def default_command(self) -> tuple[str, ...]:
        return (sys.executable, "-P", "-m", "pilotage_cli", "pilot")

    def submit(self, name: str, script: Path, output: Path) -> None:
        try:
            with output.open("wb") as file:
                process = subprocess.Popen(
                    ["/bin/sh", script],
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    cwd=self.folder,
                    env=self.environment(),
                    start_new_session=True,
                )
            (self.folder / f"{name}.pid").write_text(f"{process.pid} {_birth(process.pid)}")
        except OSError as error:
            raise BatchError(f"cannot start a process: {error}") from None
        threading.Thread(target=process.wait, daemon=True).start()

    def status(self) -> list[BatchJob]:
        jobs = []
        for path in self.folder.glob("*.pid"):
            with suppress(FileNotFoundError):
                pid, _, born = path.read_text().partition(" ")
                if born and born == _birth(int(pid)):
                    jobs.append(BatchJob(pid, path.stem, BatchState.RUNNING))
                elif pid:
                    path.unlink()
        return jobs

    def cancel(self, job: BatchJob) -> None:
        with suppress(ProcessLookupError):
            os.killpg(int(job.id), signal.SIGTERM)


def _birth(pid: int) -> str:
    """Tells a process from a later one with its pid, however the clock is set. Empty if gone."""
    try:
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
    except OSError:
        return ""
    return "" if state == "Z" else fields[18]
