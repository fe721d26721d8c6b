"""Where the caller's profile is."""

import os
import sys
from pathlib import Path

from pilotage_common.errors import InvalidError

AnyPath = str | os.PathLike[str]


def default_profile() -> Path:
    variable = "APPDATA" if sys.platform == "win32" else "XDG_CONFIG_HOME"
    folder = os.environ.get(variable) or os.path.expanduser("~/.config")
    return Path(folder, "pilotage", "profile.toml")


def profile_path(given: AnyPath | None) -> Path:
    if named := given or os.environ.get("PILOTAGE_PROFILE"):
        return Path(named)
    if not os.path.exists(default := default_profile()):
        raise InvalidError(
            "there is no profile to say where central is: pass --profile FILE, set "
            f"PILOTAGE_PROFILE, or save yours as {default}. `pilotage run` needs none"
        )
    return default
