"""The real bundle, and the bootstrap that fetches it."""

import asyncio
import io
import json
import shutil
import subprocess
import sys
import tarfile
import threading
from contextlib import suppress
from hashlib import sha256

import msgspec
import pytest

from pilotage_cli.bundling.linking import complete_libraries
from pilotage_common import messages, supply
from pilotage_common.errors import RefusedError
from support import needs
from support.factories import NOBODY, Node, path_with
from support.grid import cli, until


def repacked(archive, path, **changes):
    """A bundle with the same pilot, and so another hash."""
    with tarfile.open(archive) as source:
        manifest = json.dumps(json.load(source.extractfile(supply.MANIFEST)) | changes).encode()
    with tarfile.open(path, "w:gz") as target:
        member = tarfile.TarInfo(supply.MANIFEST)
        member.size = len(manifest)
        target.addfile(member, io.BytesIO(manifest))
    return path


def test_it_runs_jobs_without_root_or_python_from_any_folder(new_grid, bundle):
    archive, said = bundle
    assert said["sha256"] == sha256(archive.read_bytes()).hexdigest()
    assert tuple(map(int, said["manifest"]["glibc"].split("."))) <= (2, 34)
    grid = new_grid()
    (place := grid.folder / "with a space").mkdir()
    subprocess.run(["tar", "-xzf", archive, "-C", place], check=True)
    (link := grid.folder / "link").symlink_to(place / "pilot")
    shutil.copyfile(grid.pilot_profile, profile := grid.folder / "pilot.toml")
    id = grid.submit('echo "$USER"; command -v python3 || echo none', "Count = 3;")
    flags = ["--profile", profile, "--workdir", grid.scratch, "--json"]
    hostile = {"PYTHONHOME": "/absent", "PYTHONPATH": "/absent"}
    environment = hostile | {"PATH": path_with(grid.folder / "bin", "")}
    with subprocess.Popen(
        [link, *flags], env=environment, stdout=subprocess.PIPE, **NOBODY
    ) as pilot:
        try:
            assert [job.state for job in grid.wait(id)] == ["done"] * 3
        finally:
            pilot.terminate()
        assert json.load(pilot.stdout)["jobs"] == 3
    user, python = grid.output(f"{id}.0").split()
    assert user != b"root" and python == b"none"


def test_it_can_make_a_client_for_s3_and_leaves_xrootd_out(bundle, tmp_path):
    subprocess.run(["tar", "-xzf", bundle[0], "-C", tmp_path], check=True)
    code = (
        "import s3fs; print(s3fs.S3FileSystem(anon=True).connect().meta.service_model.service_id)"
    )
    assert (
        subprocess.check_output(
            [tmp_path / "bin/python", "-I", "-c", code], env={"AWS_EC2_METADATA_DISABLED": "true"}
        )
        == b"S3\n"
    )
    assert not list(tmp_path.glob("lib/*/site-packages/XRootD"))


def test_a_binary_that_needs_an_absent_library_is_refused(tmp_path):
    shutil.copy(needs.program("curl"), tmp_path)
    with pytest.raises(RefusedError, match=r"curl needs lib.*, which nodes may lack"):
        complete_libraries(tmp_path, tmp_path / "absent")


def test_the_bootstrap_checks_the_hash_and_fetches_only_what_it_lacks(new_grid, bundle):
    grid = new_grid()
    node, shared = Node(grid), grid.folder / "shared.tar.gz"
    assert "central has no pilot bundle" in node.run()
    grid.client.sites.add_bundle(bundle[0])
    [served] = grid.home.glob("private/bundles/*.tar.gz")
    served.write_bytes(b"damaged")
    shared.write_bytes(b"outdated")
    output = node.run(bundle=str(shared))
    assert "is not central's bundle" in output and "does not have the hash" in output
    shutil.copyfile(bundle[0], shared)
    assert "it was idle" in node.run(bundle=str(shared))
    assert "it was idle" in node.run(shell=needs.program("bash"))  # which is EL9's sh
    assert [path.name for path in grid.scratch.glob("a cache/*/*")] == [bundle[1]["sha256"]]


