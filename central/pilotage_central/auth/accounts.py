"""Users, their groups and their credentials. Only a credential's hash is stored."""

import secrets
import time
from collections import Counter
from collections.abc import Callable, Sequence

from msgspec import Struct, structs
from msgspec.msgpack import decode, encode

from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.store import layout
from pilotage_central.store.engine import Engine, pages
from pilotage_central.store.journal import Journal
from pilotage_common.api import Group, Imported, Role, User, UserInfo
from pilotage_common.errors import (
    ForbiddenError,
    InvalidError,
    NotFoundError,
    RefusedError,
    UnauthenticatedError,
)
from pilotage_common.identities import token_hash

DEFAULT_GROUP = "default"

_BANNED = b"banned/"
_MAX_RENEWALS = 8  # of one credential that are good at once, as when commands race to renew it


class Credential(Struct, frozen=True, omit_defaults=True):
    id: str
    user: str
    hash: str
    expires_at: float | None = None
    lifetime: float | None = None  # of the tokens that it may be traded for
    origin: str | None = None  # the credential that it renews, by whose id it is shown and revoked
    invitation: bool = False  # it is good for nothing but being traded, once
    traded_for: str | None = None  # the hash that an invitation was used for

    @property
    def expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= time.time()

    @property
    def family(self) -> str:
        return self.origin or self.id


def may_control(user: User, submission: SubmissionRecord) -> bool:
    return (
        user.role is Role.ADMIN or user.name == submission.owner or submission.group in user.manages
    )


def charged_group(user: User, wanted: str | None) -> str:
    groups = user.groups or (DEFAULT_GROUP,)
    if wanted is None or wanted in groups or user.role is Role.ADMIN:
        return wanted or groups[0]
    raise ForbiddenError(f"{user.name} is not in the group {wanted!r}, only in {', '.join(groups)}")


