"""Central's folder, and the addresses under which it is known."""

import socket
from collections.abc import Sequence
from pathlib import Path
from urllib.parse import urlsplit

from pilotage_common.errors import InvalidError


class Home:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.config = self.root / "config.toml"
        self.private = self.root / "private"
        self.files = self.private / "files"
        self.cache = self.private / "files-cache"
        self.centrals = self.private / "centrals"
        self.database = self.private / "store.sqlite"
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            self.private.mkdir(mode=0o700, exist_ok=True)
        except OSError as error:
            raise InvalidError(f"cannot use {root} as a home: {error.strerror}") from None

    def profile(self, account: str) -> Path:
        return self.root / f"{account}.toml"

    def default_store(self) -> str:
        database = self.database
        if self.profile("admin").exists() and not database.exists():
            raise InvalidError(
                f"{self.root} has been used with another store. Name it with --store, or start "
                f"an empty queue with --store sqlite://{database}"
            )
        return f"sqlite://{database}"


def split_address(text: str) -> tuple[str, int | None]:
    """Reads "host", "host:port" or an https URL."""
    try:
        url = urlsplit(text if "://" in text else f"https://{text}")
        if url.scheme == "https" and url.hostname and url.path in ("", "/"):
            return url.hostname.encode("idna").decode(), url.port
    except ValueError:
        pass
    raise InvalidError(f"{text!r} is not an address like grid.example.org:8470 or its https URL")


def advertised_urls(advertise: Sequence[str], host: str, port: int) -> tuple[str, ...]:
    addresses = [
        (name, given or (443 if "://" in text else port))
        for text in advertise
        for name, given in [split_address(text)]
    ]
    addresses = addresses or [(socket.getfqdn() if host in ("0.0.0.0", "::") else host, port)]
    return tuple(
        f"https://[{name}]:{port}" if ":" in name else f"https://{name}:{port}"
        for name, port in addresses
    )
