"""Whom to stop when memory or disk is about to run out.

Guests go first. Then jobs above their request. A job within its request is stopped only when
the slot is full though nobody is above theirs, since the pilot and its headroom take a part too.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from pilotage_common.messages import Requeue
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason
from pilotage_common.units import format_size
from pilotage_pilot.planner.policy import Weights
from pilotage_pilot.planner.tenants import Cause, Tenant


class Claim(NamedTuple):
    """One job's hold on one resource."""

    tenant: Tenant
    used: int
    growth: float
    request: int

    @property
    def excess(self) -> int:
        return self.used - self.request

    def expected(self, seconds: float) -> float:
        """A job that fills its request quickly is not taken to go on past it."""
        ahead = self.used + self.growth * seconds
        return ahead if self.excess > 0 else min(ahead, self.request)


class Supply(NamedTuple):
    reason: Reason
    limit: float  # of the slot
    shared_limit: float  # what others on the machine leave
    lookahead: float  # seconds that it may take to notice and to stop a job


def victims(
    claims: Sequence[Claim], supply: Supply, weights: Weights, now: float
) -> Iterator[tuple[Tenant, Cause]]:
    left = {claim.tenant: claim for claim in claims}
    limit = min(supply.limit, supply.shared_limit)
    while left and sum(each.expected(supply.lookahead) for each in left.values()) >= limit:
        used = sum(each.used for each in left.values())
        guests = [each for each in left.values() if each.tenant.guest]
        over = [each for each in guests or left.values() if each.excess > 0]
        if over:
            claim = max(over, key=_scorer(over, weights, now))
        elif guests:
            claim = min(guests, key=lambda each: each.tenant.cpu_seconds / max(1, each.used))
        elif used >= supply.limit:
            all_excess = [each._replace(request=0) for each in left.values()]
            claim = left[max(all_excess, key=_scorer(all_excess, weights, now)).tenant]
        else:
            return
        del left[claim.tenant]
        yield claim.tenant, _cause(claim, supply.reason, used, limit)


def _scorer(claims: Sequence[Claim], weights: Weights, now: float) -> Callable[[Claim], float]:
    def factors(claim: Claim) -> tuple[float, ...]:
        tenant = claim.tenant
        work = tenant.ran_for(now) * tenant.resources.cores
        return claim.excess, claim.growth, tenant.needs.priority - lowest_priority, work

    lowest_priority = min(claim.tenant.needs.priority for claim in claims)
    largest = [max(column) or 1 for column in zip(*map(factors, claims), strict=True)]
    signed = (weights.excess, weights.growth, -weights.priority, -weights.lost_work)
    return lambda claim: sum(
        weight * factor / most
        for weight, factor, most in zip(signed, factors(claim), largest, strict=True)
    )


def _cause(claim: Claim, reason: Reason, used: int, limit: float) -> Cause:
    node = f"the node's jobs were using {format_size(used)} of {format_size(max(0, limit))}"
    if claim.tenant.guest and claim.excess <= 0:
        message = f"Evicted as a guest, to free {reason}: {node}."
        return Cause(Ending(Reason.EVICTED, Fault.SITE, message), Requeue.GUEST)
    message = (
        f"Preempted for using {format_size(claim.used)} of {reason} against a request of "
        f"{format_size(claim.request)}, while {node}."
    )
    requeue = Requeue.MORE_MEMORY if reason is Reason.MEMORY else Requeue.MORE_DISK
    if claim.excess > 0:
        return Cause(Ending(reason, Fault.JOB, message), requeue)
    message += " That is all that the slot has beside the pilot and its headroom."
    return Cause(Ending(reason, Fault.SITE, message), requeue)


def over_limit(used: int, limit: int) -> Cause:
    message = f"Stopped at {format_size(used)} of memory: its MemoryLimit is {format_size(limit)}."
    return Cause(Ending(Reason.MEMORY, Fault.JOB, message))
