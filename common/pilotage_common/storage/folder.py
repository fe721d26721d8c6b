"""file: URLs, which lead to a folder that the machines share."""

import os
import stat
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from pilotage_common.addresses import local_path
from pilotage_common.storage.access import Keys, Progress, Sink, pour


class Access:
    def __init__(self, url: str, keys: Keys) -> None:
        pass

    def read(self, url: str, sink: Sink) -> None:
        path = local_path(url)
        if not stat.S_ISREG(os.stat(path).st_mode):  # a pipe or a device might never end
            raise IsADirectoryError("it is not a plain file")
        with open(path, "rb") as file:
            pour(file.read, sink)

    def write(self, url: str, file: BinaryIO, size: int, progress: Progress) -> None:
        """Readers see the old file, or all of the new."""
        path = Path(local_path(url))
        if path.exists() and not path.is_file():
            raise IsADirectoryError("it is not a plain file; end a folder's address with '/'")
        _make_folder(path.parent)
        partial = path.with_name(f".pilotage-{os.urandom(8).hex()}")
        try:
            with partial.open("xb") as copy:
                pour(file.read, copy.write, progress)
                copy.flush()
                os.fsync(copy.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    def remove(self, url: str) -> None:
        os.unlink(local_path(url))


def _make_folder(folder: Path) -> None:
    """Under a folder that several accounts write in, a new one stays open to them."""
    if not folder.exists():
        _make_folder(folder.parent)
        with suppress(FileExistsError):
            folder.mkdir()
            if (mode := folder.parent.stat().st_mode) & (stat.S_ISVTX | stat.S_ISGID):
                folder.chmod(stat.S_IMODE(mode))
