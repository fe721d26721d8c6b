"""The pilot bundles that central serves, and the logs of pilots. Every method may block."""

import hashlib
import os
import tarfile
import tempfile
import time
import zlib
from contextlib import suppress
from pathlib import Path
from typing import IO

import msgspec

from pilotage_common.errors import InvalidError, NotFoundError, RefusedError
from pilotage_common.messages import PROTOCOL
from pilotage_common.secret_files import write_secret
from pilotage_common.supply import MANIFEST, BundleInfo, Manifest, PilotLog
from pilotage_common.units import HOUR, KB


class Bundles:
    """One for each architecture: ARCH.json names the archive, which is stored under its hash."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def listing(self) -> list[BundleInfo]:
        return [self.get(path.stem) for path in sorted(self._folder.glob("*.json"))]

    def get(self, architecture: str) -> BundleInfo:
        try:
            text = (self._folder / f"{architecture}.json").read_bytes()
        except FileNotFoundError:
            raise NotFoundError(
                f"central has no pilot bundle for {architecture}: build one with `pilotage "
                "bundle`, and upload it with `pilotage admin bundle add`"
            ) from None
        return msgspec.json.decode(text, type=BundleInfo)

    def path(self, bundle: BundleInfo) -> Path:
        return self._folder / f"{bundle.manifest.architecture}-{bundle.sha256}.tar.gz"

    def new_file(self) -> IO[bytes]:
        self._folder.mkdir(exist_ok=True)
        return tempfile.NamedTemporaryFile(dir=self._folder)

    def put(self, upload: IO[bytes]) -> BundleInfo:
        """`upload` is a `new_file`."""
        upload.flush()
        os.fsync(upload.fileno())
        manifest = _read_manifest(upload.name)
        if manifest.protocol != PROTOCOL:
            raise RefusedError(
                f"this bundle (Pilotage {manifest.version}) speaks protocol {manifest.protocol}, "
                f"and central speaks {PROTOCOL}: build it with central's version"
            )
        with open(upload.name, "rb") as file:
            bundle = BundleInfo(
                manifest, hashlib.file_digest(file, "sha256").hexdigest(), file.tell()
            )
        with suppress(FileExistsError):
            os.link(upload.name, self.path(bundle))
        write_secret(self._folder / f"{manifest.architecture}.json", msgspec.json.encode(bundle))
        for old in set(self._folder.glob(f"{manifest.architecture}-*")) - {self.path(bundle)}:
            old.unlink()
        return bundle


def _read_manifest(path: str) -> Manifest:
    try:
        with tarfile.open(path, "r:gz") as archive:
            first = archive.next()
            text = archive.extractfile(first) if first and first.name == MANIFEST else None
            if text is None:
                raise tarfile.ReadError(f"it does not start with {MANIFEST}")
            manifest = msgspec.json.decode(text.read(64 * KB), type=Manifest)
            archive.getmembers()  # finds out if it was cut short
            return manifest
    except (tarfile.TarError, EOFError, zlib.error, msgspec.DecodeError) as error:
        raise InvalidError(f"this is not an archive from `pilotage bundle`: {error}") from None


class PilotLogs:
    def __init__(self, folder: Path, retention: float) -> None:
        self._folder, self._retention = folder, retention
        self._swept_at = 0.0

    def put(self, pilot: str, text: bytes, *, from_batch: bool = False) -> None:
        self._folder.mkdir(exist_ok=True)
        write_secret(self._folder / f"{pilot}.{'batch' if from_batch else 'log'}", text)
        if (now := time.time()) - self._swept_at > HOUR:
            self._swept_at = now
            for path in self._folder.iterdir():
                with suppress(FileNotFoundError):
                    if path.stat().st_mtime < now - self._retention:
                        path.unlink()

    def get(self, pilot: str) -> PilotLog:
        paths = [self._folder / f"{pilot}.{kind}" for kind in ("log", "batch")]
        log, output = (p.read_text("utf-8", "replace") if p.exists() else "" for p in paths)
        if not log and not output:
            raise NotFoundError(f"central has no log of the pilot {pilot}")
        return PilotLog(pilot, log, output)
