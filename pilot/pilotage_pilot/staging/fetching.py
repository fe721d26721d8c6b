"""A job's input data: where each file goes in its folder, and which replica it comes from."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from hashlib import sha256
from pathlib import Path

from msgspec import structs

from pilotage_common.addresses import is_name
from pilotage_common.catalogue import Located
from pilotage_common.checks import check_relative_path
from pilotage_common.spec import JobSpec
from pilotage_common.storage.access import StorageError
from pilotage_common.storage.transfers import TooLargeError
from pilotage_pilot.jobs import Job
from pilotage_pilot.link import Link, TransferError
from pilotage_pilot.staging.inputs import Input
from pilotage_pilot.staging.remote import Remote


def arranged(spec: JobSpec, located: Sequence[Located]) -> list[Located]:
    """Gives every download a name of its own. What only central holds cannot be read in place."""
    files = [_as_read(each) if each.in_place else each for each in located]
    taken = {spec.stdout, spec.stderr, *(each.name for each in spec.inputs)}
    taken |= {spec.data_list.name} if spec.data_list else set()
    repeats: Counter[str] = Counter()
    # Those that are asked for by name keep theirs.
    for position, file in sorted(enumerate(files), key=lambda pair: pair[1].listed):
        if not file.in_place:
            check_relative_path(name := file.name)
            while name in taken:
                repeats[file.name] += 1
                name = f"{repeats[file.name]}/{file.name}"
            taken.add(name)
            files[position] = structs.replace(file, name=name)
    return files


def _as_read(file: Located) -> Located:
    remote = tuple(filter(None, file.urls))
    return structs.replace(file, urls=remote or file.urls, in_place=bool(remote))


class Fetcher:
    def __init__(self, job: Job, link: Link, remote: Remote, room: float) -> None:
        self._job, self._link, self._remote = job, link, remote
        self._room = room  # for files whose size is not known beforehand

    def input(self, file: Located) -> Input:
        if not file.urls:
            return Input(file.name, file.executable, file.content)
        get = partial(self._get, file)
        return Input(file.name, file.executable, b"", self._key(file), get, file.member)

    def _key(self, file: Located) -> str:
        """A URL is taken to keep its content for one submission, unless a job is tried again."""
        job, (algorithm, _, digest) = self._job, file.checksum.partition(":")
        if algorithm != "sha256":
            when = file.checksum or f"{job.tenant.workload} {job.grant.attempt}"
            digest = sha256(f"{file.source} {when}".encode()).hexdigest()
        return f"{job.owner}-{digest}"

    async def _get(self, file: Located, path: Path) -> None:
        failures: list[StorageError] = []
        for url in file.urls:
            try:
                return await self._get_from(url, file, path)
            except TransferError as error:
                failures.append(StorageError(str(error), lasting=False))
            except StorageError as error:
                if isinstance(error, TooLargeError) and file.size is None:
                    raise
                failures.append(error)
        causes = f"{file.source}: " * is_name(file.source) + "; ".join(map(str, failures))
        raise StorageError(causes, all(each.lasting for each in failures))

    async def _get_from(self, url: str, file: Located, path: Path) -> None:
        if not url:
            digest = file.checksum.partition(":")[2]
            return await self._link.download(self._job.tenant.token, digest, path, "data")
        with path.open("wb") as copy:
            limit = self._room if file.size is None else file.size
            await self._remote.move("download", url, copy, file.checksum, limit)
        if file.size is None:
            self._room -= path.stat().st_size
        return None
