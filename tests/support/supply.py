"""The real keeper, ledger and demand, with a batch system and a clock that a test steers."""

import msgspec

from pilotage_central.auth.accounts import Accounts
from pilotage_central.factory.adapters import Adapter, BatchError, BatchJob, BatchState
from pilotage_central.factory.config import read_config
from pilotage_central.factory.keeper import Keeper
from pilotage_central.factory.sender import Sender
from pilotage_central.store.journal import Journal
from pilotage_central.supply.desk import Supply
from pilotage_central.supply.ledger import site_account
from pilotage_common.api import Role, User
from pilotage_common.profiles import Profile
from pilotage_common.supply import NewCredential
from support.scheduling import Grid


class FakeBatch(Adapter):
    def __init__(self):
        self.jobs, self.submitted = {}, 0  # by pilot id
        self.blind = self.refusing = self.forgetful = False

    def submit(self, name, script, output):
        if self.refusing:
            raise BatchError("no such account")
        self.submitted += 1
        self.jobs[script.stem] = BatchJob(script.stem, name, BatchState.QUEUED)

    def status(self):
        if self.blind:
            raise BatchError("timed out")
        return [] if self.forgetful else list(self.jobs.values())

    def cancel(self, job):
        del self.jobs[job.id]

    def set(self, id, state):
        self.jobs[id] = self.jobs[id]._replace(state=state)

    @property
    def queued(self):
        return [id for id, job in self.jobs.items() if job.state is BatchState.QUEUED]


class World(Grid):
    def __init__(self, folder, policy=""):
        super().__init__(policy)
        self.folder, self.journal = folder, Journal(self.store)
        self.accounts = Accounts(self.journal)
        self.supply = Supply(self.journal, self.accounts, self.scheduler, lambda: self.now)
        self.queues = []

    def queue(self, site="A", **settings):
        self.queues.append(queue := SteeredQueue(self, site, settings))
        return queue

    def rounds(self, number=1, seconds=30):
        for _ in range(number):
            self.advance(seconds)
            for queue in self.queues:
                queue.keeper.round()


class SteeredQueue:
    """It is also its keeper's way to central."""

    def __init__(self, world, site, settings):
        self.world, self.site, self.batch = world, site, FakeBatch()
        self._desk, self._ledger = world.supply, world.supply.ledger
        self._user = User(site_account(site), Role.SITE)
        world.accounts.put([self._user])
        self._path = world.folder / f"{site}.toml"
        self._path.write_bytes(
            msgspec.toml.encode({"queues": {"q": {"batch": "local"} | settings}})
        )
        self.secrets, self.outputs = [], {}
        self.restart()

    def restart(self):
        profile = Profile(name=self._user.name, urls=("https://x",), token="t", authority="CA")
        self.sender = Sender(read_config(self._path), "q", profile, self)
        self.sender.adapter = self.batch
        self.keeper = Keeper(self.sender, 30, lambda: self.world.now)

    def start(self, id=None, **node):
        """Starts a queued pilot, which connects. `node` is what it finds there."""
        id, queue = id or self.batch.queued[0], self.sender.queue
        self.batch.set(id, BatchState.RUNNING)
        ticket = self._ledger.get(self.site, id)
        self._ledger.renew(ticket, NewCredential(f"token of {id}"))
        node = {"cores": queue.cores, "lifetime": float(queue.lifetime)} | node
        pilot = self.world.pilot(id, site=self.site, **node)
        self._ledger.admit(ticket.user, id, pilot.info)
        return pilot

    def leave(self, pilot):
        self._ledger.get(self.site, pilot.id).left_because = "it was idle"
        pilot.disconnect()
        self.world.advance(self.world.scheduler.rules.reconnect)
        del self.batch.jobs[pilot.id]

    @property
    def problem(self):
        return self._desk.queues(self.site)[0].problem

    def pilots(self, queue):
        return list(map(self._desk.describe, self._ledger.of_queue(self.site, queue)))

    def demand(self, queue, report):
        return self._desk.advise(self.site, queue, report)

    def register(self, queue, pilots):
        self.secrets += pilots.secrets
        self._ledger.register(self._user, queue, pilots.secrets, pilots.trial)

    def withdraw(self, pilot):
        return self._ledger.withdraw(self._ledger.get(self.site, pilot))

    def end(self, pilot, output):
        self.outputs[pilot] = output
        self._ledger.forget(self._ledger.get(self.site, pilot))
