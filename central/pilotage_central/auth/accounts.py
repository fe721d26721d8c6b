"""Users, their groups and their credentials. Only a credential's hash is stored."""

import hashlib
import secrets
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct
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

DEFAULT_GROUP = "default"


class Credential(Struct, frozen=True):
    id: str
    user: str
    hash: str


def may_control(user: User, submission: SubmissionRecord) -> bool:
    return (
        user.role is Role.ADMIN or user.name == submission.owner or submission.group in user.manages
    )


def charged_group(user: User, wanted: str | None) -> str:
    groups = user.groups or (DEFAULT_GROUP,)
    if wanted is None or wanted in groups or user.role is Role.ADMIN:
        return wanted or groups[0]
    raise ForbiddenError(f"{user.name} is not in the group {wanted!r}, only in {', '.join(groups)}")


def _hash(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


class Accounts:
    """Changes take effect at once. Await the journal before telling anyone of them."""

    def __init__(self, journal: Journal) -> None:
        self.users: dict[str, User] = {}
        self._credentials: dict[str, Credential] = {}  # by hash
        self._journal = journal

    async def load(self, engine: Engine) -> None:
        async for rows in pages(engine, layout.USERS):
            self.users |= {user.name: user for _, row in rows for user in [decode(row, type=User)]}
        async for rows in pages(engine, layout.CREDENTIALS):
            for _, row in rows:
                credential = decode(row, type=Credential)
                self._credentials[credential.hash] = credential

    def find(self, token: str) -> User | None:
        credential = self._credentials.get(_hash(token))
        return self.users[credential.user] if credential else None

    def authenticate(self, token: str) -> User:
        if user := self.find(token):
            return user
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

    def issue(self, name: str) -> tuple[str, str]:
        """Returns a new credential's id and its token."""
        id = secrets.token_hex(6)
        token = f"{id}.{secrets.token_urlsafe(32)}"
        credential = Credential(id, self.get(name).name, _hash(token))
        self._credentials[credential.hash] = credential
        self._journal.write({layout.CREDENTIALS + id.encode(): encode(credential)})
        return id, token

    def revoke(self, name: str, id: str | None = None) -> None:
        """Revokes one of a user's credentials, or all."""
        user = self.get(name)
        theirs = [each for each in self._credentials.values() if each.user == user.name]
        chosen = [each for each in theirs if id in (None, each.id)]
        if id and not chosen:
            raise NotFoundError(f"{name} has no credential {id!r}")
        for credential in chosen:
            del self._credentials[credential.hash]
            self._journal.write({layout.CREDENTIALS + credential.id.encode(): None})

    def listing(self) -> list[UserInfo]:
        ids: dict[str, list[str]] = {name: [] for name in sorted(self.users)}
        for credential in self._credentials.values():
            ids[credential.user].append(credential.id)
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
