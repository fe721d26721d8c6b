"""What a site may tune in the planner."""

from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.spec import Pinning

_Amount = Annotated[float, Meta(ge=0)]


class Weights(Struct, frozen=True, forbid_unknown_fields=True):
    """How a victim is chosen among jobs above their request. Each factor runs from 0 to 1."""

    excess: _Amount = 1
    growth: _Amount = 1
    priority: _Amount = 0.5  # counts in the job's favour
    lost_work: _Amount = 0.5  # and so does this


class Policy(Struct, frozen=True):
    pinning: Pinning = Pinning.COMPACT
    guests_per_core: int = 3  # 0: no oversubscription
    grace: float = 10  # between TERM and KILL
    starvation: float = 120  # the least that a guest waits for CPU before it is requeued
    weights: Weights = Weights()


class Abilities(Struct, frozen=True):
    """What the node lets the pilot do."""

    owns_cpus: bool = True
    restores_priority: bool = True  # a guest's idle priority can be undone
    stalls_at_limit: bool = False  # the kernel holds jobs at the memory ceiling
