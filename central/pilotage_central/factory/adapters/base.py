"""What the factory asks of a batch system: submit, the status of many, and cancel."""

import os
import pwd
import signal
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Collection
from contextlib import suppress
from enum import StrEnum
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from msgspec import Struct

from pilotage_central.factory.config import Queue

# Batch systems may copy the submitter's environment to the node, and show it in listings.
# SQUEUE_ and SCANCEL_ variables would filter what those commands see.
_WITHHELD = ("PILOTAGE_", "BEARER_TOKEN", "CREDENTIALS_DIRECTORY", "SQUEUE_", "SCANCEL_")


class BatchError(Exception):
    """The call failed, or its answer made no sense. It may still have taken effect."""


class BatchState(StrEnum):
    QUEUED = "queued"
    HELD = "held"
    RUNNING = "running"  # also any state that is not known to be one of the others
    ENDED = "ended"


class BatchJob(NamedTuple):
    id: str
    name: str
    state: BatchState
    detail: str = ""  # in the batch system's own words


class NoSettings(Struct, forbid_unknown_fields=True):
    pass


class Adapter(ABC):
    """Each queue has one, used from one thread. Methods block, and raise only `BatchError`."""

    Settings: ClassVar[type[Any]] = NoSettings  # the queue's `adapter` table is converted to this

    def __init__(self, queue: Queue, settings: Any, folder: Path) -> None:
        self.queue, self.settings, self.folder = queue, settings, folder

    @abstractmethod
    def submit(self, name: str, script: Path, output: Path) -> None:
        """Queues a job that is never rerun. The script's text is secret, and its path is not."""

    @abstractmethod
    def status(self) -> list[BatchJob]:
        """Lists at least every unfinished job that any `submit` has queued, under its name."""

    @abstractmethod
    def cancel(self, job: BatchJob) -> None: ...

    def collect(self, job: BatchJob) -> None:  # noqa: B027
        """Fetches the output of a job that is listed as ended, if that takes a call."""

    def default_command(self) -> tuple[str, ...]:
        """A pilot that every node is known to have. Without one, nodes fetch the bundle."""
        return ()

    def environment(self) -> dict[str, str]:
        return {name: text for name, text in os.environ.items() if not name.startswith(_WITHHELD)}

    @property
    def user(self) -> str:
        return pwd.getpwuid(os.geteuid()).pw_name

    def run(self, *command: str | Path, stdin: str = "", fine: Collection[int] = (0,)) -> str:
        """Returns what the command prints, if it ends in time with a status that is `fine`."""
        try:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=self.folder,
                env=self.environment(),
                errors="replace",
                process_group=0,
            )
        except OSError as error:
            raise BatchError(f"cannot run {command[0]}: {error.strerror}") from None
        with process:
            try:
                output, errors = process.communicate(stdin, self.queue.command_timeout)
            except subprocess.TimeoutExpired as late:
                with suppress(OSError):
                    os.killpg(process.pid, signal.SIGKILL)
                raise BatchError(f"{command[0]} gave no answer in {late.timeout:g} s") from None
        if process.returncode not in fine:
            said = " ".join(f"{errors} {output}".split())[:1000]
            raise BatchError(f"{command[0]} ended with status {process.returncode}: {said}")
        return output


def unreadable(program: str, answer: str) -> BatchError:
    return BatchError(f"cannot understand {program}, which printed {answer[:200]!r}")
