"""A profile: where central is, how to recognise it, and the caller's credential."""

import ssl
import time
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pilotage_common.errors import InvalidError
from pilotage_common.toml_files import read_toml

Token = Annotated[str, Meta(pattern=r"^[!-~]*(?!\n)$")]


class Refresh(Struct, frozen=True):
    """How to get a new access token from an OIDC issuer."""

    endpoint: str
    client_id: str
    token: str
    audience: str
    authority: str = ""


class Profile(Struct, frozen=True, kw_only=True):
    format: Annotated[int, Meta(le=1)] = 1
    name: str
    urls: Annotated[tuple[Annotated[str, Meta(pattern="^https://")], ...], Meta(min_length=1)]
    token: Token = ""  # if empty, a bearer token is looked for
    authority: str  # the certificates of the CAs, as PEM
    system_authorities: bool = False  # central has a certificate from a CA that the system trusts
    renew_at: float | None = None  # when the client replaces the token, by its own clock
    refresh: Refresh | None = None  # without it, central renews the token

    def __repr__(self) -> str:
        return f"Profile(name={self.name!r}, urls={self.urls!r})"

    @property
    def is_due(self) -> bool:
        return self.renew_at is not None and self.renew_at <= time.time()

    def as_text(self) -> str:
        heading = "# A Pilotage profile. Keep it private: whoever has it acts in your name.\n"
        given = {name: value for name, value in msgspec.to_builtins(self).items() if value}
        return heading + msgspec.toml.encode(given).decode()

    def tls_context(self) -> ssl.SSLContext:
        """Trusts only the CAs that the profile names."""
        if not self.authority:
            raise InvalidError("the profile's `authority` is empty")
        try:
            context = ssl.create_default_context(cadata=self.authority)
        except (ssl.SSLError, TypeError) as error:
            raise InvalidError(f"the profile's `authority` is not a certificate: {error}") from None
        if self.system_authorities:
            context.load_default_certs()
        return context


def read_profile(path: Path) -> Profile:
    return read_toml(path, Profile)
