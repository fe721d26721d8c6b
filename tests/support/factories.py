"""Factories for a `Grid`, and the pilot bundle."""

import stat
import sys

import msgspec

from support.grid import PILOTAGE, cli
from support.pilots import launched_through

INSTALLED = [sys.executable, *PILOTAGE[1:], "pilot"]
QUICK = {"memory": "400 MB", "idle_timeout": "1s", "backoff": "1s", "per_minute": 600}


class Site:
    """A site with its files in `folder`. `through` goes before the commands that it runs."""

    def __init__(self, grid, name, queues, through=(), **variables):
        self.grid, self.name, self.folder = grid, name, grid.folder / f"site-{name}"
        self.profile, self.config = self.folder / "site.toml", self.folder / "factory.toml"
        self._through, self._variables = list(through), variables
        self.folder.mkdir()
        self.folder.chmod(stat.S_IRWXU | stat.S_IRWXG | stat.S_IRWXO)
        self.profile.write_text(grid.client.sites.add(name).profile)
        self.configure(queues)

    def configure(self, queues):
        places = {"scratch": str(self.grid.scratch), "cache": str(self.grid.scratch)}
        queues = {name: QUICK | places | queue for name, queue in queues.items()}
        self.config.write_bytes(msgspec.toml.encode({"interval": 0.3, "queues": queues}))

    def start(self):
        with launched_through(self._through):
            factory = self.grid.start("factory", *self.flags, "--json", **self._variables)
        factory.until(lambda: factory.output, "the factory to run")
        return factory

    def test(self, queue, *flags, **options):
        with launched_through(self._through):
            return cli("factory", "test", queue, *self.flags, *flags, **self._variables, **options)

    def queues(self):
        [site] = [each for each in self.grid.client.sites.listing() if each.name == self.name]
        return {queue.name: queue for queue in site.queues}

    def pilots(self):
        return [each for each in self.grid.client.pilots() if each.site == self.name]

    def scripts(self):
        """There is one for each pilot that the factory has not seen end."""
        return list(self.folder.glob("factory-state/queues/*/*.sh"))

    @property
    def flags(self):
        return ["--profile", self.profile, "--config", self.config]
