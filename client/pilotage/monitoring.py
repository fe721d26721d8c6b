"""What the grid is doing and has done, and the ways to be told."""

from collections.abc import Sequence
from datetime import date
from urllib.parse import urlencode

import msgspec

from pilotage.connection import Connection
from pilotage_common.errors import InvalidError
from pilotage_common.ids import Target
from pilotage_common.monitoring import LoginLink, MailRequest, Overview, Period, Report


def mail_request(address: str) -> MailRequest:
    try:
        return msgspec.convert({"address": address}, MailRequest)
    except (msgspec.ValidationError, UnicodeError):
        raise InvalidError(f"{address!r} is not a mail address like ada@example.org") from None


class Monitoring:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def overview(self) -> Overview:
        return self._connection.call("GET", "/overview", Overview)

    def report(
        self,
        by: Sequence[str] = ("user",),
        period: Period = "all",
        *,
        since: date | None = None,
        until: date | None = None,
        user: str | None = None,
        group: str | None = None,
        site: str | None = None,
    ) -> Report:
        """`by` takes "user", "group" and "site". The days are UTC, and both are included."""
        filters = {"since": since, "until": until, "user": user, "group": group, "site": site}
        given = {name: value for name, value in filters.items() if value is not None}
        query = urlencode({"by": ",".join(by), "period": period, **given})
        return self._connection.call("GET", f"/report?{query}", Report)

    def login_link(self) -> LoginLink:
        return self._connection.call("POST", "/login-links", LoginLink)

    def mail(self, id: str | int, address: str | None) -> None:
        """Asks for a mail when the submission ends or is paused. None takes the wish back."""
        path = f"/submissions/{Target.parse(id)}/mail"
        method, body = ("DELETE", None) if address is None else ("PUT", mail_request(address))
        self._connection.call(method, path, type(None), body)
