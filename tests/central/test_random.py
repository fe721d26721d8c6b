"""Seeded runs with late, lost and repeated messages, and restarts through the real store code."""

import random
from collections import Counter, deque
from contextlib import suppress

import pytest

from pilotage_common import messages
from pilotage_common.control import Edit
from pilotage_common.errors import RefusedError
from pilotage_common.messages import Tier
from pilotage_common.parts import Dependency, When
from pilotage_common.resources import Resources
from pilotage_common.states import FINAL_STATES
from pilotage_common.units import GB
from support.scheduling import EVICTION, FAILURE, SITE_FAILURE, Grid, part

POLICIES = [
    "",
    """
    order = "side-by-side"
    max_running = 5
    resources = { db = 2 }
    pause_after = 2
    quarantine_after = 2
    quarantine = 100
    min_samples = 2
    rotation = 20
    reserve_fraction = 0.5
    groups.fast.urgent = true
    groups.prod = { pooled = true, guarantee = { A = 2 }, site_target = 0.5, priority = 1 }
    """,
]


class Chaos:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.grid = Grid(POLICIES[seed % 2], site_retries=3)
        self.nodes = [self.grid.pilot(f"p{n}", cores=n + 2, site="AB"[n % 2]) for n in range(3)]
        self.down, self.up = ({node: deque() for node in self.nodes} for _ in range(2))
        self.sizes, self.resubmitted = {}, Counter()
        self.resumed = False

    def step(self):
        on_node = (self.deliver, self.report, self.end_job, self.cut, self.connect, self.extras)
        others = (self.flush, self.submit, self.act, self.wait, self.restart, self.reload)
        weights = (20, 20, 14, 1, 4, 2, 20, 2, 4, 2, 0.5, 0.3)
        [action] = self.random.choices(on_node + others, weights)
        action(*[self.random.choice(self.nodes)] * (action in on_node))

    def flush(self):
        for id, frame in self.grid.flush().items():
            if (node := self.grid.nodes[id]).connected:
                self.down[node].append(frame)

    def deliver(self, node):
        for message in self.down[node].popleft() if self.down[node] else ():
            node.receive(message)
            # A resumed job waits on the real pilot for its cores, which this one does not model.
            self.resumed |= isinstance(message, messages.Resume)
            assert self.resumed or node.free().holds(Resources()), "a resource was given twice"
        if node.connected:
            self.up[node].append(node.frame())

    def report(self, node):
        if self.up[node]:
            frame = self.up[node].popleft()
            node.say(*frame)
            if self.random.random() < 0.1:
                node.say(*(each for each in frame if not isinstance(each, messages.Offer)))

    def end_job(self, node):
        if jobs := [job for job in node.jobs if job not in node.suspended]:
            ending = self.random.choice([None, None, None, FAILURE, SITE_FAILURE, EVICTION])
            node.end(self.random.choice(jobs), ending)

    def extras(self, node):
        room = Resources(1, 2 * GB, GB)
        node.extra = self.random.choice([{"ahead": 2, "ahead_each": room}, {"guests": room}])

    def cut(self, node):
        self.down[node].clear()
        self.up[node].clear()
        if self.random.random() < 0.5:
            node.disconnect()
        node.connected = False

    def connect(self, node):
        if not node.connected:
            node.connect()

    def submit(self):
        choose, parts = self.random.choice, []
        for position in range(choose([1, 1, 3])):
            after = [Dependency(choose(range(position)), choose(list(When)))] if position else []
            needs = choose([{}, {"cores": 2}, {"whole_node": True}, {"uses": (("db", 1),)}])
            parts.append(part(choose([1, 3, 12]), after=after, retries=choose([0, 1]), **needs))
        whose = {"owner": choose(["ann", "bob"]), "group": choose(["default", "fast", "prod"])}
        self.sizes[self.grid.submit(*parts, settle=False, **whose)] = sum(p.count for p in parts)
        self.flush()

    def act(self):
        if not self.sizes:
            return
        self.flush()
        id = self.random.choice(list(self.sizes))
        target = self.random.choice([id, f"{id}.{self.random.randrange(self.sizes[id])}"])
        action = self.random.choice(["kill", "resubmit", "hold", "release", "suspend", "edit"])
        if action == "kill":
            self.grid.kill(target, settle=False)
        elif action == "resubmit":
            self.resubmitted[id] += 1
            self.grid.resubmit(target, self.random.random() < 0.5, settle=False)
        else:
            arguments = [Edit(priority=self.random.randrange(3))] * (action == "edit")
            with suppress(RefusedError):
                self.grid.control(action, target, *arguments, settle=False)

    def wait(self):
        self.grid.now += self.random.choice([1, 20, 50])
        for pilot in self.grid.scheduler.expire_leases(self.grid.now):
            self.cut(self.grid.nodes[pilot.record.id])
        self.grid.scheduler.tick(self.grid.now)

    def restart(self):
        self.grid.restart(reconnect=False)
        for node in self.nodes:
            self.cut(node)

    def reload(self):
        self.grid.scheduler.set_policy(self.grid.scheduler.policy, self.grid.now)

    def calm_down(self):
        grid = self.grid
        self.flush()
        for node in self.nodes:
            node.extra = {}
            self.cut(node)
        for node in self.nodes:
            grid.join(node)
        grid.advance(200)
        for id in list(grid.scheduler.workflow.submissions):
            grid.control("resume", id)
            grid.control("release", id)
        while running := [(n, job) for n in self.nodes for job in n.jobs if job not in n.suspended]:
            for node, job in running:
                node.end(job)
                node.speak()
            grid.settle()


@pytest.mark.parametrize("seed", range(40))
def test_no_job_is_lost_one_result_is_accepted_and_everything_ends(seed):
    chaos = Chaos(seed)
    for _ in range(800):
        chaos.step()
    chaos.calm_down()
    grid = chaos.grid
    grid.restart()
    assert not grid.scheduler.workflow.submissions
    for id, size in chaos.sizes.items():
        jobs = [grid.job(f"{id}.{index}") for index in range(size)]
        assert Counter(job.state.value for job in jobs) == grid.counts(id)
        for job in jobs:
            assert job.state in FINAL_STATES
            successes = sum(attempt.result.ending.reason is None for attempt in job.attempts)
            assert successes <= 1 + chaos.resubmitted[id]
            assert all(
                each.resources.cores == 1 for each in job.attempts if each.tier is Tier.GUEST
            )
