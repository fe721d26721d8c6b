"""What the policy refuses at the door: absurd requests, too many jobs, closed partitions."""

from collections.abc import Callable, Mapping, Sequence

from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.policy import Policy, enclosing_groups
from pilotage_common.errors import ForbiddenError, RefusedError
from pilotage_common.parts import Part
from pilotage_common.resources import Needs
from pilotage_common.units import counted, format_duration, format_size

_LIMITS: dict[str, tuple[str, Callable[[float], str]]] = {
    "cores": ("CPUCores", str),
    "memory": ("Memory", format_size),
    "disk": ("Disk", format_size),
    "gpus": ("GPUs", str),
    "ttl": ("TTL", format_duration),
}


def check_submission(scheduler: Scheduler, owner: str, group: str, parts: Sequence[Part]) -> None:
    policy, jobs = scheduler.policy, sum(part.count for part in parts)
    if (limit := policy.limits.jobs) is not None and jobs > limit:
        raise RefusedError(f"a submission here holds at most {limit:,} jobs, not {jobs:,}")
    for needs in dict.fromkeys(part.spec.needs for part in parts):
        check_needs(policy, group, needs)
    check_quotas(scheduler, owner, group, jobs)


def check_needs(policy: Policy, group: str, needs: Needs) -> None:
    for name, (attribute, shown) in _LIMITS.items():
        asked, limit = getattr(needs, name), getattr(policy.limits, name)
        if asked is not None and limit is not None and asked > limit:
            raise RefusedError(
                f"{attribute} is {shown(asked)}, and the limit here is {shown(limit)}: ask for less"
            )
    if needs.partition:
        partition = policy.partitions.get(needs.partition)
        if partition is None:
            raise RefusedError(_unknown("partition", needs.partition, policy.partitions))
        if set(partition.groups).isdisjoint(enclosing_groups(group)):
            raise ForbiddenError(
                f"the partition {needs.partition!r} is for {', '.join(partition.groups)}, "
                f"and this job's group is {group}"
            )
    for name, amount in needs.uses:
        if (supply := policy.resources.get(name)) is None:
            raise RefusedError(_unknown("resource", name, policy.resources))
        most = max(supply.values(), default=0) if isinstance(supply, dict) else supply
        if amount > most:
            raise RefusedError(f"a job uses {amount:g} of {name!r}, and there is at most {most:g}")


def check_quotas(scheduler: Scheduler, owner: str, group: str, jobs: int) -> None:
    policy, waiting = scheduler.policy, scheduler.workflow.waiting
    if (quota := policy.quota(owner, "max_waiting")) is not None:
        used = sum(number for (user, _), number in waiting.items() if user == owner)
        _check_quota(f"the user {owner}", used, jobs, quota)
    for name in policy.lineage(group):
        if (quota := policy.groups[name].max_waiting) is not None:
            used = sum(n for (_, each), n in waiting.items() if name in enclosing_groups(each))
            _check_quota(f"the group {name}", used, jobs, quota)


def _check_quota(whose: str, used: int, more: int, quota: int) -> None:
    if used + more > quota:
        raise RefusedError(
            f"{whose} has {counted(used, 'waiting job')}, and {more:,} more would pass the quota "
            f"of {quota:,}: submit fewer, or wait until some have started"
        )


def _unknown(kind: str, name: str, known: Mapping[str, object]) -> str:
    return f"there is no {kind} {name!r}; this grid has {', '.join(known) or 'none'}"
