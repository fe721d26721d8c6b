"""root:// URLs. Needs the extra `xrootd`."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO
from urllib.parse import urlsplit

from fsspec_xrootd import XRootDFileSystem

from pilotage_common.storage.access import SILENCE_SECONDS, Keys, Progress, Sink, pour
from pilotage_common.units import MB

_CHUNK = 8 * MB
# The library gives its error numbers only as text.
_LASTING = {r"\[3011\]": FileNotFoundError, r"\[3010\]|Auth failed": PermissionError}


class _FileSystem(XRootDFileSystem):
    """Keeps the URL's own scheme, where the base would turn roots:// into root://."""

    def __init__(self, url: str) -> None:
        self._origin = "{0.scheme}://{0.netloc}".format(urlsplit(url))
        super().__init__(urlsplit(url).netloc, locate_all_sources=False, timeout=SILENCE_SECONDS)
        self._myclient = type(self._myclient)(self._origin)

    def unstrip_protocol(self, name: str) -> str:
        return f"{self._origin}/{name}"


class Access:
    def __init__(self, url: str, keys: Keys) -> None:
        self._files, self._keys = _FileSystem(url), keys

    def read(self, url: str, sink: Sink) -> None:
        with self._session(), self._files.open(_path(url), "rb", cache_type="none") as file:
            # The server's size bounds each read, which the library leaves to its caller.
            pour(lambda most: file.read(min(most, file.size - file.loc)), sink, size=_CHUNK)

    def write(self, url: str, file: BinaryIO, size: int, progress: Progress) -> None:
        with self._session():
            self._files.makedirs(_path(url).rpartition("/")[0] or "/", exist_ok=True)
            with self._files.open(_path(url), "wb") as copy:
                pour(file.read, copy.write, progress, _CHUNK)

    def remove(self, url: str) -> None:
        with self._session():
            self._files.rm_file(_path(url))

    @contextmanager
    def _session(self) -> Iterator[None]:
        """The library takes credentials only from files that the environment names."""
        given = {"BEARER_TOKEN_FILE": self._keys.token, "X509_USER_PROXY": self._keys.proxy}
        before = {name: os.environ.get(name) for name, value in given.items() if value}
        with tempfile.TemporaryDirectory() as folder:
            for name in before:
                (path := Path(folder, name)).touch(0o600)
                path.write_text(given[name])
                os.environ[name] = str(path)
            try:
                yield
            except OSError as error:
                kinds = (kind for sign, kind in _LASTING.items() if re.search(sign, str(error)))
                raise next(kinds, ConnectionError)(str(error).strip()) from None
            finally:
                for name, value in before.items():
                    del os.environ[name]
                    os.environ.update({name: value} if value else {})


def _path(url: str) -> str:
    return "/" + url.split("/", 3)[-1].lstrip("/")
