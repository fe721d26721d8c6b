"""Why a job waits, in sentences with the numbers."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator

from pilotage_central.scheduler.fit import Misfit, Rule, fit
from pilotage_central.scheduler.pilots import Pilot
from pilotage_central.scheduler.work import Run
from pilotage_common.api import Explanation
from pilotage_common.resources import Needs
from pilotage_common.units import counted, format_duration, format_size

_SHOWN = 5
_AMOUNTS: dict[Rule, Callable[[float], str]] = {
    Rule.CORES: lambda number: counted(int(number), "core"),
    Rule.GPUS: lambda number: counted(int(number), "GPU"),
    Rule.MEMORY: lambda size: f"{format_size(size)} of memory",
    Rule.DISK: lambda size: f"{format_size(size)} of disk",
    Rule.TIME: lambda seconds: f"{format_duration(seconds)} of time",
}


def explain_needs(
    job: str | None, needs: Needs, owner: str, pilots: Collection[Pilot], now: float
) -> Explanation:
    connected = [pilot for pilot in pilots if pilot.connected]
    if not connected:
        return Explanation(job, ("No pilot is connected.",), can_run=False)
    never: list[Misfit] = []
    busy: list[Misfit] = []
    for pilot in connected:
        if isinstance(misfit := fit(needs, owner, pilot, pilot.record.info.capacity, now), Misfit):
            never.append(misfit)
        elif isinstance(misfit := fit(needs, owner, pilot, pilot.offer.free, now), Misfit):
            busy.append(misfit)
    ready = len(connected) - len(never) - len(busy)
    lines = [f"{counted(ready, 'pilot')} can start it now."] if ready else []
    lines += _sentences(busy, "could run it later", "the most that is free is")
    lines += _sentences(never, "cannot run it", "the most on offer is")
    return Explanation(job, tuple(lines), can_run=len(never) < len(connected))


def explain_parents(job: str, run: Run) -> Explanation:
    parents = (run.submission.runs[dependency.part] for dependency in run.part.after)
    names = [each.part.name or str(each.position) for each in parents if each.record.unfinished]
    return Explanation(job, (f"It waits for these nodes to end: {_some(names)}.",), can_run=True)


def _sentences(misfits: list[Misfit], verdict: str, most: str) -> Iterator[str]:
    groups: dict[object, list[Misfit]] = defaultdict(list)
    for misfit in misfits:
        groups[misfit.wanted if misfit.rule is Rule.REQUIREMENTS else misfit.rule].append(misfit)
    for group in sorted(groups.values(), key=len, reverse=True):
        yield f"{counted(len(group), 'pilot')} {verdict}: {_cause(group, most)}."


def _cause(group: list[Misfit], most: str) -> str:
    rule, wanted, _ = group[0]
    if rule is Rule.OWNER:
        return "without isolation a pilot serves one owner, and these serve someone else"
    if not isinstance(wanted, tuple):
        _, wanted, offered = max(group, key=lambda misfit: misfit.offered)
        return f"it needs {_AMOUNTS[rule](wanted)}, and {most} {_AMOUNTS[rule](offered)}"
    names = {name for each in group if isinstance(each.offered, tuple) for name in each.offered}
    seen = _some(sorted(names))
    if rule is Rule.REQUIREMENTS:
        return f"Requirements needs {wanted[0]}, which is not true" + (seen and f" for {seen}")
    return f"its {rule} is {_some(wanted)}, and the pilots have {seen or 'none'}"


def _some(names: Collection[str]) -> str:
    shown = ", ".join(list(names)[:_SHOWN])
    return shown if len(names) <= _SHOWN else f"{shown} and {len(names) - _SHOWN:,} more"
