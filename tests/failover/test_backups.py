"""Backup, restore, the move to Redis, and files in S3."""

import asyncio
import io
import shutil
import stat
import tarfile

import msgpack
import pytest

from pilotage import Client, State
from pilotage_central.backups.saving import backup
from pilotage_central.home import Home
from pilotage_central.service import Central
from pilotage_central.settings import Settings
from pilotage_central.store.files import Files
from pilotage_central.store.opening import open_store
from support.grid import STORES, cli, cli_json, until
from support.redis import RedisServer
from support.storage import S3_SECRET, Authority, s3

COPY = "cat in > out; head -c 3000000 /dev/zero >> out; seq 50000"
SANDBOXES = 'InputSandbox = {"in"}; OutputSandbox = {"out"};'


def fetched(grid, id, folder):
    with Client(grid.admin) as client:
        client.fetch(id, folder)
    return (folder / "0" / "out").read_bytes().rstrip(b"\0")


@pytest.mark.parametrize("store", STORES)
def test_a_grid_comes_back_from_its_backup_in_a_new_home(new_grid, store, tmp_path):
    grid, archive = new_grid(store), tmp_path / "backup.tar"
    pilot, user = grid.start_pilot(), grid.add_user("bea")
    grid.wait(ended := grid.submit(COPY, SANDBOXES, **{"in": "first"}))
    pilot.stop()
    waiting = grid.submit(COPY, SANDBOXES, **{"in": "second"})
    grid.cli("admin", "backup", archive)
    assert stat.S_IMODE(archive.stat().st_mode) == 0o600
    grid.central.stop()
    assert "not empty" in cli("admin", "restore", archive, "--home", grid.home, status=1).stderr
    grid.home = grid.folder / "new-home"
    cut = tmp_path / "cut.tar"
    cut.write_bytes(archive.read_bytes()[:-1536])
    assert "cut short" in cli("admin", "restore", cut, "--home", grid.home, status=2).stderr
    half = cli("central", "--home", grid.home, "--listen=127.0.0.1:0", status=1)
    assert "did not finish" in half.stderr
    cli("admin", "restore", archive, "--home", grid.home)
    grid.start_central(), grid.start_pilot()
    assert "store" not in (grid.home / "config.toml").read_text()
    assert grid.json("whoami", profile=user)["user"]["name"] == "bea"
    grid.wait(waiting)
    assert fetched(grid, ended, tmp_path / "a") == b"first"
    assert fetched(grid, waiting, tmp_path / "b") == b"second"


def test_a_backup_is_of_one_moment_though_the_store_changes(tmp_path):
    keys = [b"k/%05d" % number for number in range(5000)]

    async def back_up_while_writing():
        engine = await open_store(f"sqlite://{tmp_path}/db")
        central = Central(engine, Files(tmp_path / "files"), Settings(), tmp_path / "vault.key")
        committer = asyncio.create_task(central.journal.run(lambda _: lambda: None, lambda _: None))
        central.journal.write(dict.fromkeys(keys, b"0"))
        chunks = []
        async for chunk in backup(central, Home(tmp_path / "home")):
            chunks.append(chunk)
            central.journal.write(dict.fromkeys(keys, b"%d" % len(chunks)))
            await central.journal.settled()
        committer.cancel()
        await engine.close()
        return b"".join(chunks)

    with tarfile.open(fileobj=io.BytesIO(asyncio.run(back_up_while_writing()))) as archive:
        members = [each for each in archive if each.name.startswith("rows/")]
        batches = [msgpack.unpackb(archive.extractfile(each).read()) for each in members]
    rows = {key: value for batch in batches for key, value in batch.items()}
    assert len({batch.get(key) for batch in batches for key in keys} - {None}) > 1
    assert len({rows[key] for key in keys}) == 1


def test_a_job_runs_on_through_the_move_to_redis(new_grid, tmp_path):
    grid = new_grid(retention="2d")
    grid.start_pilot()
    id = grid.submit(f"until [ -e {grid.scratch}/go ]; do sleep 0.05; done")
    until(lambda: grid.client.status(id).counts[State.RUNNING])
    with RedisServer(tmp_path) as server:
        moving = ("admin", "move-store", server.url, "--home", grid.home)
        assert "stop it first" in cli(*moving, status=1).stderr
        grid.central.stop()
        cli(*moving)
        assert "2d" in (grid.home / "config.toml").read_text()
        grid.start_central()
        (grid.scratch / "go").touch()
        assert [(job.state, job.attempts) for job in grid.wait(id)] == [(State.DONE, 1)]
        assert not (grid.home / "private/store.sqlite").exists()


def test_what_is_no_backup_is_refused(tmp_path):
    (tmp_path / "text").write_text("hello")
    with tarfile.open(tmp_path / "other.tar", "w") as archive:
        archive.add(tmp_path / "text", "text")
    for name in ("text", "other.tar", "absent"):
        refused = cli("admin", "restore", tmp_path / name, "--home", tmp_path / "home", status=2)
        assert "cannot restore" in refused.stderr


def test_files_live_in_a_bucket(new_grid, tmp_path):
    authority, (name, secret) = Authority(tmp_path / "ca"), S3_SECRET.split(":")
    with s3(tmp_path / "s3", authority) as url:
        bucket = {"url": url.replace("s3:", "https:") + "/grid", "authority": str(authority.ca)}
        grid = new_grid(files=bucket | {"access_key": name, "secret_key": secret})
        pilot = grid.start_pilot()
        grid.wait(id := grid.submit(COPY, SANDBOXES, **{"in": "in the bucket"}))
        pilot.stop(), grid.central.stop()
        shutil.rmtree(grid.home / "private/files-cache")
        grid.start_central()
        assert fetched(grid, id, tmp_path / "a") == b"in the bucket"
        assert grid.output(id).endswith(b"\n50000\n")
        grid.cli("admin", "backup", archive := tmp_path / "backup.tar")
        assert cli_json("admin", "restore", archive, "--home", tmp_path / "plain")["files"] == 3
        grid.central.stop()
        config = grid.home / "config.toml"
        config.write_text('retention = "1s"\n' + config.read_text())
        assert len(list(tmp_path.glob("s3/bucket/grid/admin/*"))) == 3
        grid.start_central()
        until(lambda: not list(tmp_path.glob("s3/bucket/grid/admin/*")), "the deletion")
        grid.central.stop()
        config.write_text(config.read_text().replace(secret, "wrong"))
        refused = cli("central", "--home", grid.home, "--listen=127.0.0.1:0", status=1)
        assert "cannot write to the bucket" in refused.stderr
