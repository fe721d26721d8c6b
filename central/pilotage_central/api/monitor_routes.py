"""The routes that show the grid and its accounts, and that ask for a link or a mail."""

from datetime import date
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_central.api.edge import PEOPLE, Call, Route
from pilotage_central.monitor import accounting
from pilotage_central.monitor.history import Point
from pilotage_central.monitor.overview import overview
from pilotage_central.web.sessions import LINK_SECONDS, SESSIONS
from pilotage_common.errors import InvalidError
from pilotage_common.identities import Scope
from pilotage_common.monitoring import LoginLink, MailRequest, Overview, Period, Report
from pilotage_common.units import DAY, HOUR, MINUTE


class _Span(Struct):
    span: Annotated[int, Meta(ge=MINUTE, le=DAY)] = HOUR


class _Question(Struct):
    by: Annotated[str, Meta(pattern="^((user|group|site),?){0,3}$")] = "user"
    period: Period = "all"
    since: date = date.min
    until: date = date.max
    user: str | None = None
    group: str | None = None
    site: str | None = None


async def grid_overview(call: Call) -> Overview:
    """Cores, queues, failures and what needs attention. On a large grid it is seconds old."""
    return await overview(call.central, call.user)


async def history(call: Call) -> list[Point]:
    """The overview's figures over the last `span` seconds."""
    return call.central.monitor.history.points(call.query(_Span).span, call.central.now())


async def report(call: Call) -> Report:
    """Totals over the attempts that ended from the UTC day `since` to the day `until`."""
    query = call.query(_Question)
    if query.since > query.until:
        raise InvalidError(f"the period runs backwards: {query.since} to {query.until}")
    question = accounting.Question(
        query.by, query.period, query.since, query.until, query.user, query.group, query.site
    )
    await call.central.journal.settled()
    return await accounting.report(call.central.engine, call.user, question)


async def login_link(call: Call) -> LoginLink:
    """A link that logs one browser in to the dashboard, as the caller."""
    code = call.request.app[SESSIONS].links.issue(call.token)
    return LoginLink(
        f"https://{call.request.host}/#/login/{code}", call.central.now() + LINK_SECONDS
    )


async def ask_for_mail(call: Call) -> None:
    """Has a mail sent when the submission ends, and whenever it is paused."""
    address = (await call.body(MailRequest)).address
    call.central.mailer.ask(await _whole_submission(call), address)
    await call.central.journal.settled()


async def cancel_mail(call: Call) -> None:
    call.central.mailer.cancel(await _whole_submission(call))
    await call.central.journal.settled()


async def _whole_submission(call: Call) -> int:
    if call.target.job is not None:
        raise InvalidError(f"mail is about a whole submission: name {call.target.submission}")
    return (await call.central.find(call.user, call.target)).record.id


ROUTES = [
    Route("GET", "/overview", PEOPLE, grid_overview),
    Route("GET", "/history", PEOPLE, history),
    Route("GET", "/report", PEOPLE, report),
    Route("POST", "/login-links", PEOPLE, login_link, Scope.READ),
    Route("PUT", "/submissions/{id}/mail", PEOPLE, ask_for_mail, Scope.CREATE),
    Route("DELETE", "/submissions/{id}/mail", PEOPLE, cancel_mail, Scope.CREATE),
]
