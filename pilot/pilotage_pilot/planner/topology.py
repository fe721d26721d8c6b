"""The shape of a machine, as placement sees it."""

from msgspec import Struct


class Cpu(Struct, frozen=True):
    """One logical CPU. `core` and `l3` are unique across the machine."""

    id: int
    core: int
    l3: int
    node: int  # NUMA node, by the kernel's number
    socket: int
    efficiency: bool = False  # a slow core of a hybrid machine
