"""Lays a bundle out, checks it and packs it. The same sources give the same bytes."""

import compileall
import gzip
import json
import os
import platform
import shutil
import subprocess
import tarfile
import tempfile
from collections.abc import Callable
from hashlib import file_digest
from importlib import metadata
from importlib.resources import files
from pathlib import Path
from py_compile import PycInvalidationMode
from typing import NamedTuple

import msgspec

from pilotage_cli.bundling.linking import complete_libraries
from pilotage_cli.bundling.sources import (
    PYTHON,
    fetch_interpreter,
    fetch_libraries,
    pilot_requirements,
)
from pilotage_common.errors import RefusedError
from pilotage_common.messages import PROTOCOL
from pilotage_common.supply import MANIFEST, BundleInfo, Manifest

_YEAR_2000 = 946_684_800
_PILOT_PACKAGES = ("pilotage_pilot", "pilotage_common")
_COMMAND_PACKAGES = ("pilotage_cli", "pilotage")  # of which `pilot` and `doctor` load a little
# frozenlist works without its accelerator, which alone would bring in the C++ runtime.
_NOT_RUN = shutil.ignore_patterns("__pycache__", "*.[ch]", "*.pyx", "*.px[di]", "_frozenlist.*")
_UNUSED = shutil.ignore_patterns(
    *("__pycache__", "site-packages", "config-*", "test", "ensurepip", "venv", "distutils"),
    *("idlelib", "lib2to3", "pydoc_data", "tkinter", "turtle*", "curses", "sqlite3", "dbm"),
    *("_tkinter.*", "_curses*", "_sqlite3.*", "readline.*", "nis.*", "_crypt.*", "_test*", "xx*"),
)


class Recipe(NamedTuple):
    architecture: str
    glibc: str  # the newest that the result may need
    channel: str
    extras: tuple[str, ...]


def build_bundle(
    output: Path, recipe: Recipe, cache: Path, tell: Callable[[str], None]
) -> BundleInfo:
    architecture, glibc, channel, extras = recipe
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output.parent, prefix=".bundle-") as work:
        root, archive = Path(work, "root"), Path(work, "archive")
        tell(f"Getting Python {PYTHON} and the pilot's libraries, cached in {cache}")
        interpreter = fetch_interpreter(cache, architecture, glibc, channel)
        pins = pilot_requirements(list(map(_package, _PILOT_PACKAGES)), extras)
        _lay_out(root, interpreter, fetch_libraries(cache, interpreter, architecture, glibc, pins))
        tell("Checking and packing")
        needs = complete_libraries(root, interpreter / "lib")
        neediest = max(needs, key=needs.__getitem__)
        needed = ".".join(map(str, needs[neediest]))
        if needs[neediest] > tuple(map(int, glibc.split("."))):
            raise RefusedError(f"{neediest.relative_to(root)} needs glibc {needed}, above {glibc}")
        if architecture == platform.machine():
            _try_out(root)
        version = metadata.version("pilotage")
        manifest = Manifest(1, version, PROTOCOL, architecture, PYTHON, needed)
        (root / MANIFEST).write_bytes(msgspec.json.encode(manifest))
        _pack(root, archive)
        os.replace(archive, output)
    with output.open("rb") as file:
        return BundleInfo(manifest, file_digest(file, "sha256").hexdigest(), file.tell())


def _package(name: str) -> Path:
    return Path(str(files(name)))


def _lay_out(root: Path, interpreter: Path, libraries: Path) -> None:
    library = root / f"lib/python{PYTHON}"
    shutil.copytree(interpreter / f"lib/python{PYTHON}", library, ignore=_UNUSED)
    shutil.copytree(libraries, library / "site-packages", ignore=_unused_in_libraries)
    for name in (*_PILOT_PACKAGES, *_COMMAND_PACKAGES):
        shutil.copytree(_package(name), library / "site-packages" / name, ignore=_NOT_RUN)
    (root / "bin").mkdir()
    shutil.copy(interpreter / f"bin/python{PYTHON}", root / "bin/python")
    launcher = (files(__package__) / "launcher.sh").read_text()
    for command in ("pilot", "doctor"):
        (root / command).write_text(launcher.replace("COMMAND", command))
        (root / command).chmod(0o755)
    for path in interpreter.glob("conda-meta/*.json"):
        record = json.loads(path.read_bytes())
        if (texts := Path(record["extracted_package_dir"], "info/licenses")).exists():
            shutil.copytree(texts, root / "licenses" / record["name"])
    # Unchecked, so that it stays valid whatever happens to the files' times.
    unchecked = PycInvalidationMode.UNCHECKED_HASH
    compileall.compile_dir(library, quiet=2, stripdir=root, invalidation_mode=unchecked)


def _unused_in_libraries(folder: str, names: list[str]) -> set[str]:
    if folder.endswith("/botocore/data"):  # it describes hundreds of services
        return {name for name in names if name != "s3" and "." not in name}
    return _NOT_RUN(folder, names)


def _try_out(root: Path) -> None:
    modules = "pilotage_pilot.main, pilotage_pilot.runner.template, pilotage_cli.main, pilotage"
    modules += ", pilotage_common.storage.s3, pilotage_common.storage.web"
    command = [f"{root}/bin/python", "-I", "-B", "-c", f"import {modules}"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RefusedError(f"the bundle does not start:\n{done.stderr[-2000:]}")


def _pack(root: Path, path: Path) -> None:
    def anonymous(member: tarfile.TarInfo) -> tarfile.TarInfo:
        member.mode, member.mtime = 0o755 if member.mode & 0o100 else 0o644, _YEAR_2000
        member.uid = member.gid = 0
        member.uname = member.gname = ""
        return member

    with (
        path.open("wb") as file,
        gzip.GzipFile("", "wb", 6, file, mtime=0) as packed,
        tarfile.open(fileobj=packed, mode="w") as archive,
    ):
        for name in sorted(os.listdir(root), key=lambda name: (name != MANIFEST, name)):
            archive.add(root / name, name, filter=anonymous)
