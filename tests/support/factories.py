"""Factories for a `Grid`, and the pilot bundle."""

import os
import stat
import subprocess

import msgspec
from msgspec import structs

from pilotage import Client
from pilotage_central.factory.config import Queue
from pilotage_central.factory.script import batch_script
from pilotage_common import supply
from pilotage_common.profiles import read_profile
from support import needs
from support.grid import cli
from support.pilots import launched_through

NOBODY = {"user": 65534, "group": 65534, "extra_groups": []} if os.geteuid() == 0 else {}
BOOTSTRAP_TOOLS = "cat cp curl date find gzip id mkdir mktemp mv rm sha256sum sleep tar touch uname"
QUICK = {"memory": "400 MB", "idle_timeout": "2s", "backoff": "1s", "per_minute": 600}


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


def path_with(folder, programs):
    folder.mkdir()
    for name in f"sh dirname readlink {programs}".split():
        (folder / name).symlink_to(needs.program(name))
    return str(folder)


class Node:
    """Runs batch scripts as a worker node would: without root or Python."""

    def __init__(self, grid):
        self.grid, self.site = grid, read_profile(Site(grid, "Node", {}).profile)
        self.path = path_with(grid.folder / "bin", BOOTSTRAP_TOOLS)

    def start(self, urls=None, variables=None, shell="/bin/sh", **settings):
        secret = supply.BOOTSTRAP_PREFIX + os.urandom(20).hex()
        with Client(self.site) as client:
            client.sites.register("main", supply.NewPilots([secret]))
        profile = structs.replace(self.site, token=secret, urls=urls or self.site.urls)
        queue = Queue(batch="", scratch="$PLACE", cache="${PLACE}/a cache", **settings)
        script = self.grid.folder / f"{supply.supplied_id(secret)}.sh"
        script.write_text(batch_script(queue, profile, "Node", (), []))
        environment = {"PATH": self.path, "PLACE": self.grid.scratch} | (variables or {})
        return subprocess.Popen(
            [shell, script],
            env=environment,
            cwd="/",
            stdout=subprocess.PIPE,
            text=True,
            **NOBODY,
        )

    def run(self, **options):
        return self.start(idle_timeout=0, **options).communicate(timeout=90)[0]
