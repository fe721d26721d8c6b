"""One contract for both engines, and what only Redis needs."""

import asyncio
import subprocess
import sys

import pytest
import redis

from pilotage_central.store import layout
from pilotage_central.store.engine import LeadLostError, StoreUnavailableError, pages
from pilotage_central.store.journal import Journal
from pilotage_central.store.loading import load_unfinished
from pilotage_central.store.opening import connect, open_store
from pilotage_common.errors import InvalidError, RefusedError
from pilotage_common.states import State
from support.redis import RedisServer
from support.scheduling import Grid


class Store:
    """Opens engines on one store, and runs their calls on one loop."""

    def __init__(self, url):
        self.url = url
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self._engines = []

    def leader(self):
        self._engines.append(self.run(open_store(self.url)))
        return self._engines[-1]

    def standby(self):
        self._engines.append(self.run(connect(self.url)))
        return self._engines[-1]

    def rows(self, engine, prefix):
        async def read():
            return [row async for page in pages(engine, prefix) for row in page]

        return self.run(read())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for engine in self._engines:
            self.run(engine.close())
        self._runner.close()


@pytest.fixture
def server(tmp_path):
    with RedisServer(tmp_path) as server:
        yield server


@pytest.fixture(params=["sqlite", "redis"])
def store(request, tmp_path):
    on_redis = request.param == "redis"
    url = request.getfixturevalue("server").url if on_redis else f"sqlite://{tmp_path}/db"
    with Store(url) as store:
        yield store


def end_lease(server):
    """What Redis does by itself when the leader has been frozen for some seconds."""
    with redis.Redis(port=server.port, host="127.0.0.1") as client:
        assert 0 < client.ttl("{pilotage}:lease") <= 5
        client.delete("{pilotage}:lease")


def test_a_commit_puts_replaces_and_deletes_and_outlives_its_engine(store):
    engine = store.leader()
    store.run(engine.commit({b"k/a": b"1", b"k/b": b"2", b"k/empty": b""}))
    store.run(engine.commit({b"k/a": b"\xff\0", b"k/b": None, b"k/never": None}))
    store.run(engine.close())
    engine = store.leader()
    assert store.rows(engine, b"k/") == [(b"k/a", b"\xff\0"), (b"k/empty", b"")]
    assert store.run(engine.get(b"k/empty")) == b""
    assert store.run(engine.get(b"k/b")) is None


def test_a_scan_is_ordered_bounded_and_paged(store):
    engine = store.leader()
    rows = [(b"k/%05d" % number, b"%d" % number) for number in range(4000)]
    store.run(engine.commit(dict(reversed(rows)) | {b"j/1": b"", b"k0": b""}))
    assert store.rows(engine, b"k/") == rows
    assert store.run(engine.scan(b"k/00010", b"k/00013", 100)) == rows[10:13]
    assert store.run(engine.scan(b"k/00010", b"l", 2)) == rows[10:12]
    assert store.run(engine.scan(b"x", b"y", 2)) == []


_WRITER = """
import asyncio, itertools, sys
from pilotage_central.store.opening import open_store

async def main():
    engine = await open_store(sys.argv[1])
    for number in itertools.count():
        await engine.commit({b"k/%04d" % key: b"%d" % number for key in range(1500)})
        print(number, flush=True)

asyncio.run(main())
"""


def test_a_killed_writer_leaves_whole_batches_and_all_that_it_was_told_of(store):
    with subprocess.Popen([sys.executable, "-c", _WRITER, store.url], stdout=-1) as writer:
        acknowledged = [int(writer.stdout.readline()) for _ in range(5)]
        writer.kill()
    rows = store.rows(store.leader(), b"k/")
    [value] = {value for _, value in rows}
    assert len(rows) == 1500
    assert int(value) >= acknowledged[-1]


def test_there_is_one_leader_and_only_it_writes(store):
    first, second = store.leader(), store.standby()
    assert not store.run(second.lead())
    assert store.run(first.lead())
    with pytest.raises(LeadLostError):
        store.run(second.commit({b"k/a": b"second"}))
    store.run(first.close())
    assert store.run(second.lead())
    with pytest.raises(LeadLostError):
        store.run(first.commit({b"k/a": b"first"}))
    assert store.rows(second, b"k/") == []


