"""The real scheduler, saving and loading, with pilots and a store that live in memory.

Every flush runs the invariant checker, so no test can forget it.
"""

from bisect import bisect_left
from collections import Counter
from itertools import count as counter
from pathlib import Path
from tempfile import NamedTemporaryFile

from msgspec import structs
from msgspec.msgpack import Decoder, encode

from pilotage_central.scheduler.controls import Controls
from pilotage_central.scheduler.core import Rules, Scheduler
from pilotage_central.scheduler.explain import explain_job
from pilotage_central.scheduler.policy import Policy
from pilotage_central.scheduler.records import JobRecord, PilotRecord, SubmissionRecord
from pilotage_central.store import loading
from pilotage_central.store.saving import save
from pilotage_common import messages
from pilotage_common.messages import Finished, Offer, PilotInfo, Tier
from pilotage_common.parts import Part
from pilotage_common.resources import Needs, Resources
from pilotage_common.results import Ending, Result, Usage
from pilotage_common.spec import Command, JobSpec
from pilotage_common.states import Fault, Reason, State
from pilotage_common.toml_files import read_toml
from pilotage_common.units import GB, TB
from support.invariants import check_invariants

FAILURE = Ending(Reason.EXIT_CODE, Fault.JOB, "It exited with 1.", 1)
SITE_FAILURE = Ending(Reason.INPUT, Fault.SITE, "The disk is broken.")
EVICTION = Ending(Reason.EVICTED, Fault.SITE, "The pilot is leaving.")

_from_central = Decoder(list[messages.CentralMessage]).decode


