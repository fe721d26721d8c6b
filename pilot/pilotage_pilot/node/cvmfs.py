"""Finds the CVMFS repositories that work on this node."""

import os
import re
from pathlib import Path

from pilotage_pilot.node.small_files import read_text, split_fields
from pilotage_pilot.node.tools import run_tools

# The automounter lists a repository only once it is in use, and a site need not list any.
_USUAL = ("alice.cern.ch", "atlas.cern.ch", "cms.cern.ch", "lhcb.cern.ch", "sft.cern.ch")


def working_repositories(root: Path = Path("/")) -> tuple[str, ...]:
    """Tries the mounted, the configured and the usual repositories."""
    top = root / "cvmfs"
    try:
        mounted = os.listdir(top)
    except OSError:
        return ()
    settings = split_fields(read_text(root / "etc/cvmfs/default.local"), "=")
    listed = re.findall(r"\w[\w.-]*", settings.get("cvmfs_repositories", "").partition("#")[0])
    configured = (name if "." in name else f"{name}.cern.ch" for name in listed)
    names = sorted({*mounted, *configured, *_USUAL})
    # A broken mount can block its reader for good, so other processes do the reading.
    listings = run_tools([("ls", f"{top / name}/") for name in names])
    return tuple(
        name
        for name, listing in zip(names, listings, strict=True)
        if isinstance(listing, str) and listing
    )
