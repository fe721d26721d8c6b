"""Fair share: a tree of accounts, each charged for what it holds and for what it has used.

The leaves hold the queue's classes. A leaf is a user, all users of a pooled group, or one
submission where submissions go side by side.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator
from itertools import count
from typing import TYPE_CHECKING, NamedTuple

from pilotage_central.scheduler.policy import GroupPolicy, Order, Policy, UserPolicy, at_site
from pilotage_central.scheduler.records import UsageRecord
from pilotage_common.resources import Resources

if TYPE_CHECKING:
    from pilotage_central.scheduler.queue import JobClass, Place

URGENT = 10**6  # added to an urgent group's priority
# Past use counts for less than present use, so that a heavy user is slowed but not shut out.
_HISTORY_WEIGHT = 0.5
# A pool target gives way to site targets by this much, or cores could never move between sites.
_POOL_TOLERANCE = 0.01
_EVERYONE = "*"

_serials = count()


class Account:
    __slots__ = (
        *("active", "at_site", "chain", "held", "history", "jobs", "level", "name"),
        *("order", "parent", "priority", "serial", "share", "stored"),
    )

    def __init__(self, name: str, parent: "Account | None" = None, share: float = 1) -> None:
        self.name, self.parent, self.share = name, parent, share
        self.chain: tuple[Account, ...] = (self, *parent.chain) if parent else ()
        self.level: int = parent.level if parent else 0  # of its group's priority
        self.priority = 0  # of a submission's jobs, among those that go side by side
        self.stored = True
        self.serial = next(_serials)
        self.jobs = 0
        self.held = 0.0  # cores, by dominant resource
        self.at_site: defaultdict[str, float] | None = None  # kept for groups
        self.history = 0.0  # cores, as a decaying average over finished attempts
        self.active: dict[Account, None] = {}  # children with waiting jobs
        self.order: list[tuple[Place, JobClass]] = []

    def standing(self) -> tuple[int, float, int, "Account"]:
        """Of two siblings, the lesser goes first."""
        load = (self.held + _HISTORY_WEIGHT * self.history) / self.share
        return -self.priority, load, self.serial, self

    def entitlement(self, siblings: Collection["Account"]) -> float:
        """The cores that it would come to hold, of all that these hold. It is one of them."""
        hungry = [each for each in siblings if each.active or each.order or each is self]
        past = _HISTORY_WEIGHT * sum(each.history for each in hungry)
        load = (sum(each.held for each in siblings) + past) / sum(each.share for each in hungry)
        return load * self.share - _HISTORY_WEIGHT * self.history

    def held_at(self, site: str | None) -> float:
        return self.held if site is None or self.at_site is None else self.at_site[site]

    def activate(self) -> None:
        for account in self.chain:
            if account.parent:
                account.parent.active[account] = None

    def deactivate(self) -> None:
        for account in self.chain:
            if account.parent and not account.active and not account.order:
                account.parent.active.pop(account, None)


class Claim(NamedTuple):
    """These groups go first, at one site or at all, for as long as the first holds too little."""

    rule: str
    groups: list[Account]
    site: str | None = None
    cores: float = float("inf")

    @property
    def unmet(self) -> bool:
        return self.groups[0].held_at(self.site) + 1e-6 < self.cores


def dominant_cores(given: Resources, capacity: Resources) -> float:
    """How many of the slot's cores go with the largest part that the job takes of anything."""
    part = max(given.memory / (capacity.memory or 1), given.disk / (capacity.disk or 1))
    if given.gpus:
        part = max(part, given.gpus / (capacity.gpus or 1))
    return max(given.cores, min(1.0, part) * capacity.cores)