class Proxy(threading.Thread):
    """An HTTPS proxy on loopback, which leads to the grid's central alone."""

    def __init__(self, port):
        super().__init__(daemon=True)
        self.asked, self._port, self._loop = [], port, asyncio.new_event_loop()
        server = self._loop.run_until_complete(asyncio.start_server(self._serve, "127.0.0.1"))
        self.url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        self.start()

    def run(self):
        self._loop.run_forever()

    async def _serve(self, reader, writer):
        self.asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        from_central, to_central = await asyncio.open_connection("127.0.0.1", self._port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(self._pipe(reader, to_central), self._pipe(from_central, writer))

    async def _pipe(self, reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()


def test_behind_a_proxy_an_upgrade_restarts_no_job_and_old_pilots_leave(new_grid, bundle):
    grid = new_grid(advertise=["127.0.0.1", "central.invalid"])
    node, proxy, go = Node(grid), Proxy(grid.port), grid.scratch / "go"
    grid.client.sites.add_bundle(bundle[0])
    long = grid.submit(f"ls '{grid.scratch}/a cache'/*; until [ -e {go} ]; do sleep 1; done")
    job_path = {"PATH": "/usr/bin:/bin"}
    urls, variables = (f"https://central.invalid:{grid.port}",), {"https_proxy": proxy.url}
    with node.start(urls, variables, environment=job_path, pilot={"guests_per_core": 0}) as pilot:
        try:
            until(lambda: grid.client.status(long).counts["running"], "the job to start")
            later = grid.submit("true")
            grid.central.stop()
            grid.start_central()
            grid.client.sites.add_bundle(repacked(bundle[0], grid.folder / "new", version="99"))
            until(lambda: any(each.connected for each in grid.client.pilots()), "it to be back")
            go.touch()
            assert "central asked it to drain" in pilot.communicate(timeout=90)[0]
        finally:
            pilot.terminate()
    assert [(job.state, job.attempts) for job in grid.wait(long)] == [("done", 1)]
    assert grid.output(long) == b""  # the cache is hidden from jobs
    assert grid.client.status(later).counts["waiting"] == 1
    assert {"curl" in request for request in proxy.asked} == {True, False}


def test_central_refuses_what_is_no_bundle_or_speaks_another_protocol(grid, bundle, tmp_path):
    other = repacked(bundle[0], tmp_path / "other", protocol=messages.PROTOCOL + 1)
    assert "speaks protocol" in grid.cli("admin", "bundle", "add", other, status=1).stderr
    for content in (b"text", bundle[0].read_bytes()[:100_000]):
        other.write_bytes(content)
        assert "not an archive" in grid.cli("admin", "bundle", "add", other, status=2).stderr
    assert "not a version" in cli("bundle", "--output", other, "--glibc=el9", status=2).stderr


def test_messages_tolerate_added_fields():
    for kind, message in (
        (messages.PilotMessage, messages.Offer(3)),
        (messages.CentralMessage, messages.Welcome(15)),
    ):
        later = msgspec.to_builtins(message) | {"added_later": [1]}
        assert msgspec.msgpack.decode(msgspec.msgpack.encode(later), type=kind) == message


def test_both_sides_say_so_when_their_protocols_differ(grid):
    later = (
        "from pilotage_common import messages; messages.PROTOCOL += 1; import pilotage_cli.__main__"
    )
    flags = ["pilot", "--profile", grid.pilot_profile, "--workdir", grid.scratch]
    done = subprocess.run([sys.executable, "-c", later, *flags], capture_output=True, text=True)
    said = f"central speaks protocol {messages.PROTOCOL}"
    assert done.returncode == 1 and said in done.stderr and said in grid.central.log
