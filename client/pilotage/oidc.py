"""Tokens from an OIDC issuer: the device flow (RFC 8628), and refreshing."""

import ssl
import time
from collections.abc import Callable
from http.client import HTTPException
from typing import TypeVar
from urllib.parse import urlencode
from urllib.request import (
    HTTPHandler,
    HTTPSHandler,
    OpenerDirector,
    ProxyHandler,
)

import msgspec
from msgspec import Struct

from pilotage_common.errors import RefusedError, UnreachableError
from pilotage_common.identities import IssuerOffer
from pilotage_common.networks import is_protected, proxy_for
from pilotage_common.profiles import Refresh, Token
from pilotage_common.units import MB

_T = TypeVar("_T")

_DEVICE_GRANT = "urn:ietf:params:oauth:grant-type:device_code"
_ANSWER_SECONDS = 20
_SLOW_DOWN_SECONDS = 5


class Tokens(Struct):
    access_token: Token
    expires_in: float = 600
    refresh_token: str | None = None


class _Endpoints(Struct):
    token_endpoint: str
    device_authorization_endpoint: str


class _DeviceCode(Struct):
    device_code: str
    user_code: str
    verification_uri: str
    expires_in: float
    verification_uri_complete: str | None = None
    interval: float = 5


class _Refusal(Struct):
    error: str
    error_description: str = ""


class _IssuerError(RefusedError):
    def __init__(self, refusal: _Refusal) -> None:
        super().__init__(f"the issuer refuses: {refusal.error} {refusal.error_description}".strip())
        self.code = refusal.error


def device_flow(issuer: IssuerOffer, tell: Callable[[str], None]) -> tuple[Tokens, Refresh | None]:
    discovery = f"{issuer.url.rstrip('/')}/.well-known/openid-configuration"
    endpoints = _ask(discovery, issuer.authority, _Endpoints)
    client = {"client_id": issuer.client_id, "audience": issuer.audience}
    asking = client | {"scope": " ".join(issuer.scopes)}
    code = _ask(endpoints.device_authorization_endpoint, issuer.authority, _DeviceCode, asking)
    page = code.verification_uri_complete or code.verification_uri
    tell(f"Open {page} in a browser, and confirm the code {code.user_code}")
    polling = client | {"grant_type": _DEVICE_GRANT, "device_code": code.device_code}
    pause, deadline = max(code.interval, 0.1), time.monotonic() + code.expires_in
    while time.monotonic() + pause < deadline:
        time.sleep(pause)
        try:
            tokens = _ask(endpoints.token_endpoint, issuer.authority, Tokens, polling)
        except _IssuerError as error:
            if error.code not in ("authorization_pending", "slow_down"):
                raise
            pause += _SLOW_DOWN_SECONDS * (error.code == "slow_down")
        else:
            if not tokens.refresh_token:
                return tokens, None
            return tokens, Refresh(
                endpoints.token_endpoint,
                issuer.client_id,
                tokens.refresh_token,
                issuer.audience,
                issuer.authority,
            )
    raise RefusedError("the code was not confirmed in time: log in again")


def refreshed(refresh: Refresh) -> Tokens:
    form = {"grant_type": "refresh_token", "refresh_token": refresh.token}
    form |= {"client_id": refresh.client_id, "audience": refresh.audience}
    return _ask(refresh.endpoint, refresh.authority, Tokens, form)


def _ask(url: str, authority: str, kind: type[_T], form: dict[str, str] | None = None) -> _T:
    if not is_protected(url):
        raise RefusedError(f"the issuer's address {url} is not https")
    # Put together by hand, so that it follows no redirect and takes no status for an error.
    opener, proxy = OpenerDirector(), proxy_for(url)
    opener.add_handler(ProxyHandler({"https": proxy} if proxy else {}))
    opener.add_handler(HTTPSHandler(context=ssl.create_default_context(cadata=authority or None)))
    opener.add_handler(HTTPHandler())
    try:
        with opener.open(
            url, urlencode(form).encode() if form else None, _ANSWER_SECONDS
        ) as answer:
            body = answer.read(MB)
        if answer.status != 200:
            raise _IssuerError(msgspec.json.decode(body, type=_Refusal))
        return msgspec.json.decode(body, type=kind, strict=False)
    except (OSError, HTTPException) as error:
        raise UnreachableError(f"cannot reach the issuer at {url}: {error}") from None
    except msgspec.DecodeError as error:
        raise RefusedError(f"cannot use the answer of {url} ({answer.status}): {error}") from None
