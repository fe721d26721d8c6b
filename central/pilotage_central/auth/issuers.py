"""WLCG and OIDC bearer tokens: whom they name, and what they allow."""

import re
import ssl
import time
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
from msgspec import Meta, Struct

from pilotage_central.addresses import Addresses
from pilotage_central.auth.accounts import Accounts
from pilotage_common.api import Name, Role, User
from pilotage_common.errors import ForbiddenError, InvalidError, UnauthenticatedError
from pilotage_common.identities import ALL_SCOPES, IssuerOffer, Scope, token_hash
from pilotage_common.networks import is_protected

if TYPE_CHECKING:
    from pilotage_central.auth.issuer_keys import IssuerKeys

ANY_AUDIENCE = "https://wlcg.cern.ch/jwt/v1/any"

_ALGORITHMS = ["RS256", "ES256"]
_EARLY_SECONDS = 60  # by which an issuer's clock may be ahead; there is no grace after `exp`
_PLAIN_SUBJECT = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,39}")


class Issuer(Struct, frozen=True, forbid_unknown_fields=True):
    """One `[[issuers]]` of config.toml."""

    name: Annotated[str, Meta(pattern=r"^[a-z0-9][a-z0-9.-]*(?!\n)$", max_length=20)]
    url: str
    audiences: tuple[str, ...] = ()  # by default central's URLs and WLCG's "any"
    groups_claim: str = "wlcg.groups"
    groups: dict[str, Name] = {}  # from the issuer's names to ours
    default_group: Name | None = None  # admits those who are in none of `groups`
    users: dict[str, Name] = {}  # from subjects to accounts
    authority: str = ""  # a PEM file, for an issuer whose CA the system does not trust
    client_id: str | None = None  # a public client, for `pilotage login`
    login_scopes: tuple[str, ...] = ("openid", "offline_access", "wlcg.groups")

    def __post_init__(self) -> None:
        if not is_protected(self.url):
            raise ValueError("an issuer's `url` must be https")

    def name_of(self, subject: str) -> str:
        plain = subject if _PLAIN_SUBJECT.fullmatch(subject) else token_hash(subject)[:41]
        return self.users.get(subject) or f"{plain}@{self.name}"


class _Claims(Struct):
    sub: Annotated[str, Meta(min_length=1)]
    scope: str = ""
    version: str = msgspec.field(name="wlcg.ver", default="1.0")


class Issuers:
    def __init__(self, issuers: Sequence[Issuer], accounts: Accounts, addresses: Addresses) -> None:
        self._addresses = addresses
        self._issuers = {issuer.url: issuer for issuer in issuers}
        self._accounts = accounts
        self._keys: dict[str, IssuerKeys] = {}
        if issuers:
            from pilotage_central.auth import issuer_keys  # slow to import

            self._keys = {x.url: issuer_keys.IssuerKeys(x.url, x.authority) for x in issuers}

    async def identify(self, token: str) -> tuple[User, frozenset[Scope]]:
        """Takes central's own credentials too."""
        if token.count(".") != 2 or not token.startswith("ey"):
            return self._accounts.authenticate(token), ALL_SCOPES
        import jwt  # slow to import

        try:
            return self._authorise(*await self._verify(token))
        except jwt.ExpiredSignatureError:
            raise UnauthenticatedError("this token has expired: get a new one") from None
        except (jwt.PyJWTError, msgspec.ValidationError, UnicodeError) as error:
            raise UnauthenticatedError(f"this token is not valid: {error}") from None

    def could_name(self, name: str) -> bool:
        issuers = self._issuers.values()
        return any(name.endswith(f"@{x.name}") or name in x.users.values() for x in issuers)

    def offers(self) -> tuple[IssuerOffer, ...]:
        return tuple(
            IssuerOffer(
                x.name, x.url, x.client_id, x.login_scopes, self._audiences(x)[0], x.authority
            )
            for x in self._issuers.values()
            if x.client_id
        )

    def _audiences(self, issuer: Issuer) -> tuple[str, ...]:
        return issuer.audiences or (*self._addresses.all, ANY_AUDIENCE)

    async def _verify(self, token: str) -> tuple[Issuer, dict[str, Any]]:
        import jwt

        unverified = jwt.decode_complete(token, options={"verify_signature": False})
        header, url = unverified["header"], unverified["payload"].get("iss")
        if not isinstance(url, str) or url not in self._issuers:
            raise UnauthenticatedError(f"central does not trust the issuer {url!r:.200}")
        if header.get("alg") not in _ALGORITHMS or not header.get("kid"):
            raise UnauthenticatedError("a token must be signed by RS256 or ES256, and have a `kid`")
        issuer, key = self._issuers[url], await self._keys[url].get(header["kid"])
        try:
            claims = jwt.decode(
                token,
                key,
                _ALGORITHMS,
                options={"require": ["exp", "sub", "aud"]},
                audience=self._audiences(issuer),
                leeway=_EARLY_SECONDS,
            )
        except jwt.InvalidAudienceError:
            wanted = " or ".join(self._audiences(issuer))
            raise UnauthenticatedError(f"this token's audience is not {wanted}") from None
        if float(claims["exp"]) <= time.time():
            raise jwt.ExpiredSignatureError
        return issuer, claims

    def _authorise(self, issuer: Issuer, given: dict[str, Any]) -> tuple[User, frozenset[Scope]]:
        claims = msgspec.convert(given, _Claims)
        if claims.version.partition(".")[0] != "1":
            raise UnauthenticatedError(f"central does not know `wlcg.ver` {claims.version!r:.20}")
        name = issuer.name_of(claims.sub)
        if name in self._accounts.banned:
            raise UnauthenticatedError(f"an admin has revoked the access of {name}")
        theirs = msgspec.convert(given.get(issuer.groups_claim, []), list[str])
        groups = [issuer.groups[each] for each in theirs if each in issuer.groups]
        account = self._accounts.users.get(name)
        if account and account.role not in (Role.USER, Role.ADMIN):
            raise ForbiddenError(f"{name} is not a person's account")
        asked = claims.scope.split()
        # A token that lists capabilities has those and no others, whatever its groups.
        if any(each.startswith(("compute.", "storage.")) for each in asked):
            scopes = frozenset(scope for scope in Scope if scope in asked)
        elif groups or account or issuer.default_group:
            scopes = ALL_SCOPES
        else:
            raise ForbiddenError(
                f"the token of {name} has no compute.* scope, and no group that central admits"
            )
        user = account or User(name)
        groups = [*groups, *user.groups] or list(filter(None, [issuer.default_group]))
        return msgspec.structs.replace(user, groups=tuple(dict.fromkeys(groups))), scopes


def with_authorities(issuers: Sequence[Issuer], config: Path) -> tuple[Issuer, ...]:
    """Checks the list, and puts the content of each `authority` in place of its path."""
    if len({x.name for x in issuers}) < len(issuers) or len({x.url for x in issuers}) < len(
        issuers
    ):
        raise InvalidError(f"{config}: two `issuers` have the same name or URL")
    loaded = []
    for issuer in issuers:
        try:
            pem = issuer.authority and (config.parent / issuer.authority).read_text()
            if pem:
                ssl.create_default_context(cadata=pem)
        except (OSError, ValueError, TypeError) as error:
            raise InvalidError(f"{config}: the `authority` of {issuer.name}: {error}") from None
        loaded.append(msgspec.structs.replace(issuer, authority=pem))
    return tuple(loaded)
