"""Users, groups, credentials and the scheduling policy. These calls need the admin role."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from urllib.parse import quote

import msgspec

from pilotage.connection import Connection
from pilotage.locations import AnyPath
from pilotage_common.api import Group, Imported, Issued, Name, Role, User, UserInfo
from pilotage_common.control import Closed, CpuFactor, CpuScores, DrainRequest, Extent, ShareUse
from pilotage_common.errors import InvalidError
from pilotage_common.identities import AuditEntry, Invitation, LoginOffer, fingerprint


def checked_name(name: str) -> str:
    try:
        msgspec.convert(name, Name)
    except (msgspec.ValidationError, UnicodeError):
        raise InvalidError(
            f"{name!r} cannot name a user or a group: use up to 64 letters, digits and _.@-, "
            "starting with a letter or a digit"
        ) from None
    return name


class Admin:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def users(self) -> list[UserInfo]:
        return self._connection.call("GET", "/users", list[UserInfo])

    def add_user(
        self,
        name: str,
        *,
        role: Role | None = None,
        groups: Sequence[str] | None = None,
        manages: Sequence[str] | None = None,
    ) -> Issued:
        """Returns a new profile. An existing user keeps their credentials and what is not given."""
        self._put_user(name, role, groups, manages)
        return self.issue(name)

    def invite(self, name: str, *, groups: Sequence[str] | None = None) -> Invitation:
        """Returns a link with which they log in once. A user who does not exist is added."""
        self._put_user(name, None, groups, None)
        return self._connection.call("POST", f"/users/{name}/invitations", Invitation)

    def login_url(self) -> str:
        offer = self._connection.call("GET", "/login", LoginOffer)
        return f"{offer.urls[0]}#{fingerprint(offer)}"

    def audit(self, limit: int = 50, before: int | None = None) -> list[AuditEntry]:
        """What admins did, latest first."""
        older = "" if before is None else f"&before={before}"
        return self._connection.call("GET", f"/audit?limit={limit}{older}", list[AuditEntry])

    def backup(self, file: AnyPath) -> None:
        from pilotage_common.secret_files import write_secret  # slow to import

        self._connection.exchange("POST", "/backup", partial(write_secret, Path(file)))

    def import_users(self, users: Sequence[User]) -> Imported:
        """Adds or updates them all, or none. It issues no credential and removes nobody."""
        for user in users:
            for name in (user.name, *user.groups, *user.manages):
                checked_name(name)
        return self._connection.call("PUT", "/users", Imported, list(users))

    def issue(self, name: str) -> Issued:
        return self._connection.call("POST", f"/users/{checked_name(name)}/credentials", Issued)

    def revoke(self, name: str, credential: str | None = None) -> None:
        """Revokes one of the user's credentials, or all."""
        query = "" if credential is None else f"?credential={quote(credential, safe='')}"
        self._delete(f"/users/{checked_name(name)}/credentials{query}")

    def remove_user(self, name: str) -> None:
        self._delete(f"/users/{checked_name(name)}")

    def groups(self) -> list[Group]:
        return self._connection.call("GET", "/groups", list[Group])

    def remove_group(self, name: str) -> None:
        self._delete(f"/groups/{checked_name(name)}")

    def drain(self, extent: Extent, name: str, reason: str = "") -> list[Closed]:
        request = DrainRequest(extent, name, reason)
        return self._connection.call("POST", "/drain", list[Closed], request)

    def undrain(self, extent: Extent, name: str) -> list[Closed]:
        """Also lifts a quarantine."""
        return self._connection.call("POST", "/undrain", list[Closed], DrainRequest(extent, name))

    def closed(self) -> list[Closed]:
        return self._connection.call("GET", "/closed", list[Closed])

    def cpus(self) -> list[CpuFactor]:
        return self._connection.call("GET", "/cpus", list[CpuFactor])

    def seed_cpus(self, table: str | Path) -> list[CpuFactor]:
        """Takes speed factors from a HEPScore table in CSV."""
        from pilotage_common.hepscore import read_scores

        scores = CpuScores(list(read_scores(Path(table))))
        return self._connection.call("PUT", "/cpus", list[CpuFactor], scores)

    def shares(self) -> list[ShareUse]:
        return self._connection.call("GET", "/shares", list[ShareUse])

    def reload(self) -> bool:
        """Applies the policy in central's settings now. Returns whether it had changed."""
        return self._connection.call("POST", "/policy/reload", bool)

    def _put_user(
        self,
        name: str,
        role: Role | None,
        groups: Sequence[str] | None,
        manages: Sequence[str] | None,
    ) -> None:
        old = next((each.user for each in self.users() if each.user.name == name), User(name))
        groups = old.groups if groups is None else tuple(groups)
        manages = old.manages if manages is None else tuple(manages)
        self.import_users([User(name, role or old.role, groups, manages)])

    def _delete(self, path: str) -> None:
        self._connection.exchange("DELETE", path, b"".join)