def at_once(coroutine):
    """Runs a coroutine that never waits."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value
    raise AssertionError("the coroutine waited")


def read_policy(text):
    with NamedTemporaryFile("w") as file:
        print(text, file=file, flush=True)
        return read_toml(Path(file.name), Policy)


def part(count=1, executable="job", after=(), name="", retries=0, **needs):
    spec = JobSpec(Command(executable), needs=Needs(**needs), retries=retries)
    return Part(spec, count, name=name, after=tuple(after))


class MemoryEngine:
    def __init__(self):
        self.rows = {}

    async def commit(self, batch):
        for key, value in batch.items():
            if value is None:
                self.rows.pop(key, None)
            else:
                self.rows[key] = value

    async def get(self, key):
        return self.rows.get(key)

    async def scan(self, start, stop, limit):
        keys = sorted(self.rows)
        chosen = keys[bisect_left(keys, start) : bisect_left(keys, stop)][:limit]
        return [(key, self.rows[key]) for key in chosen]


class Node:
    """A pilot that starts what it is given, and ends a job when the test says so."""

    def __init__(self, grid, id, info, ends_at):
        self.grid, self.id, self.info, self.ends_at = grid, id, info, ends_at
        self.grants, self.specs = {}, {}  # by job id, in order of arrival
        self.suspended, self.unstarted = set(), set()
        self.unacknowledged = {}
        self.heard, self.to_say = [], []
        self.extra = {}  # fields of its offers
        self.seen, self.connected = 0, False

    def connect(self):
        self.seen, self.connected = 0, True
        held = [*(grant.token for grant in self.grants.values()), *self.unacknowledged]
        self.grid.scheduler.connect(PilotRecord(self.id, "pilot", self.info), held, self.grid.now)
        started = [grant for job, grant in self.grants.items() if job not in self.unstarted]
        self.to_say = [*self.unacknowledged.values(), *(messages.Started(g.token) for g in started)]

    def disconnect(self):
        self.connected = False
        self.grid.scheduler.disconnect(self.id, self.grid.now)

    def free(self):
        free = self.info.capacity
        for job, grant in self.grants.items():
            if grant.tier is Tier.FREE:
                free -= grant.resources
                free += Resources(cores=grant.resources.cores * (job in self.suspended))
        return free

    def frame(self):
        left = None if self.ends_at is None else self.ends_at - self.grid.now
        frame, self.to_say = self.to_say, []
        return [*frame, structs.replace(Offer(self.seen, self.free(), left), **self.extra)]

    def speak(self):
        self.say(*self.frame())

    def say(self, *frame):
        self.grid.scheduler.hear(self.grid.scheduler.pilots[self.id], frame, self.grid.now)

    def receive(self, message):
        self.heard.append(message)
        token = getattr(message, "token", None)
        job = next((job for job, grant in self.grants.items() if grant.token == token), None)
        match message:
            case messages.Assign():
                self.seen += 1
                for grant in message.grants:
                    self._accept(f"{message.submission}.{grant.index}", grant, message.spec)
            case messages.Received(tokens):
                self.unacknowledged = {
                    token: each
                    for token, each in self.unacknowledged.items()
                    if token not in tokens
                }
            case messages.Drop():
                self._forget(job)
                self.unacknowledged.pop(token, None)
            case messages.Stop() if job:
                self.end(job, Ending(Reason.KILLED, Fault.JOB, "Stopped."))
            case messages.Recall() if job in self.unstarted:
                self._forget(job)
                self.to_say.append(messages.Returned(token, "recalled"))
            case messages.Suspend() if job:
                self.suspended.add(job)
            case messages.Resume():
                self.suspended.discard(job)

    def end(self, job, ending=None, seconds=1.0, cpu=1.0, memory=0, requeue=None):
        """`cpu` is the job's efficiency."""
        grant = self._forget(job)
        usage = Usage(seconds, cpu * seconds * grant.resources.cores, memory)
        report = Finished(grant.token, Result(ending or Ending(), usage), requeue)
        self.unacknowledged[grant.token] = report
        self.to_say.append(report)
        return report

    def finish(self, job=None, *ending, **usage):
        """Ends a job, by default the oldest, and lets all that follows happen."""
        report = self.end(job or next(iter(self.grants)), *ending, **usage)
        self.speak()
        self.grid.settle()
        return report

    def offer(self, **fields):
        self.extra = fields
        self.speak()
        self.grid.settle()

    def orders(self, *kinds):
        """Takes the messages of these kinds that it has heard."""
        heard, self.heard = self.heard, []
        return [message for message in heard if isinstance(message, kinds)]

    @property
    def jobs(self):
        return list(self.grants)

    def by_submission(self):
        return Counter(int(job.partition(".")[0]) for job in self.grants)

    def _accept(self, job, grant, spec):
        self.grants[job], self.specs[job] = grant, spec
        if grant.tier is Tier.AHEAD:
            self.unstarted.add(job)
            self.extra["ahead"] = max(0, self.extra.get("ahead", 0) - 1)
        else:
            self.to_say.append(messages.Started(grant.token))
        if grant.tier is Tier.GUEST:
            self.extra.pop("guests", None)

    def _forget(self, job):
        self.suspended.discard(job)
        self.unstarted.discard(job)
        return self.grants.pop(job, None)