class Shares:
    def __init__(self, policy: Policy) -> None:
        self.cores_at: Counter[str] = Counter()  # of the pilots, by site
        self._remembered: dict[str, UsageRecord] = {}
        self._used: set[Account] = set()
        self._decayed_at = 0.0
        self.reset(policy)

    def reset(self, policy: Policy) -> None:
        """Keeps past use. The caller charges again whatever is running."""
        self._policy = policy
        self._half_life = float(policy.half_life)
        self.has_groups = bool(policy.groups)
        self.root = Account("")
        self.accounts: dict[str, Account] = {}
        self._groups: dict[Account, GroupPolicy] = {}
        levels: dict[int, list[Account]] = {}
        for name in sorted(policy.groups):
            rules, outer = policy.groups[name], policy.lineage(name)[:-1]
            parent = self.accounts[f"group {outer[-1]}"] if outer else self.root
            group = self._open(f"group {name}", parent, rules.share)
            group.at_site = defaultdict(float)
            group.level = max(parent.level, rules.priority + URGENT * rules.urgent)
            self._groups[group] = rules
            if group.level > parent.level:
                levels.setdefault(group.level, []).append(group)
        self._levels = [levels[level] for level in sorted(levels, reverse=True)]

    def remember(self, records: Iterable[UsageRecord], now: float) -> None:
        self._remembered = {record.account: record for record in records}
        self._decayed_at = now
        self.reset(self._policy)

    def account(self, owner: str, group: str, submission: int, priority: int) -> Account:
        policy, parent = self._policy, self.root
        pooled, order = not policy.fair_share, policy.order
        for name in policy.lineage(group) if policy.groups else ():
            parent, rules = self.accounts[f"group {name}"], policy.groups[name]
            pooled, order = pooled or rules.pooled, rules.order or order
        user = _EVERYONE if pooled else owner
        name = f"user {user}" + (parent.name and f" in {parent.name}")
        account = self.accounts.get(name)
        if account is None:
            account = self._open(name, parent, policy.users.get(user, UserPolicy()).share)
        if order is Order.IN_ORDER:
            return account
        name = f"submission {submission} at priority {priority} of {name}"
        if name not in self.accounts:
            own = self._open(name, account, 1)
            own.priority, own.stored = priority, False
        return self.accounts[name]

    def charge(self, leaf: Account, site: str, cores: float, jobs: int) -> None:
        for account in leaf.chain:
            account.jobs += jobs
            account.held = account.held + cores if account.jobs else 0.0
            if account.at_site is not None:
                account.at_site[site] += cores

    def add_use(self, leaf: Account, cores: float, seconds: float) -> None:
        added = cores * (1 - 0.5 ** (seconds / self._half_life))
        for account in leaf.chain:
            if account.stored:
                account.history += added
        self._used.add(leaf)

    def decay(self, now: float) -> None:
        """In steps, so that between them the order of accounts changes only by their own jobs."""
        elapsed = now - self._decayed_at
        if elapsed < self._half_life / 200:
            return
        self._decayed_at, factor = now, 0.5 ** (elapsed / self._half_life)
        unsaved = {account for leaf in self._used for account in leaf.chain}
        for name, account in list(self.accounts.items()):
            account.history *= factor
            in_use = account.jobs or account.active or account.order or account in unsaved
            if not in_use and account not in self._groups:
                del self.accounts[name]

    def take_unsaved(self) -> list[UsageRecord]:
        used = {account for leaf in self._used for account in leaf.chain if account.stored}
        self._used.clear()
        records = [UsageRecord(each.name, each.history, self._decayed_at) for each in used]
        self._remembered.update((record.account, record) for record in records)
        return records

    def usage(self) -> Iterator[Account]:
        """Every stored account, also of users who have nothing queued."""
        yield from (account for account in self.accounts.values() if account.stored)
        for name in self._remembered.keys() - self.accounts.keys():
            dormant = Account(name)
            dormant.history = self._history(name)
            yield dormant

    def urgent_claims(self) -> Iterator[Claim]:
        return (Claim("urgent", groups) for groups in self._levels if groups[0].level >= URGENT)

    def claims(self, sites: Iterable[str]) -> Iterator[Claim]:
        """What comes between urgent work and fair share, in order."""
        waiting = {group: rules for group, rules in self._groups.items() if group.active}
        if not waiting:
            return
        places = [(group, rules, site) for site in sites for group, rules in waiting.items()]
        pool, cores_at = self.cores_at.total(), self.cores_at
        yield from _neediest(
            Claim("guarantee", [group], site, at_site(rules.guarantee, site))
            for group, rules, site in places
            if rules.guarantee
        )
        yield from _neediest(
            Claim("site_floor", [group], site, rules.site_floor * cores_at[site])
            for group, rules, site in places
        )
        yield from (Claim("priority", each) for each in self._levels if each[0].level < URGENT)
        yield from _neediest(
            Claim("pool_target", [group], None, (rules.pool_target - _POOL_TOLERANCE) * pool)
            for group, rules in waiting.items()
        )
        yield from _neediest(
            Claim("site_target", [group], site, rules.site_target * cores_at[site])
            for group, rules, site in places
        )
        yield from _neediest(
            Claim("pool_target", [group], None, rules.pool_target * pool)
            for group, rules in waiting.items()
        )

    def _open(self, name: str, parent: Account, share: float) -> Account:
        account = self.accounts[name] = Account(name, parent, share)
        account.history = self._history(name)
        return account

    def _history(self, name: str) -> float:
        if (record := self._remembered.get(name)) is None:
            return 0
        age = max(0.0, self._decayed_at - record.time)
        return float(record.cores * 0.5 ** (age / self._half_life))


def _neediest(claims: Iterable[Claim]) -> list[Claim]:
    unmet = [claim for claim in claims if claim.cores > 0 and claim.unmet]
    return sorted(unmet, key=lambda claim: claim.groups[0].held_at(claim.site) / claim.cores)
