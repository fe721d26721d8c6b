"""Turns the paths and globs of `JobSpec.sandbox` into hashed inputs.

A file or a folder lands in the job's folder under its base name. Links are followed, so only
content travels.
"""

import hashlib
import os
import posixpath
import stat
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from pilotage_common.api import MAX_SANDBOX_FILE
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Extra, Identity, Part
from pilotage_common.spec import Command, InputFile, JobSpec
from pilotage_common.units import format_size

_STEPS = ("prologue", "command", "epilogue", "validation")


class LocalFile(NamedTuple):
    path: str
    size: int


class Sandbox:
    """Reads each entry and hashes each file once, however many jobs name it."""

    def __init__(self, folder: Path) -> None:
        self.files: dict[str, LocalFile] = {}  # by digest
        self._folder = folder
        self._digests: dict[str, str] = {}  # by path
        self._entries: dict[str, dict[str, InputFile]] = {}

    def resolve(self, part: Part) -> Part:
        try:
            return self._resolve(part)
        except OSError as error:
            raise InvalidError(
                f"cannot read the input {error.filename}: {error.strerror}"
            ) from None

    def _resolve(self, part: Part) -> Part:
        spec = self._with_outside_programs(part.spec)
        entries, own_entries = _split_by_placeholders(spec.sandbox, part)
        steps: Iterator[Command | None] = (getattr(spec, step) for step in _STEPS)
        fetched = {each.local_name for each in spec.data}  # not to be sought beside the job file
        named = [s.executable for s in steps if s and s.executable not in fetched]
        programs, own_programs = _split_by_placeholders(named, part)
        if late := [entry for entry in own_entries if _names_an_id(entry, part)]:
            raise InvalidError(f"the input {late[0]} names a job's id, which is not known yet")
        shared = self._inputs(entries, programs, {file.name: file for file in spec.inputs})
        extras = part.extras
        if own_entries or own_programs:
            taken = {file.name: file for file in (*spec.inputs, *shared)}
            extras = tuple(
                structs.replace(extra, inputs=extra.inputs + own)
                for index, extra in enumerate(part.extras or [Extra()] * part.count)
                for fill in [part.filler(index)]
                for own in [
                    self._inputs(map(fill, own_entries), map(fill, programs + own_programs), taken)
                ]
            )
        return structs.replace(
            part,
            spec=structs.replace(spec, sandbox=(), inputs=spec.inputs + shared),
            extras=extras if any(each.inputs or each.data for each in extras) else (),
        )

    def _with_outside_programs(self, spec: JobSpec) -> JobSpec:
        """A program such as ../bin/fit cannot keep its path, so it travels by its base name."""
        for step in _STEPS:
            command: Command | None = getattr(spec, step)
            path = posixpath.normpath(command.executable) if command else ""
            if command and path.startswith("../") and os.path.isfile(self._folder / path):
                moved = structs.replace(command, executable=posixpath.basename(path))
                spec = structs.replace(spec, sandbox=(*spec.sandbox, path), **{step: moved})
        return spec

    def _inputs(
        self, entries: Iterable[str], programs: Iterable[str], taken: dict[str, InputFile]
    ) -> tuple[InputFile, ...]:
        """Returns those that are not among the `taken` already."""
        found: dict[str, InputFile] = {}
        for entry in entries:
            for name, file in self._entry(entry).items():
                if (earlier := taken.get(name)) is None:
                    _add(found, file, entry)
                elif earlier.digest != file.digest:
                    raise _clash(name, entry)
        for name in map(posixpath.normpath, programs):
            path = os.path.join(self._folder, name)
            if name in found:
                found[name] = structs.replace(found[name], executable=True)
            elif name not in taken and not os.path.isabs(name) and os.path.isfile(path):
                found[name] = structs.replace(
                    self._file(path, name, os.stat(path)), executable=True
                )
        _check_folders([*taken, *found] if found else [])
        return tuple(found.values())

    def _entry(self, entry: str) -> dict[str, InputFile]:
        if entry not in self._entries:
            found: dict[str, InputFile] = {}
            for path in self._matches(entry):
                # "." ships what the job file's folder holds, rather than the folder.
                name = "" if path == self._folder else os.path.basename(os.path.abspath(path))
                for file in self._walk(str(path), name, ()):
                    _add(found, file, str(path))
            self._entries[entry] = found
        return self._entries[entry]

    def _matches(self, entry: str) -> list[Path]:
        if not entry or "\0" in entry:
            raise InvalidError(f"{entry!r} cannot be the path of an input")
        pattern = Path(os.path.expanduser(entry))
        if os.path.lexists(self._folder / pattern) or not set(entry) & set("*?["):
            return [self._folder / pattern]
        try:
            matches = (self._folder / pattern.anchor).glob(str(pattern.relative_to(pattern.anchor)))
            # As in a shell, only a leading dot matches a hidden file.
            visible = [each for each in matches if each.name[:1] != "." or pattern.name[0] == "."]
        except ValueError as error:
            raise InvalidError(f"the input {entry} is not a valid pattern: {error}") from None
        if not visible:
            raise InvalidError(f"the input {self._folder / pattern} matches no file")
        return sorted(visible)

    def _walk(
        self, path: str, name: str, parents: tuple[os.stat_result, ...]
    ) -> Iterator[InputFile]:
        status = os.stat(path)
        if not stat.S_ISDIR(status.st_mode):
            yield self._file(path, name, status)
            return
        if any(os.path.samestat(status, parent) for parent in parents):
            raise InvalidError(f"the input {path} is a link to a folder that holds it: remove it")
        children = sorted(os.listdir(path))
        if not children and name:
            yield InputFile(name + "/")
        for child in children:
            inner = os.path.join(path, child), posixpath.join(name, child)
            yield from self._walk(*inner, (*parents, status))

    def _file(self, path: str, name: str, status: os.stat_result) -> InputFile:
        if not stat.S_ISREG(status.st_mode):
            raise InvalidError(f"the input {path} is neither a file nor a folder")
        if status.st_size > MAX_SANDBOX_FILE:
            size, most = format_size(status.st_size), format_size(MAX_SANDBOX_FILE)
            raise InvalidError(f"the input {path} has {size}, and a sandbox file may have {most}")
        if path not in self._digests:
            with open(path, "rb", buffering=0) as file:
                self._digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
        digest = self._digests[path]
        self.files[digest] = LocalFile(path, status.st_size)
        return InputFile(name, digest, status.st_size, bool(status.st_mode & stat.S_IXUSR))


def _split_by_placeholders(texts: Iterable[str], part: Part) -> tuple[list[str], list[str]]:
    """Returns those that are the same for every job, and those that are not."""
    same, differing = list[str](), list[str]()
    for text in texts:
        (differing if any(name in text for name in part.variables) else same).append(text)
    return same, differing


def _names_an_id(text: str, part: Part) -> bool:
    return any(name in text and isinstance(each, Identity) for name, each in part.variables.items())


def _add(found: dict[str, InputFile], file: InputFile, source: str) -> None:
    """The same content under the same name is no clash: a glob and a name may overlap."""
    if found.setdefault(file.name, file).digest != file.digest:
        raise _clash(file.name, source)


def _check_folders(names: Collection[str]) -> None:
    tops = {top for name in names for top, slash, _ in [name.partition("/")] if slash}
    if both := tops.intersection(names):
        raise InvalidError(f"the input {min(both)!r} would be both a file and a folder: rename one")


def _clash(name: str, source: str) -> InvalidError:
    return InvalidError(
        f"{source} and another input would both be called {name!r} in the job's folder: "
        "rename one, or name the folders that hold them"
    )
