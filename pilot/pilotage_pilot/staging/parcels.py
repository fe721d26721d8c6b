"""Finds the files that a job has left for storage, and packs those that go as archives."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from pilotage_common.addresses import check_address
from pilotage_common.data import StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.results import MAX_OUTPUT_FILES, StoredFile
from pilotage_common.storage.transfers import joined
from pilotage_pilot.staging.folders import open_inside
from pilotage_pilot.staging.outputs import matches, names_under


class Parcel(NamedTuple):
    file: StoredFile
    folder: Path  # with `name`, where its content is
    name: str
    output: StoredOutput


def parcels(folder: Path, outputs: Sequence[StoredOutput], spare: Path) -> list[Parcel]:
    """Archives are written in `spare`. Raises `InvalidError` for what is the job's own fault."""
    found: dict[str, Parcel] = {}
    for number, output in enumerate(outputs):
        names = _names(folder, output)
        if output.archive and names:
            _pack(folder, list(names), spare / str(number))
            made = [_parcel(spare, str(number), output.archive, output, tuple(names))]
        else:
            made = [_parcel(folder, name, stored, output) for name, stored in names.items()]
        for parcel in made:
            other = found.setdefault(parcel.file.address, parcel).file
            if other.checksum != parcel.file.checksum:
                both = f"{other.name} and {parcel.file.name}"
                raise InvalidError(f"{both} would both be stored as {other.address}")
    if len(found) > MAX_OUTPUT_FILES:
        raise InvalidError(f"a job stores at most {MAX_OUTPUT_FILES:,} files: use an archive")
    return list(found.values())


def _names(folder: Path, output: StoredOutput) -> dict[str, str]:
    """Each file, with the name that `cp -r` would give it in another folder."""
    pairs = (
        (name, os.path.relpath(name, os.path.dirname(match) or "."))
        for pattern in output.files
        for match in matches(folder, pattern)
        if not output.after_failure or os.path.lexists(folder / match)  # it may not have got so far
        for name in names_under(folder, match)
        if not name.endswith("/")
    )
    names = dict(islice(pairs, MAX_OUTPUT_FILES + 1))
    if len(names) > MAX_OUTPUT_FILES:
        raise InvalidError(f"{output.files[0]} names over {MAX_OUTPUT_FILES:,} files")
    for name in names:
        if not name.isprintable():
            raise InvalidError(f"{name!a} is not a printable name")
        try:
            with open_inside(folder, name):
                pass
        except OSError as error:
            raise InvalidError(f"{name} ({error.strerror})") from None
    return names


def _pack(folder: Path, names: Sequence[str], path: Path) -> None:
    """Uncompressed, since ROOT reads members in place only if they are."""
    path.parent.mkdir(0o700, exist_ok=True)
    with ZipFile(path, "w") as archive:
        for name in sorted(names):
            with open_inside(folder, name) as file, archive.open(name, "w", force_zip64=True) as to:
                shutil.copyfileobj(file, to)


def _parcel(
    folder: Path, name: str, stored: str, output: StoredOutput, members: tuple[str, ...] = ()
) -> Parcel:
    address = joined(output.to, stored) if output.to.endswith(("/", ":")) else output.to
    check_address(address)
    with open_inside(folder, name) as file:
        checksum, size = f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()}", file.tell()
    file_name = stored if members else name
    return Parcel(StoredFile(file_name, address, size, checksum, members), folder, name, output)
