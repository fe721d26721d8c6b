"""Tests the node before the pilot asks for work, so that a broken one fails no job."""

import os
import tempfile
from pathlib import Path

from pilotage_common.errors import RefusedError
from pilotage_common.units import KB
from pilotage_pilot.node.tools import ToolError, run_tool


def check_node(folder: Path, site_test: str) -> None:
    """`site_test` is shell text, or empty."""
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            file.write(os.urandom(64 * KB))
            file.flush()
        if os.statvfs(folder).f_flag & os.ST_NOEXEC:
            raise OSError(0, "it is mounted noexec")
    except OSError as error:
        raise RefusedError(f"the node fails its test: {folder}: {error.strerror}") from None
    try:
        if site_test:
            run_tool("/bin/sh", "-c", site_test)
    except ToolError as error:
        raise RefusedError(f"the node fails its test: {error}") from None
