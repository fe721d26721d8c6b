"""What a user deposits so that their jobs can reach storage."""

from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.units import KB


class Kind(StrEnum):
    TOKEN = "token"
    PROXY = "proxy"
    SECRET = "secret"


class Deposit(Struct, frozen=True):
    kind: Kind
    value: Annotated[str, Meta(max_length=64 * KB)] = ""  # "" where it is only being listed
    expires_at: float | None = None
    # A token goes only to these and to the storage elements, since whoever gets it can use it.
    hosts: Annotated[tuple[Annotated[str, Meta(max_length=255)], ...], Meta(max_length=100)] = ()

    def __repr__(self) -> str:
        return f"Deposit({self.kind}, expires_at={self.expires_at})"

    def expired(self, now: float) -> bool:
        return self.expires_at is not None and self.expires_at <= now


Deposits = tuple[Deposit, ...]
