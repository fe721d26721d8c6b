"""Gathers what a job returns: its two streams, and whatever its output patterns name."""

import glob
import hashlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pilotage_common.api import MAX_SANDBOX_FILE
from pilotage_common.results import MAX_INLINE_FILE, MAX_INLINE_TOTAL, MAX_OUTPUT_FILES, OutputFile
from pilotage_common.spec import JobSpec
from pilotage_common.units import format_size
from pilotage_pilot.staging.folders import OutsideError, disk_use, is_inside, open_inside
from pilotage_pilot.staging.streams import cap_stream

_MAX_DEPTH = 100


class Gathered(NamedTuple):
    files: list[OutputFile]  # those with a digest have yet to be uploaded
    problems: list[str]
    disk: int


def gather(folder: Path, spec: JobSpec, stream_cap: int) -> Gathered:
    gatherer = _Gatherer(folder)
    for name in dict.fromkeys((spec.stdout, spec.stderr)):
        gatherer.add_stream(name, stream_cap)
    disk = disk_use(folder)
    inputs = {each.name: each.digest for each in spec.inputs} if spec.skip_unchanged else {}
    for pattern in spec.outputs:
        gatherer.add_pattern(pattern, inputs)
    return Gathered(list(gatherer.files.values()), gatherer.problems, disk)


def matches(folder: Path, pattern: str) -> Iterator[str]:
    """A plain name is yielded even if it is missing."""
    found = [pattern] if _is_literal(folder, pattern) else glob.iglob(pattern, root_dir=folder)
    return map(os.path.normpath, found)


def names_under(folder: Path, name: str) -> Iterator[str]:
    """The file itself, or all that a folder holds. An empty folder's name ends in "/"."""
    path = folder / name
    if not (os.path.isdir(path) and is_inside(folder, os.path.realpath(path))):
        yield name
        return
    todo = [os.path.normpath(name)]
    while todo:
        prefix = todo.pop()
        try:
            entries = sorted(os.scandir(folder / prefix), key=lambda entry: entry.name)
        except OSError:
            yield prefix  # opening it will name the cause
            continue
        if not entries:
            yield f"{prefix}/"
        for entry in entries:
            if entry.is_dir(follow_symlinks=False) and prefix.count("/") < _MAX_DEPTH:
                todo.append(f"{prefix}/{entry.name}")
            else:
                yield f"{prefix}/{entry.name}"


def _is_literal(folder: Path, pattern: str) -> bool:
    return os.path.lexists(folder / pattern) or not glob.has_magic(pattern)


class _Gatherer:
    def __init__(self, folder: Path) -> None:
        self.files: dict[str, OutputFile] = {}
        self.problems: list[str] = []
        self._folder = folder
        self._inline = 0

    def add_stream(self, name: str, cap: int) -> None:
        try:
            head, dropped = cap_stream(self._folder, name, cap)
            self._add(name, None)
            self.files[name] = structs.replace(self.files[name], head=head, dropped=dropped)
        except OSError:  # the job removed or replaced it
            self.files[name] = OutputFile(name)

    def add_pattern(self, pattern: str, inputs: dict[str, str | None]) -> None:
        literal = _is_literal(self._folder, pattern)
        for match in matches(self._folder, pattern):
            for name in names_under(self._folder, match):
                if len(self.files) >= MAX_OUTPUT_FILES + 2 or len(self.problems) > MAX_OUTPUT_FILES:
                    self.problems.append(
                        f"{pattern} (a job returns at most {MAX_OUTPUT_FILES:,} files)"
                    )
                    return
                try:
                    self._add(name, None if literal else inputs.get(name))
                except OSError as error:
                    self.problems.append(f"{ascii(name)[1:-1]} ({error.strerror})")

    def _add(self, name: str, unless_digest: str | None) -> None:
        if name.encode(errors="replace").decode() != name:
            raise OSError(0, "its name is not UTF-8")
        if name.rstrip("/").count("/") > _MAX_DEPTH:
            raise OSError(0, f"it lies more than {_MAX_DEPTH} folders deep")
        if name in self.files or name.endswith("/"):
            self.files.setdefault(name, OutputFile(name))
            return
        if not is_inside(self._folder, os.path.realpath(self._folder / name)):
            raise OutsideError(name)
        with open_inside(self._folder, name) as file:
            found = os.fstat(file.fileno())
            size, executable = found.st_size, bool(found.st_mode & 0o100)
            if size > MAX_SANDBOX_FILE:
                raise OSError(0, f"it is larger than {format_size(MAX_SANDBOX_FILE)}")
            digest = hashlib.file_digest(file, "sha256").hexdigest()
            if digest == unless_digest:
                return
            if size > MAX_INLINE_FILE or self._inline + size > MAX_INLINE_TOTAL:
                self.files[name] = OutputFile(name, size, b"", digest, executable)
            else:
                self._inline += size
                file.seek(0)
                self.files[name] = OutputFile(name, size, file.read(size), None, executable)
