"""The caller's storage credentials, as central keeps them."""

from collections.abc import Sequence

from pilotage.connection import Connection
from pilotage_common.credentials import Deposit, Kind


class Credentials:
    """Each call returns what is deposited afterwards, without the values."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def put(
        self, kind: Kind, value: str, *, hosts: Sequence[str] = (), expires_at: float | None = None
    ) -> list[Deposit]:
        """Replaces the last of its kind, in running jobs too."""
        deposit = Deposit(kind, value, expires_at, tuple(hosts))
        return self._connection.call("POST", "/deposits", list[Deposit], deposit)

    def ls(self) -> list[Deposit]:
        return self._connection.call("GET", "/deposits", list[Deposit])

    def rm(self, kind: Kind) -> list[Deposit]:
        return self._connection.call("DELETE", f"/deposits/{Kind(kind)}", list[Deposit])
