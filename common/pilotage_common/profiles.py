"""A profile: where central is, how to recognise it, and the caller's credential."""

import ssl
from pathlib import Path
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from pilotage_common.errors import InvalidError
from pilotage_common.toml_files import read_toml


class Profile(Struct, frozen=True, kw_only=True):
    format: Annotated[int, Meta(le=1)] = 1
    name: str
    urls: Annotated[tuple[Annotated[str, Meta(pattern="^https://")], ...], Meta(min_length=1)]
    token: Annotated[str, Meta(pattern="^[!-~]+$")]
    authority: str  # the CA's certificate, as PEM

    def __repr__(self) -> str:
        return f"Profile(name={self.name!r}, urls={self.urls!r})"

    def as_text(self) -> str:
        heading = "# A Pilotage profile. Keep it private: whoever has it acts in your name.\n"
        return heading + msgspec.toml.encode(self).decode()

    def tls_context(self) -> ssl.SSLContext:
        """Trusts central's own CA, and no other."""
        try:
            return ssl.create_default_context(cadata=self.authority)
        except (ssl.SSLError, TypeError) as error:
            raise InvalidError(f"the profile's `authority` is not a certificate: {error}") from None


def read_profile(path: Path) -> Profile:
    return read_toml(path, Profile)
