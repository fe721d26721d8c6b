"""The bodies of the routes for logging in and for the audit log, and what a token may allow."""

import hashlib
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.api import User
from pilotage_common.spec import Digest


class Scope(StrEnum):
    """As in the WLCG token profile. A scope narrows what a role allows, and never widens it."""

    READ = "compute.read"
    CREATE = "compute.create"
    MODIFY = "compute.modify"
    CANCEL = "compute.cancel"


ALL_SCOPES = frozenset(Scope)


def token_hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Identity(Struct, frozen=True):
    user: User
    scopes: tuple[Scope, ...]


class IssuerOffer(Struct, frozen=True):
    """An issuer at which people can log in by the device flow."""

    name: str
    url: str
    client_id: str
    scopes: tuple[str, ...]
    audience: str
    authority: str = ""  # its CA as PEM, unless the system trusts it


class LoginOffer(Struct, frozen=True):
    urls: tuple[str, ...]
    authority: str
    system_authorities: bool
    issuers: tuple[IssuerOffer, ...]


def fingerprint(offer: LoginOffer) -> str:
    """Stands for the CAs that a profile will trust."""
    return token_hash(f"{offer.system_authorities:d}{offer.authority}")[:32]


class Invitation(Struct, frozen=True):
    user: str
    url: str  # what `pilotage login` takes
    expires_at: float


class Renewal(Struct, frozen=True):
    """The caller makes the new token and sends its hash, so the request is safe to repeat."""

    hash: Digest


class Redemption(Renewal, frozen=True):
    invitation: Annotated[str, Meta(max_length=200)]


class Granted(Struct, frozen=True):
    user: str
    seconds: float  # for which the new token is good


class AuditEntry(Struct, frozen=True, omit_defaults=True):
    number: int
    time: float
    user: str
    address: str
    action: str
    detail: str = ""
    status: int | None = None  # of HTTP; None if it is under way or central stopped meanwhile
