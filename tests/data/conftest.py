"""A grid with a shared folder and a WebDAV server as storage, and a pilot at the site `near`."""

import shutil
import tempfile
from itertools import count
from pathlib import Path

import pytest

import pilotage
from support import storage
from support.grid import Grid

_users = count()


@pytest.fixture(scope="package")
def shared():
    """A folder that the jobs' user can enter, unlike pytest's."""
    folder = Path(tempfile.mkdtemp(prefix="pilotage-storage-"))
    folder.chmod(0o1777)
    yield folder
    shutil.rmtree(folder)


@pytest.fixture(scope="package")
def authority(shared):
    return storage.Authority(shared / "authority")


@pytest.fixture(scope="package")
def dav(shared, authority):
    with storage.WebDav(shared / "dav", authority) as server:
        yield server


@pytest.fixture(scope="package")
def site(shared, authority, dav):
    (shared / "disk").mkdir()
    (shared / "disk").chmod(0o1777)
    elements = [
        {"name": "Disk", "url": f"file://{shared}/disk", "sites": ["near"]},
        {"name": "Dav", "url": f"{dav.url}/element"},
        {"name": "Far", "url": f"file://{shared}/far", "sites": ["far"]},
    ]
    (shared / "hook.sh").write_text('for each; do export LOADED="$LOADED+$each"; done\n')
    settings = f'packages = ["ROOT::v6", "Geant 4"]\npackage_hook = "{shared}/hook.sh"\n'
    (shared / "site.toml").write_text(settings)
    with Grid(storage=elements) as grid:
        flags = ["--site=near", f"--config={shared}/site.toml"]
        grid.pilot = grid.start_pilot(*flags, **authority.variables)
        yield grid


class Person:
    """A new user of a grid."""

    def __init__(self, grid, variables, groups):
        self.name, self._grid, self._variables = f"user{next(_users)}", grid, variables
        self.profile = grid.folder / f"{self.name}.toml"
        self.profile.write_text(grid.client.admin.add_user(self.name, groups=groups).profile)
        self.client = pilotage.Client(self.profile)
        self.data, self.credentials = self.client.data, self.client.credentials

    def cli(self, *arguments, **options):
        return self._grid.cli(*arguments, profile=self.profile, **self._variables, **options)

    def json(self, *arguments, **options):
        return self._grid.json(*arguments, profile=self.profile, **self._variables, **options)

    def put(self, name, text, **options):
        (file := self._grid.folder / f"{self.name}.upload").write_text(text)
        return self.data.put(file, name, **options)

    def read(self, name):
        self.data.get(name, file := self._grid.folder / f"{self.name}.download")
        return file.read_text()

    def submit(self, script, attributes=""):
        return self.client.submit(self._grid.job_file(script, attributes)).id

    def run(self, script, attributes=""):
        """Returns the one job, and its stdout."""
        [job] = self._grid.wait(self.submit(script, attributes))
        return job, self._grid.output(job.id).decode()


@pytest.fixture
def person(site, authority, monkeypatch):
    for name, value in authority.variables.items():
        monkeypatch.setenv(name, str(value))
    people = []

    def add(*groups, grid=site):
        people.append(Person(grid, authority.variables, groups or None))
        return people[-1]

    yield add
    for each in people:
        each.client.close()
