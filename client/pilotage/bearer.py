"""WLCG bearer token discovery."""

import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path

from pilotage_common.errors import InvalidError

_SHARED_FOLDER = "/tmp"  # by the standard, whatever TMPDIR says
_TOKEN = re.compile(rb"[A-Za-z0-9._~+/-]+=*")  # RFC 6750
_LONGEST = 8000  # what fits in a header


def discover_token() -> str:
    for place, content in _candidates():
        if token := content.strip():
            if len(token) > _LONGEST or not _TOKEN.fullmatch(token):
                raise InvalidError(f"{place} does not hold a bearer token")
            return token.decode()
    raise InvalidError(
        "the profile has no `token`, and there is no bearer token in $BEARER_TOKEN, "
        "$BEARER_TOKEN_FILE, $XDG_RUNTIME_DIR/bt_u$UID or /tmp/bt_u$UID"
    )


def _candidates() -> Iterator[tuple[str, bytes]]:
    yield "$BEARER_TOKEN", os.fsencode(os.environ.get("BEARER_TOKEN", ""))
    if named := os.environ.get("BEARER_TOKEN_FILE"):
        yield named, _read(Path(named))
    if sys.platform != "win32":
        user = os.geteuid()
        for folder in filter(None, (os.environ.get("XDG_RUNTIME_DIR"), _SHARED_FOLDER)):
            path = Path(folder, f"bt_u{user}")
            # Anyone can make a file in /tmp, and our jobs would then be submitted as theirs.
            if path.exists() and path.stat().st_uid == user:
                yield str(path), _read(path)


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(2 * _LONGEST)
    except FileNotFoundError:
        return b""
    except OSError as error:
        raise InvalidError(f"cannot read the bearer token {path}: {error.strerror}") from None
