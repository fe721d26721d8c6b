"""Everything that goes into a job's folder before it runs, and to storage afterwards."""

import errno
import os
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from pilotage_common.addresses import is_name
from pilotage_common.catalogue import Layout, Located
from pilotage_common.data import StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.messages import Noted, Requeue
from pilotage_common.results import Ending, StoredFile
from pilotage_common.spec import JobSpec
from pilotage_common.states import Fault, Reason
from pilotage_common.storage.access import StorageError
from pilotage_common.storage.transfers import TooLargeError
from pilotage_common.units import format_size
from pilotage_pilot.jobs import Job
from pilotage_pilot.launching import commands
from pilotage_pilot.link import Link, TransferError
from pilotage_pilot.planner.tenants import Cause
from pilotage_pilot.premises import Premises
from pilotage_pilot.runner.clearing import remove_tree
from pilotage_pilot.staging.credentials import CredentialFiles
from pilotage_pilot.staging.fetching import Fetcher, arranged
from pilotage_pilot.staging.inputs import Input, InputCache, in_thread
from pilotage_pilot.staging.lists import list_content
from pilotage_pilot.staging.parcels import parcels
from pilotage_pilot.staging.remote import ExpiredError, Remote
from pilotage_pilot.staging.storing import Storer

_CACHE_SHARE = 0.05  # of the slot's disk
_BAD_NAMES = (errno.EEXIST, errno.ENOTDIR, errno.EISDIR, errno.ENAMETOOLONG)


class StagingError(Exception):
    def __init__(self, reason: Reason, fault: Fault, message: str, more_disk: bool = False) -> None:
        self.cause = Cause(Ending(reason, fault, message), Requeue.MORE_DISK if more_disk else None)


def needs_staging(job: Job) -> bool:
    spec = job.spec
    return bool(spec.inputs or spec.data or spec.data_list or spec.node_outputs or job.credentials)


class Stager:
    """Failures are `StagingError`s, which say whose fault they are."""

    def __init__(
        self, premises: Premises, link: Link, disk: int, tell: Callable[[Noted], None]
    ) -> None:
        self._premises, self._link, self._tell = premises, link, tell
        self._cache = InputCache(premises.folder / "cache", int(disk * _CACHE_SHARE))

    async def stage_in(self, job: Job, folder: Path, room: float) -> None:
        try:
            await self._fetch(job, folder, room)
        except TooLargeError as error:
            job.tenant.peak_disk = int(room)
            raise StagingError(Reason.DISK, Fault.JOB, f"No room for {error}.", True) from None
        except TransferError as error:
            message = f"An input is not to be had: {error}"
            raise StagingError(Reason.INPUT, Fault.PILOTAGE, message) from None
        except (StorageError, InvalidError, ExpiredError, OSError) as error:
            raise _failure(Reason.INPUT, "Could not get an input", error) from None

    def write_list(self, job: Job, folder: Path, destination: Path) -> None:
        """The list holds paths, so it waits until it is known where the folder will be."""
        if wanted := job.spec.data_list:
            path = folder / wanted.name
            path.write_bytes(list_content(job.listed, wanted.format, destination))

    async def store(
        self, job: Job, folder: Path, outputs: Sequence[StoredOutput]
    ) -> tuple[StoredFile, ...]:
        spare, token = folder.with_suffix(".archives"), job.tenant.token
        try:
            found = await in_thread(partial(parcels, folder, outputs, spare))
            layout = Layout(job.owner, ())
            if any(is_name(each.to) for each in outputs):
                layout = await self._link.ask_about(token, "layout", Layout)
            urls = [each.to for each in outputs if not is_name(each.to)]
            urls += [each.url for each in layout.elements]
            async with Remote(self._premises, job, urls, self._tell) as remote:
                await Storer(token, self._link, remote, layout).store(found)
        except (StorageError, InvalidError, ExpiredError, OSError) as error:
            raise _failure(Reason.OUTPUT, "Could not store an output", error) from None
        finally:
            if spare.exists():
                await in_thread(partial(remove_tree, str(spare)))
        return tuple(each.file for each in found)

    async def _fetch(self, job: Job, folder: Path, room: float) -> None:
        spec, tenant, files = job.spec, job.tenant, list[Located]()
        if spec.data or spec.node_outputs:
            files = arranged(
                spec, await self._link.ask_about(tenant.token, "inputs", list[Located])
            )
        job.listed = [each for each in files if each.listed]
        files = [each for each in files if not each.in_place]
        sizes = [*(each.size for each in spec.inputs), *(each.size or 0 for each in files)]
        tenant.peak_disk = size = sum(sizes)
        if size > room:
            request = format_size(tenant.resources.disk)
            message = f"Its inputs take {format_size(size)}, against a request of {request}."
            raise StagingError(Reason.DISK, Fault.JOB, message, more_disk=True)
        urls = (url for each in files for url in each.urls)
        async with Remote(self._premises, job, urls, self._tell) as remote:
            fetcher = Fetcher(job, self._link, remote, room - size)
            inputs = [*self._sandbox(job), *map(fetcher.input, files)]
            user = self._premises.pool.setup.user
            await self._cache.stage(_with_programs(spec, inputs), folder, user)
        if job.credentials:
            job.credential_files = CredentialFiles(folder, user)
            job.credential_files.write(job.credentials)

    def _sandbox(self, job: Job) -> list[Input]:
        inputs = [
            Input(file.name, file.executable, file.text.encode())
            if file.digest is None
            else Input(
                file.name,
                file.executable,
                b"",
                f"{job.owner}-{file.digest}",
                partial(self._link.download, job.tenant.token, file.digest),
            )
            for file in job.spec.inputs
        ]
        wanted = job.spec.data_list  # made now with its folders and owner, and filled in later
        return [*inputs, Input(wanted.name, False, b"")] if wanted else inputs


def _with_programs(spec: JobSpec, inputs: Sequence[Input]) -> list[Input]:
    programs = {os.path.normpath(command.executable) for _, command in commands(spec)}
    return [each._replace(executable=True) if each.name in programs else each for each in inputs]


def _failure(reason: Reason, what: str, error: Exception) -> StagingError:
    if isinstance(error, ExpiredError):
        return StagingError(Reason.EVICTED, Fault.SITE, f"{what}: {error}.")
    if isinstance(error, OSError):
        own = error.errno in _BAD_NAMES
    else:
        own = not isinstance(error, StorageError) or error.lasting
    return StagingError(reason, Fault.JOB if own else Fault.SITE, f"{what}: {error}.")
