"""Fetches what goes into a bundle: CPython from conda-forge, and wheels by pip. Both are cached."""

import ast
import asyncio
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection, Iterator, Sequence
from hashlib import sha256
from importlib import metadata
from pathlib import Path

import rattler
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from pilotage_common.errors import RefusedError

PYTHON = "{}.{}".format(*sys.version_info)  # this one's, since it compiles the bundle's bytecode
SUBDIRS = {"x86_64": "linux-64", "aarch64": "linux-aarch64", "ppc64le": "linux-ppc64le"}
_OLDEST_MANYLINUX = 17


def default_cache() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pilotage")


def fetch_interpreter(cache: Path, architecture: str, glibc: str, channel: str) -> Path:
    """Returns a conda environment that has Python and pip."""
    folder = cache / f"python-{PYTHON}-{architecture}-{_key(glibc, channel)}"
    if not folder.exists():
        with tempfile.TemporaryDirectory(dir=cache) as partial:
            try:
                asyncio.run(_install(Path(partial, "env"), cache, architecture, glibc, channel))
            except Exception as error:  # rattler's errors have no common base
                raise RefusedError(
                    f"cannot fetch Python {PYTHON} from {channel}: {error}"
                ) from None
            Path(partial, "env").rename(folder)
    return folder


async def _install(prefix: Path, cache: Path, architecture: str, glibc: str, channel: str) -> None:
    subdir = rattler.Subdir(SUBDIRS[architecture])
    node = [
        rattler.GenericVirtualPackage(
            rattler.PackageName(name), rattler.Version(version), rattler.BuildString("0")
        )
        for name, version in {"__unix": "0", "__linux": "4.18", "__glibc": glibc}.items()
    ]
    records = await rattler.solve(
        [channel],
        [f"python {PYTHON}.*", "pip", "libstdcxx"],
        gateway=rattler.Gateway(cache / "repodata"),
        platforms=[subdir, "noarch"],
        virtual_packages=node,
    )
    await rattler.install(
        records,
        prefix,
        cache_dir=cache / "packages",
        platform=subdir,
        show_progress=False,
        # Built into OpenSSL's search paths, so it must be a place where only root can put files.
        alternative_target_prefix="/usr/lib/pilotage-bundle",
    )


def pilot_requirements(packages: Sequence[Path], extras: Collection[str]) -> list[str]:
    """Those of our requirements that `packages` import, in the versions that are installed here."""
    providers = metadata.packages_distributions()
    imported = {"click", *(name for package in packages for name in _imported(package))}
    used = {canonicalize_name(each) for name in imported for each in providers.get(name, ())}
    wanted = []
    for each in map(Requirement, metadata.requires("pilotage") or ()):
        if each.marker is None or each.marker.evaluate({"extra": ""}):
            if canonicalize_name(each.name) in used:
                wanted.append(f"{each.name}=={metadata.version(each.name)}")
        elif any(each.marker.evaluate({"extra": extra}) for extra in extras):
            wanted.append(f"{each.name}{each.specifier}")
    return sorted(wanted)


def fetch_libraries(
    cache: Path, interpreter: Path, architecture: str, glibc: str, pins: Sequence[str]
) -> Path:
    folder = cache / f"libraries-{PYTHON}-{architecture}-{_key(glibc, *pins)}"
    if folder.exists():
        return folder
    newest = int(glibc.partition(".")[2])
    tags = ["manylinux2014", *(f"manylinux_2_{n}" for n in range(_OLDEST_MANYLINUX, newest + 1))]
    with tempfile.TemporaryDirectory(dir=cache) as partial:
        installed, target = Path(partial, "installed.txt"), Path(partial, "libraries")
        installed.write_text("".join(f"{d.name}=={d.version}\n" for d in metadata.distributions()))
        command = [sys.executable, f"{interpreter}/lib/python{PYTHON}/site-packages/pip", "install"]
        command += ["--quiet", "--no-compile", "--only-binary=:all:", f"--target={target}"]
        command += [f"--platform={tag}_{architecture}" for tag in tags]
        done = subprocess.run([*command, "-c", installed, *pins], capture_output=True, text=True)
        if done.returncode:
            raise RefusedError(f"pip cannot fetch the pilot's libraries:\n{done.stderr[-2000:]}")
        shutil.rmtree(target / "bin", ignore_errors=True)
        target.rename(folder)
    return folder


def _imported(package: Path) -> Iterator[str]:
    for path in package.rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module:
                yield node.module.partition(".")[0]


def _key(*words: str) -> str:
    return sha256(repr(words).encode()).hexdigest()[:12]
