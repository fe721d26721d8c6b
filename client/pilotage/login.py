"""Makes a profile from central's address, and keeps its token fresh."""

import secrets
import ssl
import time
from collections.abc import Callable
from contextlib import closing
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

import msgspec
from msgspec import structs

from pilotage import oidc
from pilotage.connection import Connection, dial
from pilotage_common.api import PREFIX
from pilotage_common.errors import InvalidError, RefusedError, UnreachableError
from pilotage_common.identities import (
    Granted,
    Identity,
    IssuerOffer,
    LoginOffer,
    Redemption,
    Renewal,
    fingerprint,
    token_hash,
)
from pilotage_common.profiles import Profile, read_profile
from pilotage_common.secret_files import write_secret
from pilotage_common.units import MB

Tell = Callable[[str], None]


class _Link(NamedTuple):
    """URL[#FINGERPRINT[:INVITATION]]"""

    url: str
    fingerprint: str
    invitation: str

    @classmethod
    def parse(cls, text: str) -> "_Link":
        url, _, rest = text.strip().partition("#")
        url = url.rstrip("/") if "://" in url else f"https://{url}"
        if not url.startswith("https://") or "/" in url.removeprefix("https://"):
            raise InvalidError(f"{url!r} is not an address like https://grid.example.org:8470")
        return cls(url, *rest.partition(":")[::2])


def log_in(
    link: str,
    path: Path,
    *,
    issuer: str | None = None,
    bearer: bool = False,
    tell: Tell = print,
    confirm: Callable[[str], bool] = lambda question: False,
) -> Identity:
    """Writes a profile to `path`. `confirm` is asked about a CA that nothing else vouches for."""
    parsed = _Link.parse(link)
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with closing(Connection(_first_contact(parsed, confirm), tell)) as connection:
        offer = connection.call("GET", "/login", LoginOffer, anonymous=True)
        profile = _trusting(offer, (parsed.url, *offer.urls))
        if parsed.invitation:
            token = secrets.token_urlsafe(32)
            request = Redemption(token_hash(token), parsed.invitation)
            granted = connection.call("POST", "/login", Granted, request, anonymous=True)
            profile = _with_token(profile, token, granted.seconds)
        elif not bearer:
            tokens, refresh = oidc.device_flow(_chosen(offer, issuer), tell)
            profile = structs.replace(profile, token=tokens.access_token, refresh=refresh)
            if refresh:
                profile = _with_token(profile, tokens.access_token, tokens.expires_in)
            else:
                tell("the issuer gave no refresh token, so this login will not renew itself")
    with closing(Connection(profile, tell)) as connection:
        identity = connection.call("GET", "/identity", Identity)
    _save(structs.replace(profile, name=identity.user.name), path)
    return identity


def renewed(profile: Profile, path: Path | None) -> Profile:
    """Returns the profile with a fresh token, and saves it."""
    if path and (saved := read_profile(path)).token != profile.token:
        profile = saved  # another command has renewed it
        if not profile.is_due:
            return profile
    if refresh := profile.refresh:
        tokens = oidc.refreshed(refresh)
        refresh = structs.replace(refresh, token=tokens.refresh_token or refresh.token)
        fresh = _with_token(profile, tokens.access_token, tokens.expires_in)
        fresh = structs.replace(fresh, refresh=refresh)
    else:
        token = secrets.token_urlsafe(32)
        with closing(Connection(structs.replace(profile, renew_at=None), lambda _: None)) as old:
            granted = old.call("POST", "/login/renewal", Granted, Renewal(token_hash(token)))
        fresh = _with_token(profile, token, granted.seconds)
    if path:
        _save(fresh, path)
    return fresh


def _with_token(profile: Profile, token: str, seconds: float) -> Profile:
    # Central's tokens can be renewed only while they are good, so that is done early.
    share = 0.75 if profile.refresh else 0.1
    return structs.replace(profile, token=token, renew_at=time.time() + seconds * share)


def _save(profile: Profile, path: Path) -> None:
    write_secret(path.resolve(), profile.as_text().encode())


def _trusting(offer: LoginOffer, urls: tuple[str, ...]) -> Profile:
    return Profile(
        name="",
        urls=tuple(dict.fromkeys(urls)),
        authority=offer.authority,
        system_authorities=offer.system_authorities,
    )


def _first_contact(link: _Link, confirm: Callable[[str], bool]) -> Profile:
    """Returns a profile without a token, whose CAs are known to be central's."""
    tls, vouched = ssl.create_default_context(), True
    try:
        offer = _read_offer(link.url, tls)
    except ssl.SSLCertVerificationError:
        # Nothing is sent but the question, and the answer counts only once its fingerprint does.
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        offer, vouched = _read_offer(link.url, tls), False
    found = fingerprint(offer)
    if link.fingerprint and link.fingerprint != found:
        raise RefusedError(
            f"{link.url} has the fingerprint {found}, and not {link.fingerprint}: either the link "
            "is outdated, or this is not your central"
        )
    question = f"{link.url} has the fingerprint {found}. Is that what its operator publishes?"
    if not (link.fingerprint or vouched or confirm(question)):
        raise RefusedError(
            f"nothing vouches for {link.url}, whose fingerprint is {found}: ask its operator for "
            "the link that `pilotage admin login-url` prints"
        )
    # The system's CAs would also vouch for any address that an impostor had put in the offer.
    return _trusting(offer, (link.url, *(() if offer.system_authorities else offer.urls)))


def _read_offer(url: str, tls: ssl.SSLContext) -> LoginOffer:
    try:
        with closing(dial(url, tls)) as http:
            http.request("GET", f"{PREFIX}/login")
            return msgspec.json.decode(http.getresponse().read(MB), type=LoginOffer)
    except ssl.SSLCertVerificationError:
        raise
    except (OSError, HTTPException, UnicodeError, OverflowError) as error:
        raise UnreachableError(f"cannot reach {url}: {error}") from None
    except msgspec.DecodeError:
        raise RefusedError(f"{url} does not answer as a Pilotage central does") from None


def _chosen(offer: LoginOffer, name: str | None) -> IssuerOffer:
    if not offer.issuers:
        raise RefusedError(
            "this central has no issuer to log in at: ask an admin for an invitation, or pass "
            "--bearer if you have a token"
        )
    matching = [each for each in offer.issuers if name in (None, each.name)]
    if len(matching) != 1:
        names = ", ".join(each.name for each in offer.issuers)
        raise InvalidError(f"choose an issuer with --issuer: {names}")
    return matching[0]
