"""Runs `pilotage pilot` as if on a shared node with four cores, however few this machine has."""

import sys

from msgspec import structs

from pilotage_cli.main import main
from pilotage_pilot import main as pilot


def find_wide_slot(*arguments, find_slot=pilot.find_slot):
    slot = find_slot(*arguments)
    return structs.replace(
        slot, resources=structs.replace(slot.resources, cores=4), owns_cpus=False
    )


pilot.find_slot = find_wide_slot
del sys.argv[1 : sys.argv.index("pilot")]
main()
