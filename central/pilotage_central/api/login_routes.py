"""The routes by which a person gets a credential, and keeps it fresh."""

import time

from msgspec import Struct

from pilotage_central.api.edge import ADMINS, ANYONE, PEOPLE, Call, Route
from pilotage_central.auth.accounts import Credential
from pilotage_common.api import Name
from pilotage_common.errors import InvalidError
from pilotage_common.identities import (
    Granted,
    Identity,
    Invitation,
    LoginOffer,
    Redemption,
    Renewal,
    Scope,
    fingerprint,
)
from pilotage_common.units import DAY, KB

_INVITATION_SECONDS = 7 * DAY


class _Named(Struct):
    name: Name


async def offer(call: Call) -> LoginOffer:
    profile, issuers = call.make_profile("", ""), call.central.issuers.offers()
    return LoginOffer(profile.urls, profile.authority, profile.system_authorities, issuers)


async def invite(call: Call) -> Invitation:
    central, name = call.central, call.query(_Named).name
    if central.accounts.get(name).role not in PEOPLE:
        raise InvalidError(f"{name} is not a person's account: give it a profile instead")
    lifetime = float(central.settings.login_lifetime)
    id, secret = central.accounts.issue(name, _INVITATION_SECONDS, invites_for=lifetime)
    call.notes.append(f"credential {id}")
    await central.journal.settled()
    known = await offer(call)
    url = f"{call.central.addresses.own[0]}#{fingerprint(known)}:{secret}"
    return Invitation(name, url, time.time() + _INVITATION_SECONDS)


async def redeem(call: Call) -> Granted:
    if (call.request.content_length or KB) >= KB:  # strangers must not make us hold much
        raise InvalidError("this request must state its length, which is under 1 KB")
    request = await call.body(Redemption)
    return await _granted(call, call.central.accounts.redeem(request.invitation, request.hash))


async def renew(call: Call) -> Granted:
    request = await call.body(Renewal)
    return await _granted(call, call.central.accounts.renew(call.token, request.hash))


async def identity(call: Call) -> Identity:
    return Identity(call.user, tuple(scope for scope in Scope if scope in call.scopes))


async def _granted(call: Call, credential: Credential) -> Granted:
    call.central.accounts.forget_expired(time.time() - 30 * DAY)
    await call.central.journal.settled()
    return Granted(credential.user, (credential.expires_at or 0) - time.time())


ROUTES = [
    Route("GET", "/login", ANYONE, offer),
    Route("POST", "/login", ANYONE, redeem),
    Route("POST", "/login/renewal", PEOPLE, renew),
    Route("GET", "/identity", PEOPLE, identity),
    Route("POST", "/users/{name}/invitations", ADMINS, invite),
]
