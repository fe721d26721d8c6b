"""Users' storage credentials: encrypted in the store, under a key that is not in it."""

import base64
import logging
import os
import re
from collections.abc import Sequence
from pathlib import Path

import msgspec
from cryptography import x509
from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from msgspec import Struct, msgpack, structs

from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, pages
from pilotage_central.store.journal import Journal
from pilotage_common.credentials import Deposit, Deposits, Kind
from pilotage_common.errors import InvalidError
from pilotage_common.secret_files import write_secret

log = logging.getLogger(__name__)

_NONCE = 12
_LAST_DATE = 253402214400  # in the year 9999


class Vault:
    """Changes take effect at once. Await the journal before telling anyone of them."""

    def __init__(self, journal: Journal, key_file: Path, element_hosts: Sequence[str]) -> None:
        self.deposits: dict[str, Deposits] = {}  # by owner, none of them empty
        self._journal, self._key_file, self._element_hosts = journal, key_file, element_hosts

    async def load(self, engine: Engine) -> None:
        async for rows in pages(engine, layout.DEPOSITS):
            for key, row in rows:
                owner = key.removeprefix(layout.DEPOSITS).decode()
                try:
                    plain = self._cipher().decrypt(row[:_NONCE], row[_NONCE:], key)
                except (InvalidTag, ValueError):
                    log.error("%s does not open the credentials of %s", self._key_file, owner)
                else:
                    self.deposits[owner] = msgpack.decode(plain, type=Deposits)

    def for_transfers(self, owner: str) -> Deposits:
        return tuple(
            structs.replace(each, hosts=(*each.hosts, *self._element_hosts))
            for each in self.deposits.get(owner, ())
        )

    def put(self, owner: str, deposit: Deposit) -> None:
        """A renewal that names no hosts keeps those of the last."""
        held = {each.kind: each for each in self.deposits.get(owner, ())}
        hosts = deposit.hosts or held.get(deposit.kind, deposit).hosts
        held[deposit.kind] = _examined(structs.replace(deposit, hosts=tuple(map(str.lower, hosts))))
        self._save(owner, tuple(held.values()))

    def remove(self, owner: str, kind: Kind) -> None:
        self._save(owner, tuple(d for d in self.deposits.get(owner, ()) if d.kind is not kind))

    def remove_all(self, owner: str) -> None:
        if owner in self.deposits:
            self._save(owner, ())

    def _save(self, owner: str, deposits: Deposits) -> None:
        key, nonce = layout.DEPOSITS + owner.encode(), os.urandom(_NONCE)
        sealed = nonce + self._cipher().encrypt(nonce, msgpack.encode(deposits), key)
        self._journal.write({key: sealed if deposits else None})
        self.deposits[owner] = deposits
        if not deposits:
            del self.deposits[owner]

    def _cipher(self) -> AESGCM:
        if not self._key_file.exists():
            write_secret(self._key_file, AESGCM.generate_key(256), replace=False)
        return AESGCM(self._key_file.read_bytes())


class _Claims(Struct):
    exp: float | None = None


def _examined(deposit: Deposit) -> Deposit:
    """Refuses what is not of its kind, and reads when it ends."""
    value, own_end = deposit.value, None
    if not value.strip():
        raise InvalidError(f"the {deposit.kind} is empty")
    if odd := [each for each in deposit.hosts if not re.fullmatch(r"[\w.-]+|[0-9a-f:]+", each)]:
        raise InvalidError(f"{odd[0]!r} is not a host's name: write it like se.example.org")
    if deposit.kind is Kind.TOKEN:
        if not re.fullmatch("[!-~]+", value := value.strip()):
            raise InvalidError("a token is one word of ASCII, and this is not")
        own_end = _token_end(value)
    elif deposit.kind is Kind.PROXY:
        own_end = _proxy_end(value.encode())
    ends = [each for each in (own_end, deposit.expires_at) if each is not None]
    end = min(max(0, min(ends)), _LAST_DATE) if ends else None
    return structs.replace(deposit, value=value, expires_at=end)


def _token_end(token: str) -> float | None:
    """None unless it is a JWT. Whether it is genuine is for the storage to judge."""
    try:
        _, claims, _ = token.split(".")
        return msgspec.json.decode(base64.urlsafe_b64decode(claims + "=="), type=_Claims).exp
    except (ValueError, msgspec.DecodeError, RecursionError):
        return None


def _proxy_end(text: bytes) -> float:
    try:
        chain = x509.load_pem_x509_certificates(text)
        if load_pem_private_key(text, None).public_key() == chain[0].public_key():
            return min(each.not_valid_after_utc for each in chain).timestamp()
    except (ValueError, TypeError):
        pass
    raise InvalidError("a proxy is a PEM file with a certificate and its unencrypted key")