class Grid:
    def __init__(self, policy="", **rules):
        """`policy` is the text of the `[policy]` section."""
        self.now = 1_000_000.0
        self.store, self.nodes = MemoryEngine(), {}
        self._ids, self._tokens = counter(1), counter(1)
        self.scheduler = Scheduler(Rules(**rules), self._tokens.__next__, read_policy(policy))
        self.scheduler.restore([], [], self.now)

    def submit(self, *parts, owner="ann", group="default", settle=True, **one_part):
        parts = parts or [part(**one_part)]
        id, total = next(self._ids), sum(each.count for each in parts)
        counts = dict.fromkeys(State, 0) | {State.WAITING: total}
        record = SubmissionRecord(id, f"k{id}", owner, group, "", "", total, counts, self.now)
        self.scheduler.submit(record, parts)
        if settle:
            self.settle()
        return id

    def pilot(self, id="p", cores=1, memory=None, site="A", lifetime=None, gpus=0, **attributes):
        capacity = Resources(cores, memory or 2 * GB * cores, TB, gpus)
        info = PilotInfo(site, capacity, {"host": f"host-{id}", **attributes})
        node = self.nodes[id] = Node(self, id, info, lifetime and self.now + lifetime)
        return self.join(node)

    def join(self, node):
        node.connect()
        node.speak()
        self.settle()
        return node

    def flush(self):
        changes, outbox = self.scheduler.flush(self.now)
        save(changes, self.scheduler.pilots, batch := {})
        at_once(self.store.commit(batch))
        check_invariants(self.scheduler)
        return {id: _from_central(encode(frame)) for id, frame in outbox.items()}

    def settle(self):
        while outbox := self.flush():
            for id, frame in outbox.items():
                if (node := self.nodes[id]).connected and id in self.scheduler.pilots:
                    for message in frame:
                        node.receive(message)
                    node.speak()

    def advance(self, seconds):
        """Connected pilots keep their leases, and offer nothing new."""
        self.now += seconds
        for node in self.nodes.values():
            if node.connected and node.id in self.scheduler.pilots:
                node.say()
        self.scheduler.expire_leases(self.now)
        self.scheduler.tick(self.now)
        self.settle()

    def restart(self, reconnect=True):
        """As after SIGKILL: only what was flushed is left."""
        old = self.scheduler
        self.scheduler = Scheduler(old.rules, self._tokens.__next__, old.policy)
        pilots, submissions = at_once(loading.load_unfinished(self.store))
        facts = at_once(loading.load_facts(self.store))
        self.scheduler.restore(pilots, submissions, self.now, facts)
        for node in self.nodes.values():
            was_connected, node.connected = node.connected, False
            if reconnect and was_connected:
                self.join(node)

    def set_policy(self, text):
        self.scheduler.set_policy(read_policy(text), self.now)
        self.settle()

    def submission(self, id):
        return self.scheduler.workflow.submissions.get(id) or at_once(
            loading.load_submission(self.store, at_once(loading.load_head(self.store, id)))
        )

    def counts(self, id):
        """As stored."""
        counts = at_once(loading.load_head(self.store, id)).counts
        return {state.value: number for state, number in counts.items() if number}

    def ended(self, id, start=0, stop=10**8):
        async def read():
            return [each async for each in loading.ended_jobs(self.store, id, start, stop)]

        live = self.submission(id).live
        return [(index, record) for index, record in at_once(read()) if index not in live]

    def job(self, job):
        id, index = _target(job)
        submission = self.submission(id)
        if index in submission.live:
            return submission.live[index].record
        if submission.run_of(index).has_record(index):
            return self.ended(id, index, index + 1)[0][1]
        closure = submission.run_of(index).record.closure
        return (
            JobRecord(closure.state, ending=closure.ending) if closure else JobRecord(State.WAITING)
        )

    def kill(self, target, settle=True):
        id, index = _target(target)
        if submission := self.scheduler.workflow.submissions.get(id):
            self.scheduler.kill(submission, index, "ann", self.now)
        if settle:
            self.settle()

    def resubmit(self, target, failed_only=False, settle=True):
        id, index = _target(target)
        ended = self.ended(id) if index is None else self.ended(id, index, index + 1)
        workflow = self.scheduler.workflow
        workflow.resubmit(self.submission(id), index, ended, failed_only, "ann", self.now)
        if settle:
            self.settle()

    def control(self, action, target, *arguments, settle=True):
        id, index = _target(target)
        controls = Controls(self.scheduler, self.submission(id), index, "ann", self.now)
        getattr(controls, action)(*arguments)
        if settle:
            self.settle()

    def why(self, job):
        id, index = _target(job)
        explanation = explain_job(
            self.scheduler, self.submission(id), index, self.job(job), self.now
        )
        return " ".join(explanation.lines)


def _target(text):
    id, _, index = str(text).partition(".")
    return int(id), int(index) if index else None