class Accounts:
    """Changes take effect at once. Await the journal before telling anyone of them."""

    def __init__(self, journal: Journal) -> None:
        self.users: dict[str, User] = {}
        self.banned: set[str] = set()  # names under which issuers' tokens are refused
        self._credentials: dict[str, Credential] = {}  # by hash
        self._journal = journal
        self.find_elsewhere: Callable[[str], User | None] = lambda token: None  # supplied pilots

    async def load(self, engine: Engine) -> None:
        async for rows in pages(engine, layout.USERS):
            self.users |= {user.name: user for _, row in rows for user in [decode(row, type=User)]}
        async for rows in pages(engine, layout.CREDENTIALS):
            for _, row in rows:
                credential = decode(row, type=Credential)
                self._credentials[credential.hash] = credential
        async for rows in pages(engine, _BANNED):
            self.banned |= {key.removeprefix(_BANNED).decode() for key, _ in rows}

    def find(self, token: str) -> User | None:
        credential = self._credentials.get(token_hash(token))
        if credential is None or credential.invitation or credential.expired:
            return self.find_elsewhere(token)
        return self.users[credential.user]

    def authenticate(self, token: str) -> User:
        if user := self.find(token):
            return user
        if not token:
            raise UnauthenticatedError("this needs a credential: use a profile, or log in")
        if (known := self._credentials.get(token_hash(token))) and known.expired:
            raise UnauthenticatedError("this credential has expired: ask for a new one")
        raise UnauthenticatedError(
            "central does not know this credential, or it was revoked: ask for a new profile"
        )

    def get(self, name: str) -> User:
        if name not in self.users:
            raise NotFoundError(f"there is no user {name!r}")
        return self.users[name]

    def put(self, users: Sequence[User], by: User | None = None) -> Imported:
        """Adds or updates them all, or none. Credentials stay as they are."""
        if twice := [name for name, n in Counter(user.name for user in users).items() if n > 1]:
            raise InvalidError(f"the user {twice[0]!r} is listed twice")
        if by and any(user.name == by.name and user.role is not Role.ADMIN for user in users):
            raise RefusedError("you cannot give up your own admin role: ask another admin")
        added, changed, unchanged = list[str](), list[str](), list[str]()
        for user in users:
            old = self.users.get(user.name)
            (added if old is None else unchanged if old == user else changed).append(user.name)
            self.users[user.name] = user
            self._journal.write({layout.USERS + user.name.encode(): encode(user)})
        return Imported(tuple(added), tuple(changed), tuple(unchanged))

    def remove(self, name: str, by: User) -> None:
        if name == by.name:
            raise RefusedError("you cannot remove yourself: ask another admin")
        self.revoke(name)
        del self.users[name]
        self._journal.write({layout.USERS + name.encode(): None})

    def remove_group(self, name: str) -> None:
        if all(group.name != name for group in self.groups()):
            raise NotFoundError(f"there is no group {name!r}")

        def without(groups: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(group for group in groups if group != name)

        users = self.users.values()
        self.put([User(u.name, u.role, without(u.groups), without(u.manages)) for u in users])

    def issue(
        self, name: str, good_for: float | None = None, *, invites_for: float | None = None
    ) -> tuple[str, str]:
        """Returns a new credential's id and its token.

        With `invites_for` it is an invitation, to be traded for tokens that last that long.
        """
        id = secrets.token_hex(6)
        token = f"{id}.{secrets.token_urlsafe(32)}"
        end = None if good_for is None else time.time() + good_for
        invites, user = invites_for is not None, self.get(name).name
        self._keep(Credential(id, user, token_hash(token), end, invites_for, invitation=invites))
        self.ban(name, False)
        return id, token

    def redeem(self, invitation: str, hash: str) -> Credential:
        found = self._credentials.get(token_hash(invitation))
        if not (found and found.invitation) or found.expired:
            raise UnauthenticatedError(
                "this invitation has expired or was revoked: ask for another"
            )
        if found.traded_for not in (None, hash):
            raise UnauthenticatedError(
                "this invitation has been used: if not by you, tell an admin"
            )
        granted = self._trade(found, hash)
        self._keep(structs.replace(found, traded_for=hash))
        return granted

    def renew(self, token: str, hash: str) -> Credential:
        """The old token stays good until its own end, for the commands that are using it."""
        found = self._credentials.get(token_hash(token))
        if not (found and found.lifetime):
            raise RefusedError("only a credential from `pilotage login` can be renewed")
        return self._trade(found, hash)

    def revoke(self, name: str, id: str | None = None) -> None:
        """Revokes one of a user's credentials, or all of them and their issuer's tokens too."""
        user = self.get(name)
        theirs = [each for each in self._credentials.values() if each.user == user.name]
        chosen = [each for each in theirs if id in (None, each.family)]
        if id and not chosen:
            raise NotFoundError(f"{name} has no credential {id!r}")
        for credential in chosen:
            self._drop(credential)
        if id is None:
            self.ban(name)

    def ban(self, name: str, banned: bool = True) -> None:
        if banned != (name in self.banned):
            self.banned ^= {name}
            self._journal.write({_BANNED + name.encode(): b"" if banned else None})

    def forget_expired(self, before: float) -> None:
        for credential in list(self._credentials.values()):
            if (credential.expires_at or before) < before:
                self._drop(credential)

    def listing(self) -> list[UserInfo]:
        ids: dict[str, dict[str, None]] = {name: {} for name in sorted(self.users)}
        for credential in self._credentials.values():
            if not credential.expired:
                ids[credential.user][credential.family] = None
        return [UserInfo(self.users[name], tuple(each)) for name, each in ids.items()]

    def groups(self) -> list[Group]:
        users = [self.users[name] for name in sorted(self.users)]
        return [
            Group(
                name,
                tuple(user.name for user in users if name in user.groups),
                tuple(user.name for user in users if name in user.manages),
            )
            for name in sorted({name for user in users for name in (*user.groups, *user.manages)})
        ]

    def _trade(self, old: Credential, hash: str) -> Credential:
        if repeated := self._credentials.get(hash):
            if repeated.origin != old.family:
                raise InvalidError("the new token is not new")
            return repeated
        earlier = [each for each in self._credentials.values() if each.origin == old.family]
        for surplus in sorted(earlier, key=lambda each: each.expires_at or 0)[: 1 - _MAX_RENEWALS]:
            self._drop(surplus)
        end = time.time() + (old.lifetime or 0)
        new = Credential(secrets.token_hex(6), old.user, hash, end, old.lifetime, old.family)
        self._keep(new)
        return new

    def _keep(self, credential: Credential) -> None:
        self._credentials[credential.hash] = credential
        self._journal.write({layout.CREDENTIALS + credential.id.encode(): encode(credential)})

    def _drop(self, credential: Credential) -> None:
        del self._credentials[credential.hash]
        self._journal.write({layout.CREDENTIALS + credential.id.encode(): None})
