"""Writes jobs' files to DIR/N, and nowhere else.

Names come from jobs, and DIR may hold links. So no step of a name may lead upwards, no link to a
folder is entered, and an existing file is replaced rather than written through.
"""

import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from typing import BinaryIO, NamedTuple

from msgspec import Struct

from pilotage.connection import Connection
from pilotage_common.api import (
    MAX_BUNDLE_FILES,
    MAX_BUNDLED_FILE,
    Bundle,
    Digests,
    FilesPage,
    JobFiles,
)
from pilotage_common.errors import RefusedError
from pilotage_common.ids import Target
from pilotage_common.results import OutputFile


class Fetched(Struct):
    id: str
    folder: str
    jobs: int = 0  # those that had files
    files: int = 0
    size_bytes: int = 0


class _Stored(NamedTuple):
    """A file whose content did not come with the listing."""

    path: str
    digest: str
    file: OutputFile


def fetch(connection: Connection, target: Target, folder: str) -> Fetched:
    fetched, route = Fetched(str(target), folder), f"/submissions/{target}/files"
    start: int | None = 0
    try:
        while start is not None:
            page = connection.call("GET", f"{route}?start={start}", FilesPage)
            os.makedirs(folder, exist_ok=True)
            stored = [each for job in page.jobs for each in _lay_out(target, job, fetched)]
            _download(connection, route, stored)
            start = page.next
    except OSError as error:
        place = error.filename2 or error.filename or folder
        raise RefusedError(f"cannot write {place}: {error.strerror}") from None
    return fetched


def _lay_out(target: Target, job: JobFiles, fetched: Fetched) -> Iterator[_Stored]:
    """Makes the job's folders and its listed files, and yields those left to download."""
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
        if file.digest:
            yield _Stored(os.path.join(path, name), file.digest, file)
        else:
            with _create(os.path.join(path, name), file.executable) as created:
                created.write(file.content)
        fetched.files += 1
        fetched.size_bytes += file.size
    fetched.jobs += 1


def _download(connection: Connection, route: str, stored: list[_Stored]) -> None:
    small = []
    for each in stored:
        if each.file.size <= MAX_BUNDLED_FILE:
            small.append(each)
        else:
            connection.exchange("GET", f"{route}/{each.digest}", partial(_save_verified, each))
    for start in range(0, len(small), MAX_BUNDLE_FILES):
        wanted = small[start : start + MAX_BUNDLE_FILES]
        bundle = connection.call("POST", route, Bundle, Digests([each.digest for each in wanted]))
        for each, content in zip(wanted, bundle.contents, strict=True):
            _save_verified(each, [content])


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


def _save_verified(stored: _Stored, chunks: Iterable[bytes]) -> None:
    from hashlib import sha256  # most commands hash nothing

    path, digest, file = stored
    unverified = os.path.join(os.path.dirname(path), f".{os.urandom(8).hex()}.part")
    actual = sha256()
    try:
        with _create(unverified, file.executable) as created:
            for chunk in chunks:
                actual.update(chunk)
                created.write(chunk)
        if actual.hexdigest() != digest:
            raise RefusedError(f"central's copy of {path} is damaged: it does not match its hash")
        os.replace(unverified, path)
    except BaseException:
        with suppress(FileNotFoundError):
            os.unlink(unverified)
        raise
