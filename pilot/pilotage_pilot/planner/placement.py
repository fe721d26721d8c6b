"""Chooses the CPUs of each job.

A compact job spans the fewest NUMA nodes that the free CPUs allow, and with that many nodes the
fewest L3 domains. The two minima can conflict, and remote memory costs more than a second cache.

A set of CPUs is an integer with one bit a CPU, so that the path of a one-core job is a few
machine operations. Bits are in topological order, not the kernel's.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import NamedTuple

from pilotage_common.spec import Pinning
from pilotage_pilot.planner.topology import Cpu


class _Cell(NamedTuple):
    """The CPUs that share both a NUMA node and an L3 cache, and the sets that enclose them."""

    cpus: int
    l3: int
    node: int
    socket: int


class _Cover(NamedTuple):
    """Cells that a job could span. Of two that hold the job, the lesser is the better."""

    nodes: int = 0
    l3s: int = 0
    slow_cpus: int = 0
    room_around: int = 0  # free CPUs in the groups that it breaks into
    cells: tuple[_Cell, ...] = ()


class Placer:
    """Hands out each of a slot's CPUs to one job at a time."""

    def __init__(self, cpus: Sequence[Cpu]) -> None:
        self._cpus = sorted(cpus, key=lambda cpu: (cpu.socket, cpu.node, cpu.l3, cpu.core, cpu.id))
        self._position = {cpu.id: position for position, cpu in enumerate(self._cpus)}
        self._core_at = self._sharing(lambda cpu: cpu.core)
        self._threads = max((core.bit_count() for core in self._core_at), default=1)
        cells = map(
            _Cell,
            self._sharing(lambda cpu: (cpu.node, cpu.l3)),
            self._sharing(lambda cpu: cpu.l3),
            self._sharing(lambda cpu: cpu.node),
            self._sharing(lambda cpu: cpu.socket),
        )
        self._cells = list(dict.fromkeys(cells))
        # A node can hold several L3 domains, or an L3 domain several nodes. A group is the larger.
        groups: dict[int, list[_Cell]] = {}
        for cell in self._cells:
            groups.setdefault(cell.node | cell.l3, []).append(cell)
        self._groups = list(groups.values())
        self._fast = sum(1 << n for n, cpu in enumerate(self._cpus) if not cpu.efficiency)
        self._free = (1 << len(self._cpus)) - 1
        self._whole = self._free  # the CPUs of cores that are entirely free

    @property
    def free(self) -> int:
        return self._free.bit_count()

    def take(self, count: int, policy: Pinning) -> tuple[int, ...]:
        """Returns `count` free CPUs in ascending order. At least that many must be free."""
        if policy is Pinning.SPREAD:
            return tuple(sorted(self._take_spread(count)))
        if count == 1:
            return (self._claim(self._best_single()),)
        return tuple(sorted(self._take_cores(count, self._compact_region(count))))

    def release(self, cpus: Iterable[int]) -> None:
        for cpu in cpus:
            position = self._position[cpu]
            self._free |= 1 << position
            core = self._core_at[position]
            if self._free & core == core:
                self._whole |= core

    def nodes_of(self, cpus: Iterable[int]) -> tuple[int, ...]:
        return tuple(sorted({self._cpus[self._position[cpu]].node for cpu in cpus}))

    def _sharing(self, key: Callable[[Cpu], Hashable]) -> list[int]:
        """Returns, for each CPU, the set of those with the same key."""
        sets: Counter[Hashable] = Counter()
        for position, cpu in enumerate(self._cpus):
            sets[key(cpu)] |= 1 << position
        return [sets[key(cpu)] for cpu in self._cpus]

    def _room(self, cpus: int) -> int:
        return (self._free & cpus).bit_count()

    def _claim(self, candidates: int) -> int:
        """Marks the first of the candidates as taken, and returns its id."""
        position = _first(candidates)
        self._free &= ~(1 << position)
        self._whole &= ~self._core_at[position]
        return self._cpus[position].id

    def _best_single(self) -> int:
        """Returns the CPUs whose loss hurts wider jobs least: leftovers, in the fullest cell."""
        free = self._free
        pool = free & self._fast or free
        pool = pool & ~self._whole or pool
        if len(self._cells) == 1:
            return pool
        return (
            pool
            & min(
                ((free & cpus).bit_count(), (free & node).bit_count(), cpus)
                for cpus, _, node, _ in self._cells
                if pool & cpus
            )[-1]
        )

    def _compact_region(self, count: int) -> int:
        """Returns the CPUs of the cells that a compact job should span."""
        if count == self.free:
            return self._free

        def misfit(cell: _Cell) -> tuple[int, ...]:
            slow_cpus = max(0, count - self._room(cell.cpus & self._fast))
            split_cores = max(0, count - self._room(cell.cpus & self._whole)) // self._threads
            return slow_cpus, split_cores, self._room(cell.cpus), self._room(cell.node)

        if roomy := [cell for cell in self._cells if self._room(cell.cpus) >= count]:
            return min(roomy, key=misfit).cpus
        best = self._best_cover(count, self._groups)
        local = [
            self._best_cover(count, [[c for c in g if c.cpus & socket] for g in self._groups])
            for socket in {cell.socket for cell in self._cells}
            if count <= self._room(socket) < self.free
        ]
        as_narrow = (cover for cover in local if (cover.nodes, cover.l3s) == (best.nodes, best.l3s))
        return self._tightened(min(as_narrow, default=best).cells, count)

    def _best_cover(self, count: int, groups: Iterable[list[_Cell]]) -> _Cover:
        """Solves the knapsack exactly: the roomiest nodes need not have the roomiest L3 domains."""
        best_by_room = {0: _Cover()}  # `count` stands for any room that is enough
        for group in groups:
            offers = self._offers(group)
            for room, (nodes, l3s, slow_cpus, around, cells) in list(best_by_room.items()):
                if room == count:
                    continue
                for more_room, offer in offers:
                    total = min(count, room + more_room)
                    cover = _Cover(
                        nodes + offer.nodes,
                        l3s + offer.l3s,
                        slow_cpus + offer.slow_cpus,
                        around + offer.room_around,
                        cells + offer.cells,
                    )
                    if total not in best_by_room or cover < best_by_room[total]:
                        best_by_room[total] = cover
                    if total == count:
                        break
        return best_by_room[count]

    def _offers(self, group: list[_Cell]) -> list[tuple[int, _Cover]]:
        """Returns the room in a group's roomiest cell, in its two roomiest, and so on."""
        usable = [cell for cell in group if cell.cpus & self._free]
        usable.sort(key=lambda cell: -self._room(cell.cpus))
        around = self._room(sum(cell.cpus for cell in usable))
        offers, cpus, nodes, l3s = [], 0, set(), set()
        for length, cell in enumerate(usable, 1):
            cpus |= cell.cpus
            nodes.add(cell.node)
            l3s.add(cell.l3)
            slow_cpus = self._room(cpus & ~self._fast)
            cover = _Cover(len(nodes), len(l3s), slow_cpus, around, tuple(usable[:length]))
            offers.append((self._room(cpus), cover))
        return offers

    def _tightened(self, cells: Sequence[_Cell], count: int) -> int:
        """Returns the cells' CPUs, after trading each cell for its fullest neighbour that does."""
        region = sum(cell.cpus for cell in cells)
        for cell in cells:
            region &= ~cell.cpus
            missing = count - self._room(region)
            unused = (cell.node | cell.l3) & ~region
            choices = (c.cpus for c in self._cells if c.cpus & unused)
            region |= min(
                (cpus for cpus in choices if self._room(cpus) >= missing),
                key=lambda cpus: (self._room(cpus & ~self._fast), self._room(cpus)),
            )
        return region

    def _take_cores(self, count: int, region: int) -> list[int]:
        taken: list[int] = []
        while missing := count - len(taken):
            pool = self._free & region
            threads = self._best_core(pool & self._fast or pool, missing)
            for _ in range(min(missing, threads.bit_count())):
                taken.append(self._claim(threads & self._free))
        return taken

    def _best_core(self, pool: int, missing: int) -> int:
        """Returns one core's CPUs in the pool. A whole core is split only if no leftover fits."""
        whole = pool & self._whole
        core = self._core_at[_first(whole)] if whole else 0
        if 0 < core.bit_count() <= missing:
            return core
        leftovers = []
        rest = pool & ~whole
        while rest:
            leftovers.append(rest & self._core_at[_first(rest)])
            rest &= ~leftovers[-1]
        if fitting := [threads for threads in leftovers if threads.bit_count() >= missing]:
            return min(fitting, key=int.bit_count)
        return core or max(leftovers, key=int.bit_count)

    def _take_spread(self, count: int) -> list[int]:
        """Takes one thread a core while it can, evenly from sockets, nodes and L3 domains."""
        own = own_cores = 0

        def crowding(cell: _Cell) -> tuple[int, ...]:
            return (
                (own & cell.socket).bit_count(),
                (own & cell.node).bit_count(),
                (own & cell.l3).bit_count(),
                -(self._whole & cell.node).bit_count(),
                -(self._whole & cell.cpus).bit_count(),
            )

        taken = []
        for _ in range(count):
            if not self._free & ~own_cores:
                own_cores = 0
            pool = self._free & ~own_cores
            pool &= min((cell for cell in self._cells if cell.cpus & pool), key=crowding).cpus
            pool = pool & self._whole or pool
            position = _first(pool & self._fast or pool)
            taken.append(self._claim(1 << position))
            own |= 1 << position
            own_cores |= self._core_at[position]
        return taken


def _first(cpus: int) -> int:
    return (cpus & -cpus).bit_length() - 1