@pytest.mark.parametrize("stored", [b"%d" % (layout.FORMAT + 1), b"junk"])
def test_an_unknown_format_is_refused(store, stored):
    engine = store.leader()
    store.run(engine.commit({layout.FORMAT_KEY: stored}))
    store.run(engine.close())
    with pytest.raises(RefusedError, match="upgrade Pilotage"):
        store.leader()


def test_damaged_rows_are_set_aside_and_cost_as_little_as_can_be(store):
    grid = Grid()
    for _ in range(3):
        grid.submit(count=2)
    grid.pilot("p", cores=6)
    damaged = [layout.parts(1), layout.live_job(2, 0), layout.PILOTS + b"p"]
    engine = store.leader()
    store.run(engine.commit(grid.store.rows | dict.fromkeys(damaged, b"\xc1")))
    pilots, [second, third] = store.run(load_unfinished(engine))
    assert [pilot.id for pilot in pilots] == ["p"]
    assert second.live[0].record.state is State.WAITING
    assert second.record.counts[State.WAITING] == second.record.counts[State.RUNNING] == 1
    assert third.record.counts[State.RUNNING] == 2
    assert len(store.rows(engine, layout.DAMAGED)) == 3
    assert len(store.run(load_unfinished(engine))[1]) == 2


def test_a_leader_frozen_past_its_lease_writes_nothing(server):
    with Store(server.url) as store:
        frozen = store.leader()
        end_lease(server)
        successor = store.leader()
        for call in (frozen.commit({b"k/a": b"stale"}), frozen.lead()):
            with pytest.raises(LeadLostError):
                store.run(call)
        store.run(frozen.close())
        assert not store.run(store.standby().lead())
        assert store.rows(successor, b"k/") == []


def test_a_lease_that_nobody_took_is_taken_up_again(server):
    with Store(server.url) as store:
        engine = store.leader()
        end_lease(server)
        assert store.run(engine.lead())
        assert not store.run(store.standby().lead())


def test_the_journal_tells_nothing_until_a_killed_redis_is_back(server):
    async def write_through_an_outage(engine):
        journal = Journal(engine)
        committer = asyncio.create_task(journal.run(lambda batch: lambda: None, lambda _: None))
        journal.write({b"k/before": b""})
        await journal.settled()
        server.kill()
        with pytest.raises(StoreUnavailableError):
            await engine.get(b"k/before")
        journal.write({b"k/during": b""})
        told = asyncio.create_task(journal.settled())
        while journal.healthy:
            await asyncio.sleep(0.01)
        assert not told.done()
        server.start()
        await told
        committer.cancel()

    with Store(server.url) as store:
        engine = store.leader()
        store.run(write_through_an_outage(engine))
        assert [key for key, _ in store.rows(engine, b"k/")] == [b"k/before", b"k/during"]


@pytest.mark.parametrize(
    ("setting", "advice"),
    [
        ({"appendonly": "no"}, "appendonly yes"),
        ({"appendfsync": "everysec"}, "appendfsync always"),
        ({"no_appendfsync_on_rewrite": "yes"}, "no-appendfsync-on-rewrite no"),
        ({"maxmemory_policy": "allkeys-lru"}, "maxmemory-policy noeviction"),
    ],
)
def test_a_redis_that_could_lose_data_is_refused_by_setting(tmp_path, setting, advice):
    with RedisServer(tmp_path, **setting) as server, pytest.raises(RefusedError, match=advice):
        asyncio.run(open_store(server.url))


def test_a_wrong_url_or_file_is_explained(tmp_path):
    (tmp_path / "text").write_text("not a database, though long enough to be read as one" * 10)
    for url in ("postgres://127.0.0.1", f"sqlite://{tmp_path}/no/db", f"sqlite://{tmp_path}/text"):
        with pytest.raises(InvalidError, match="store"):
            asyncio.run(open_store(url))
