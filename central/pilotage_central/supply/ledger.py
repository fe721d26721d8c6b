"""The pilots that factories have sent, and their credentials. Only hashes are stored.

A pilot starts with a secret that works once. It trades that for a token of its own making, which
lasts an hour and is good only for that pilot, at that site. All end with the site's account.
Changes take effect at once. Await the journal before telling anyone of them.
"""

from collections.abc import Callable, Container, Mapping
from hashlib import sha256

from msgspec import Struct, structs
from msgspec.msgpack import decode, encode

from pilotage_central.store.engine import Engine, pages
from pilotage_central.store.journal import Journal
from pilotage_common.api import Role, User
from pilotage_common.errors import NotFoundError, RefusedError
from pilotage_common.messages import PilotInfo
from pilotage_common.supply import SECRET_SECONDS, SITE_SUFFIX, NewCredential, supplied_id
from pilotage_common.units import DAY, HOUR

TOKEN_SECONDS = HOUR
_MAX_PILOTS = 500_000
_KEPT_TOKENS = 3  # requests may be under way with an earlier one
_TICKETS, _NODES = b"supplied/", b"queue-seen/"

_Sighting = tuple[PilotInfo, float]  # what a queue's latest pilot found, and when


def site_account(site: str) -> str:
    return site + SITE_SUFFIX


def site_of(user: User) -> str:
    return user.name.removesuffix(SITE_SUFFIX)


def _hash(token: str) -> str:
    return sha256(token.encode(errors="replace")).hexdigest()


class Ticket(Struct, omit_defaults=True):
    id: str
    account: str  # the site's
    site: str
    queue: str
    issued_at: float
    tokens: dict[str, float]  # when each hash expires, oldest first; until the trade, the secret's
    trial: bool = False
    traded_at: float | None = None
    architecture: str = ""
    bundle: str = ""
    host: str = ""
    connected: bool = False  # ever
    worked: bool = False
    left_because: str = ""

    @property
    def user(self) -> User:
        return User(f"{self.id}@pilot", Role.BOOTSTRAP if self.traded_at is None else Role.PILOT)


class Ledger:
    def __init__(
        self, journal: Journal, users: Callable[[], Mapping[str, User]], now: Callable[[], float]
    ) -> None:
        self.tickets: dict[str, Ticket] = {}
        self.nodes: dict[str, _Sighting] = {}  # by "site/queue"
        self._by_hash: dict[str, Ticket] = {}
        self._by_queue: dict[tuple[str, str], dict[str, Ticket]] = {}
        self._journal, self._users, self._now = journal, users, now
        self._swept_at = 0.0

    async def load(self, engine: Engine, connected: Container[str]) -> None:
        """`connected` has the pilots that were, when central last ran."""
        async for rows in pages(engine, _TICKETS):
            for _, row in rows:
                ticket = decode(row, type=Ticket)
                if ticket.id in connected and ticket.tokens:
                    # No pilot could renew while central was away.
                    ticket.tokens[next(reversed(ticket.tokens))] = self._now() + TOKEN_SECONDS
                self._index(ticket)
        async for rows in pages(engine, _NODES):
            for key, row in rows:
                self.nodes[key.removeprefix(_NODES).decode()] = decode(row, type=_Sighting)

    def find(self, token: str) -> User | None:
        ticket = self.holder(token)
        return ticket.user if ticket else None

    def holder(self, token: str) -> Ticket | None:
        ticket = self._by_hash.get(hashed := _hash(token))
        valid = ticket and ticket.tokens[hashed] > self._now() and ticket.account in self._users()
        return ticket if valid else None

    def of_queue(self, site: str, queue: str) -> list[Ticket]:
        return list(self._by_queue.get((site, queue), {}).values())

    def get(self, site: str, id: str) -> Ticket:
        if (ticket := self.tickets.get(id)) and ticket.site == site:
            return ticket
        raise NotFoundError(f"the site {site} has no pilot {id}")

    def register(self, user: User, queue: str, secrets: list[str], trial: bool) -> None:
        self._sweep()
        if len(self.tickets) + len(secrets) > _MAX_PILOTS:
            raise RefusedError(f"central keeps track of at most {_MAX_PILOTS:,} pilots")
        now = self._now()
        for secret in secrets:
            if (id := supplied_id(secret)) not in self.tickets:
                tokens = {_hash(secret): now + SECRET_SECONDS}
                self._index(Ticket(id, user.name, site_of(user), queue, now, tokens, trial))
                self.save(self.tickets[id])

    def renew(self, ticket: Ticket, wanted: NewCredential) -> None:
        """The first time, this spends the secret."""
        hashed, now = _hash(wanted.token), self._now()
        if (
            self._by_hash.get(hashed, ticket) is not ticket
            or supplied_id(wanted.token) == ticket.id
        ):
            raise RefusedError("a new credential needs a new token")
        kept = [] if ticket.traded_at is None else list(ticket.tokens.items())[1 - _KEPT_TOKENS :]
        ticket.traded_at = ticket.traded_at or now
        ticket.architecture, ticket.bundle = wanted.architecture[:20], wanted.bundle[:64]
        self._set_tokens(ticket, dict(kept) | {hashed: now + TOKEN_SECONDS})

    def withdraw(self, ticket: Ticket) -> bool:
        """Voids a secret that is unused. Its pilot can then be cancelled, having taken no job."""
        if ticket.traded_at is None:
            self._set_tokens(ticket, {})
        return ticket.traded_at is None

    def admit(self, user: User, id: str, info: PilotInfo) -> PilotInfo:
        """Holds a connecting pilot to the id and the site of its credential."""
        ticket = self.tickets.get(id)
        if ticket is None and user.name.removesuffix("@pilot") not in self.tickets:
            return info
        if ticket is None or ticket.user.name != user.name:
            raise RefusedError("its credential is another pilot's")
        info = structs.replace(info, site=ticket.site)
        if not ticket.connected:
            ticket.connected, ticket.host = True, str(info.attributes.get("host", ""))
            self.save(ticket)
            self.nodes[key := f"{ticket.site}/{ticket.queue}"] = seen = info, self._now()
            self._journal.write({_NODES + key.encode(): encode(seen)})
        return info

    def save(self, ticket: Ticket) -> None:
        self._journal.write({_TICKETS + ticket.id.encode(): encode(ticket)})

    def forget(self, ticket: Ticket) -> None:
        self._set_tokens(ticket, {})
        del self.tickets[ticket.id], self._by_queue[ticket.site, ticket.queue][ticket.id]
        self._journal.write({_TICKETS + ticket.id.encode(): None})

    def _set_tokens(self, ticket: Ticket, tokens: dict[str, float]) -> None:
        for hashed in ticket.tokens:
            del self._by_hash[hashed]
        ticket.tokens = tokens
        self._index(ticket)
        self.save(ticket)

    def _index(self, ticket: Ticket) -> None:
        self.tickets[ticket.id] = ticket
        self._by_queue.setdefault((ticket.site, ticket.queue), {})[ticket.id] = ticket
        self._by_hash |= dict.fromkeys(ticket.tokens, ticket)

    def _sweep(self) -> None:
        """Forgets the pilots whose factory never came back for them."""
        if (now := self._now()) - self._swept_at > HOUR:
            self._swept_at = now
            for ticket in list(self.tickets.values()):
                if max(ticket.tokens.values(), default=ticket.issued_at) < now - DAY:
                    self.forget(ticket)
