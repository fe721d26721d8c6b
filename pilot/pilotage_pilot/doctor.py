"""What a pilot would find on this node, and what the site could change to offer more."""

import asyncio
import secrets
from pathlib import Path

from msgspec import Struct

from pilotage_common.messages import Attribute
from pilotage_common.units import counted
from pilotage_pilot.main import advertised
from pilotage_pilot.node.delegation import CONTROLLERS, controllers, find_delegated
from pilotage_pilot.node.limits import Limits
from pilotage_pilot.node.slot import Figure, find_slot
from pilotage_pilot.options import PilotOptions, read_site_settings
from pilotage_pilot.premises import Premises, default_workdir, describe_mode, open_premises
from pilotage_pilot.runner.census import Census


class Ability(Struct, frozen=True):
    name: str
    available: bool
    detail: str
    advice: str = ""  # what would make it available


class Report(Struct, frozen=True):
    figures: dict[str, Figure]
    abilities: list[Ability]
    attributes: dict[str, Attribute]
    mode: str
    warnings: tuple[str, ...]


def examine(
    limits: Limits, workdir: Path | None, cgroup: Path | None, config: Path | None
) -> Report:
    """Starts a real runner, but leaves the cgroups as they are."""
    options = PilotOptions(Path("/dev/null"), limits, workdir=workdir)
    settings, slot = read_site_settings(config), find_slot(limits, workdir or default_workdir())
    delegated = find_delegated(cgroup)

    async def probe() -> Premises:
        premises = await open_premises(secrets.token_hex(8), options, settings, slot, False)
        await premises.pool.close(patience=10)
        return premises

    premises = asyncio.run(probe())
    offered = controllers(delegated) if delegated else None
    abilities = [
        _cgroup(delegated, offered or frozenset()),
        _isolation(premises),
        *_cpus(premises),
        _census(premises),
        _containers(premises),
    ]
    mode = describe_mode(offered, premises.isolated)
    return Report(slot.figures, abilities, advertised(premises), mode, slot.warnings)


def _cgroup(delegated: Path | None, offered: frozenset[str]) -> Ability:
    if not delegated:
        return Ability(
            "cgroup v2",
            False,
            "none is delegated, so memory is watched by polling",
            "Delegate the slot's cgroup to the pilot's user (HTCondor 23.1 and later does; with "
            "systemd, set Delegate=yes), or name one with --cgroup.",
        )
    lacking = " ".join(sorted(CONTROLLERS - offered))
    advice = lacking and f"Enable {lacking} in the parent's cgroup.subtree_control."
    return Ability("cgroup v2", True, f"{delegated}, with {' '.join(sorted(offered))}", advice)


def _isolation(premises: Premises) -> Ability:
    if premises.isolated:
        return Ability("isolation", True, "each job has its own mount and PID namespaces")
    cause = premises.setbacks.get("isolation", "the settings turn namespaces off")
    advice = "Allow user namespaces (sysctl user.max_user_namespaces), and a new mount of /proc."
    return Ability("isolation", False, f"a pilot serves one owner only: {cause}", advice)


def _cpus(premises: Premises) -> list[Ability]:
    slot, guests = premises.slot, premises.settings.guests_per_core
    if not slot.owns_cpus:
        detail = f"the slot has {slot.resources.cores} of the {len(slot.cpus)} CPUs that it can see"
        advice = "Give the pilot a whole node, or bind it to its CPUs (a cpuset, or taskset)."
        return [Ability(name, False, detail, advice) for name in ("pinning", "oversubscription")]
    kinds = {"NUMA node": "node", "L3 domain": "l3", "physical core": "core"}
    shape = (counted(len({getattr(cpu, key) for cpu in slot.cpus}), n) for n, key in kinds.items())
    return [
        Ability("pinning", True, f"{premises.settings.pinning}, over {', '.join(shape)}"),
        Ability(
            "oversubscription",
            guests > 0,
            f"up to {counted(guests, 'guest')} for each core",
            "" if guests else "Set guests_per_core above 0.",
        ),
    ]


def _census(premises: Premises) -> Ability:
    try:
        Census(premises.all_cpus).finish()
    except OSError as error:
        advice = "Set sysctl kernel.perf_event_paranoid to 2 or less."
        return Ability("process census", False, f"only totals: {error.strerror}", advice)
    return Ability("process census", True, "perf records every process")


def _containers(premises: Premises) -> Ability:
    if premises.apptainer:
        return Ability("containers", True, premises.apptainer)
    advice = "Install Apptainer, or give its path as `apptainer` in the settings."
    return Ability("containers", False, "Apptainer is not on the PATH", advice)
