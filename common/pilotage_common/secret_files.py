"""Files that only their owner may read, and that appear whole or not at all."""

import os
import tempfile
from collections.abc import Iterable
from pathlib import Path


def write_secret(path: Path, content: bytes | Iterable[bytes], *, replace: bool = True) -> None:
    """Without `replace`, raises FileExistsError if the file is there."""
    descriptor, partial = tempfile.mkstemp(dir=path.parent)
    try:
        with open(descriptor, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            file.flush()
            os.fsync(descriptor)
        (os.replace if replace else os.link)(partial, path)
    finally:
        Path(partial).unlink(missing_ok=True)
