"""A real central and real pilots on loopback, started and used through the command line.

Fixtures: `grid` is shared, has one pilot, and must be left running. `new_grid(...)` starts a
central for one test, with no pilot.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import msgspec
import pytest

import pilotage
from support.redis import RedisServer

PILOTAGE = [sys.executable, "-P", "-m", "pilotage_cli"]
STORES = ("sqlite", "redis")
_PATIENCE = 90


def until(condition, what="the condition"):
    """Returns the first true value of `condition()`."""
    deadline = time.monotonic() + _PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.02)
    return value


def environment(**extra):
    """The developer's own profile must never be found."""
    inherited = {name: value for name, value in os.environ.items() if name != "PILOTAGE_PROFILE"}
    return inherited | {"XDG_CONFIG_HOME": os.devnull} | {k: str(v) for k, v in extra.items()}


def cli(*arguments, status=0, cwd=None, **variables):
    """Runs one command to its end, and checks its exit status unless that is None."""
    done = subprocess.run(
        [*PILOTAGE, *map(str, arguments)],
        env=environment(**variables),
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_PATIENCE,
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert status in (None, done.returncode), f"exit {done.returncode}: {done.stdout}{done.stderr}"
    return done


def cli_json(*arguments, **options):
    return json.loads(cli(*arguments, "--json", **options).stdout)


class Service(subprocess.Popen):
    """A command in the background. `log` is its stderr so far, and `output` its stdout."""

    def __init__(self, stem, arguments, cwd=None, **variables):
        self._output, self._log = stem.with_suffix(".out"), stem.with_suffix(".log")
        with self._output.open("wb") as output, self._log.open("wb") as log:
            super().__init__(
                [*PILOTAGE, *map(str, arguments)],
                env=environment(**variables),
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=log,
            )

    @property
    def log(self):
        return self._log.read_text(errors="replace")

    @property
    def output(self):
        return self._output.read_text(errors="replace")

    def until(self, condition, what):
        """As `until`, but fails at once if this process ends."""

        def met():
            assert self.poll() is None, f"it ended with {self.returncode}: {self.log}"
            return condition()

        return until(met, what)

    def crash(self):
        self.kill()
        self.wait()

    def stop(self):
        try:
            self.terminate()
            return self.wait(30)
        finally:
            self.crash()


class Grid:
    """Use it in `with`. `settings` go to central's config.toml."""

    def __init__(self, store="sqlite", **settings):
        self._store, self._settings = store, settings
        self._stack, self._numbers = ExitStack(), count()
        self.port = 0

    def __enter__(self):
        with self._stack:
            # Not pytest's folder, which a root pilot's jobs could not enter as `nobody`.
            self.folder = Path(tempfile.mkdtemp(prefix="pilotage-test-"))
            self._stack.callback(shutil.rmtree, self.folder, ignore_errors=True)
            self.folder.chmod(0o755)
            self.home, self.scratch = self.folder / "central", self.folder / "scratch"
            self.admin, self.pilot_profile = self.home / "admin.toml", self.home / "pilot.toml"
            self.home.mkdir()
            self.scratch.mkdir()
            self.scratch.chmod(0o777)  # for jobs to leave marks in
            settings = dict(self._settings)
            if self._store == "redis":
                self.redis = self._stack.enter_context(RedisServer(self.folder / "redis"))
                settings["store"] = self.redis.url
            (self.home / "config.toml").write_bytes(msgspec.toml.encode(settings))
            self._services = self._stack.enter_context(ExitStack())
            self._centrals = self._services.enter_context(ExitStack())  # so that they stop last
            self.start_central()
            self.client = self._stack.enter_context(pilotage.Client(self.admin))
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self, command, *arguments, **options):
        """Starts any command in the background, as the admin."""
        stem = self.folder / f"{command}-{next(self._numbers)}"
        service = Service(stem, [command, *arguments], PILOTAGE_PROFILE=self.admin, **options)
        (self._centrals if command == "central" else self._services).callback(service.stop)
        return service

    def start_central(self, *flags, wait=True):
        """A restart keeps the port."""
        listen = f"--listen=127.0.0.1:{self.port}"
        self.central = central = self.start(
            "central", "--home", self.home, listen, *flags, "--json"
        )
        if wait:
            central.until(lambda: central.output.endswith("\n"), "central to serve")
            self.port = self.port or int(json.loads(central.output)["urls"][0].rpartition(":")[2])
        return central

    def start_pilot(self, *flags, wait=True, **variables):
        """Returns the process, with `workdir` and, once it has connected, `id`."""
        known = {each.id for each in self.client.pilots()}
        workdir = self.folder / f"work-{next(self._numbers)}"
        common = ["--profile", self.pilot_profile, "--workdir", workdir]
        pilot = self.start("pilot", *common, *flags, **variables)
        pilot.workdir = workdir
        if wait:
            [pilot.id] = pilot.until(
                lambda: {each.id for each in self.client.pilots()} - known, "the pilot to connect"
            )
        return pilot

    def cli(self, *arguments, profile=None, **options):
        return cli(*arguments, PILOTAGE_PROFILE=profile or self.admin, **options)

    def json(self, *arguments, **options):
        return json.loads(self.cli(*arguments, "--json", **options).stdout)

    def add_user(self, name, *flags):
        """Returns the path of their profile."""
        path = self.folder / f"{name}-{next(self._numbers)}.toml"
        path.write_text(self.cli("admin", "user", "add", name, *flags).stdout)
        return path

    def job_file(self, script, attributes="", **files):
        """Writes a job that runs `script` in /bin/sh, in a new folder with `files` beside it."""
        folder = self.folder / f"job-{next(self._numbers)}"
        return write_job(folder, script, attributes, **files)

    def submit(self, script, attributes="", **files):
        """Queues a `job_file` without starting a command, and returns its id."""
        return self.client.submit(self.job_file(script, attributes, **files)).id

    def wait(self, id):
        """Returns the jobs once all have ended."""
        assert self.client.wait(id, _PATIENCE).finished, list(self.client.ps(id, 10))
        return list(self.client.ps(id))

    def output(self, id, stream="stdout"):
        return b"".join(piece.data for piece in self.client.logs(id, streams=[stream]))


def write_job(folder, script, attributes="", **files):
    folder.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (folder / name).write_text(text)
    quoted = json.dumps(script, ensure_ascii=False)
    path = folder / "job.jdl"
    path.write_text(f'Executable = "/bin/sh";\nArguments = {{"-c", {quoted}}};\n{attributes}\n')
    return path


@pytest.fixture(scope="session")
def grid():
    with Grid() as shared:
        shared.pilot = shared.start_pilot("--site=home", "--idle-timeout=1d")
        yield shared


@pytest.fixture
def new_grid():
    with ExitStack() as stack:
        yield lambda store="sqlite", **settings: stack.enter_context(Grid(store, **settings))
