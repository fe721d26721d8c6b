"""Gives a bundle the shared libraries that it needs, and finds the glibc that they need."""

import re
import shutil
from collections.abc import Iterator
from pathlib import Path

from elftools.elf.dynamic import DynamicSection
from elftools.elf.elffile import ELFFile
from elftools.elf.gnuversions import GNUVerNeedSection

from pilotage_common.errors import RefusedError

_GLIBC_PART = re.compile(r"(lib(c|m|dl|rt|util|pthread|resolv)\.so|ld-linux|ld64\.so)\b")


def complete_libraries(root: Path, supply: Path) -> dict[Path, tuple[int, ...]]:
    """Copies libraries from `supply` to root/lib. Returns the glibc that each binary needs."""
    pending = [path for path in root.rglob("*") if _is_binary(path)]
    present, needs = {path.name for path in pending}, {}
    while pending:
        path = pending.pop()
        with path.open("rb") as file:
            binary = ELFFile(file)
            needs[path] = max(_glibc_versions(binary), default=(2, 0))
            libraries = {name for name in _libraries(binary) if not _GLIBC_PART.match(name)}
        for name in libraries - present:
            if not (supply / name).exists():
                raise RefusedError(f"{path.relative_to(root)} needs {name}, which nodes may lack")
            pending.append(Path(shutil.copy(supply / name, root / "lib" / name)))
            present.add(name)
    return needs


def _is_binary(path: Path) -> bool:
    if not path.is_file() or path.suffix in (".py", ".pyc"):
        return False
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def _libraries(binary: ELFFile) -> Iterator[str]:
    for section in binary.iter_sections():
        if isinstance(section, DynamicSection):
            yield from (vars(tag)["needed"] for tag in section.iter_tags("DT_NEEDED"))


def _glibc_versions(binary: ELFFile) -> Iterator[tuple[int, ...]]:
    for section in binary.iter_sections():
        if isinstance(section, GNUVerNeedSection):
            for _, versions in section.iter_versions():
                for version in versions:
                    if found := re.fullmatch(r"GLIBC_(\d+)\.(\d+)[.\d]*", version.name):
                        yield int(found[1]), int(found[2])
