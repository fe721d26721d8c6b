import random
from collections import Counter
from itertools import combinations

import pytest

from pilotage_common.spec import Pinning
from pilotage_pilot.planner.placement import Placer
from pilotage_pilot.planner.topology import Cpu
from support.machines import ONLINE_CPUS, corpus_machine, regular_machine

COMPACT, SPREAD = Pinning.COMPACT, Pinning.SPREAD
MADE_UP = {
    "2x2x2": regular_machine(sockets=2, cores=2),
    "chiplets": regular_machine(sockets=2, nodes=2, l3s=4, cores=2),
    "sub-numa": [Cpu(n, n // 2, n // 12, n // 4, n // 12) for n in range(24)],
}


@pytest.fixture(params=[*ONLINE_CPUS, *MADE_UP])
def machine(request):
    return MADE_UP.get(request.param) or corpus_machine(request.param)


def narrowest(free, count):
    """Tries every set of nodes, for the fewest nodes and then the fewest L3 domains."""
    nodes = {cpu.node for cpu in free}
    for width in range(1, len(nodes) + 1):
        l3_counts = []
        for chosen in combinations(nodes, width):
            sizes = sorted(Counter(cpu.l3 for cpu in free if cpu.node in chosen).values())
            l3_counts += [n for n in range(1, len(sizes) + 1) if sum(sizes[-n:]) >= count]
        if l3_counts:
            return width, min(l3_counts)
    raise AssertionError("too few CPUs are free")


def span(cpus):
    return len({cpu.node for cpu in cpus}), len({cpu.l3 for cpu in cpus})


def placer_with_free(cpus, free):
    placer = Placer(cpus)
    placer.take(len(cpus), COMPACT)
    placer.release(free)
    return placer


@pytest.mark.parametrize("share", [1, 0.6])
def test_jobs_that_come_and_go_get_cpus_of_their_own_and_stay_narrow(machine, share):
    chance = random.Random(1)
    cpus = {cpu.id: cpu for cpu in chance.sample(machine, round(share * len(machine)))}
    placer, free, jobs = Placer(list(cpus.values())), set(cpus), []
    for _ in range(400):
        if jobs and (not free or chance.random() < 0.45):
            job = jobs.pop(chance.randrange(len(jobs)))
            placer.release(job)
            free.update(job)
        else:
            count = chance.randint(1, min(len(free), chance.choice([1, 4, 16, 128])))
            policy = chance.choice(list(Pinning))
            job = placer.take(count, policy)
            assert len(set(job)) == len(job) == count
            assert free.issuperset(job)
            assert placer.nodes_of(job) == tuple(sorted({cpus[n].node for n in job}))
            if policy is not SPREAD:
                assert span([cpus[n] for n in job]) == narrowest([cpus[n] for n in free], count)
            free.difference_update(job)
            jobs.append(job)
        assert placer.free == len(free)


def test_a_job_stays_narrow_however_the_machine_is_fragmented(machine):
    chance = random.Random(2)
    for _ in range(100):
        density = {cpu.l3: chance.random() for cpu in machine}
        free = [cpu for cpu in machine if chance.random() < density[cpu.l3]] or machine
        count = chance.randint(1, len(free))
        job = placer_with_free(machine, [cpu.id for cpu in free]).take(count, COMPACT)
        assert span([cpu for cpu in free if cpu.id in job]) == narrowest(free, count)


def test_spread_uses_as_many_cores_and_sockets_as_it_can(machine):
    cores, sockets = {cpu.core for cpu in machine}, {cpu.socket for cpu in machine}
    for count in (2, len(cores) // 2, len(cores), len(machine)):
        job = Placer(machine).take(count, SPREAD)
        assert len({cpu.core for cpu in machine if cpu.id in job}) == min(count, len(cores))
        assert len({cpu.socket for cpu in machine if cpu.id in job}) == min(count, len(sockets))


def test_spread_jobs_of_one_cpu_avoid_each_other():
    placer = Placer(regular_machine(sockets=2, cores=2))
    assert [placer.take(1, SPREAD) for _ in range(4)] == [(0,), (4,), (2,), (6,)]


def test_whole_cores_go_to_wide_jobs_and_leftovers_to_narrow_ones():
    placer = Placer(regular_machine())
    jobs = [placer.take(count, COMPACT) for count in (1, 2, 3, 1)]
    assert jobs == [(0,), (2, 3), (1, 4, 5), (6,)]


def test_a_whole_core_is_better_than_a_tight_fit_on_two_halves():
    placer = placer_with_free(regular_machine(l3s=2, cores=2), [0, 2, 4, 5, 6, 7])
    assert placer.take(2, COMPACT) == (4, 5)


def test_the_tightest_leftover_of_a_four_thread_core_is_used():
    placer = placer_with_free(regular_machine(cores=3, threads=4), [0, 1, 2, 3, 5, 6, 7, 10, 11])
    assert placer.take(2, COMPACT) == (10, 11)


@pytest.mark.parametrize(
    ("count", "free", "expected"),
    [
        (1, [*range(8), 14, 15], [14]),
        (2, [*range(8), 13, 14, 15], [13, 14]),
        (6, [*range(12), *range(13, 16), *range(17, 20)], [13, 14, 15, 17, 18, 19]),
        (5, range(9), [0, 1, 2, 3, 8]),
    ],
)
def test_best_fit_keeps_the_large_holes(count, free, expected):
    placer = placer_with_free(regular_machine(nodes=2, l3s=3, threads=1), free)
    assert list(placer.take(count, COMPACT)) == expected


def test_a_job_on_two_nodes_stays_in_one_socket():
    placer = placer_with_free(regular_machine(sockets=2, nodes=2, threads=1), range(5, 16))
    assert placer.nodes_of(placer.take(7, COMPACT)) == (2, 3)


@pytest.mark.parametrize("count", [1, 2])
def test_fast_cores_go_first(count):
    placer = Placer([Cpu(n, n, n // 2 if n < 2 else 1, 0, 0, efficiency=n < 2) for n in range(6)])
    assert [cpu for _ in range(6 // count) for cpu in placer.take(count, COMPACT)] == [
        *range(2, 6),
        *range(2),
    ]
