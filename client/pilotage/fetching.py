"""Writes jobs' files to DIR/N, and nowhere else.

Names come from jobs, and DIR may hold links. So no step of a name may lead upwards, no link to a
folder is entered, and an existing file is replaced rather than written through.
"""

import os
import stat
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from msgspec import Struct

from pilotage.connection import Connection
from pilotage_common.api import FilesPage, JobFiles
from pilotage_common.errors import RefusedError
from pilotage_common.ids import Target
from pilotage_common.results import OutputFile


class Fetched(Struct):
    id: str
    folder: str
    jobs: int = 0  # those that had files
    files: int = 0
    size_bytes: int = 0


def fetch(connection: Connection, target: Target, folder: str) -> Fetched:
    fetched = Fetched(str(target), folder)
    start: int | None = 0
    try:
        while start is not None:
            page = connection.call("GET", f"/submissions/{target}/files?start={start}", FilesPage)
            os.makedirs(folder, exist_ok=True)
            for job in page.jobs:
                _fetch_job(connection, target, job, fetched)
            start = page.next
    except OSError as error:
        place = error.filename2 or error.filename or folder
        raise RefusedError(f"cannot write {place}: {error.strerror}") from None
    return fetched


def _fetch_job(connection: Connection, target: Target, job: JobFiles, fetched: Fetched) -> None:
    entered: set[str] = set()
    for file in job.files:
        *folders, name = _steps(file.name, f"{target.submission}.{job.index}")
        path = fetched.folder
        for step in (str(job.index), *folders):
            if (path := os.path.join(path, step)) not in entered:
                _make_real_folder(path)
                entered.add(path)
        if not name:
            continue
        path = os.path.join(path, name)
        if file.digest:
            source = f"/submissions/{target}/files/{file.digest}"
            connection.exchange("GET", source, partial(_save_verified, path, file))
        else:
            with _create(path, file.executable) as created:
                created.write(file.content)
        fetched.files += 1
        fetched.size_bytes += file.size
    fetched.jobs += 1


def _steps(name: str, job: str) -> list[str]:
    """The last step of an empty folder is ""."""
    steps = name.split("/")
    # basename() also catches the separators and drives of the caller's own system.
    plain = all(step != ".." and os.path.basename(step) == step for step in steps)
    if not plain or not steps[0] or steps[-1] == "." or "\0" in name:
        raise RefusedError(f"job {job} returned a file named {name!r}, which is not in its folder")
    return steps


def _make_real_folder(path: str) -> None:
    try:
        os.mkdir(path)
    except FileExistsError:
        if not stat.S_ISDIR(os.lstat(path).st_mode):
            raise RefusedError(
                f"{path} is a link or a file where a folder is needed: move it or fetch elsewhere"
            ) from None


def _create(path: str, executable: bool) -> BinaryIO:
    opener = partial(os.open, mode=0o777 if executable else 0o666)
    try:
        return open(path, "xb", opener=opener)
    except FileExistsError:
        os.unlink(path)
        return open(path, "xb", opener=opener)


def _save_verified(path: str, file: OutputFile, chunks: Iterator[bytes]) -> None:
    from hashlib import sha256  # most commands hash nothing

    unverified = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")
    actual = sha256()
    try:
        with _create(unverified, file.executable) as created:
            for chunk in chunks:
                actual.update(chunk)
                created.write(chunk)
        if actual.hexdigest() != file.digest:
            raise RefusedError(f"central's copy of {path} is damaged: it does not match its hash")
        os.replace(unverified, path)
    finally:
        with suppress(FileNotFoundError):
            os.unlink(unverified)
