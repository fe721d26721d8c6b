"""A Redis primary with two replicas and three Sentinels, from the packaged configuration."""

import socket
import subprocess
from contextlib import ExitStack, contextmanager, suppress
from types import SimpleNamespace

import redis

from support import needs
from support.grid import until

PACKAGED = needs.CHECKOUT / "packaging" / "redis"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def ask(server, *command):
    """Returns None while the server does not answer."""
    url = f"redis://127.0.0.1:{server.port}?protocol=2"
    with suppress(redis.RedisError), redis.Redis.from_url(url, socket_timeout=2) as client:
        return client.execute_command(*command)
    return None


@contextmanager
def packaged_redis(folder, *flags, config="redis.conf", primary=None):
    folder.mkdir(parents=True)
    port, text = free_port(), (PACKAGED / config).read_text()
    text = text.replace("/var/lib/redis", str(folder))
    (folder / config).write_text(text.replace(" 6379 2", f" {primary and primary.port} 2"))
    command = [needs.program("redis-server"), folder / config, *flags, "--port", port]
    command += ["--dir", folder, "--logfile", folder / "log"]
    with subprocess.Popen(list(map(str, command))) as server:
        try:
            server.port, server.url = port, f"redis://127.0.0.1:{port}"
            until(lambda: ask(server, "PING"), "Redis to answer")
            yield server
        finally:
            server.kill()


@contextmanager
def replicated_redis(folder, replicas):
    """Yields the primary, then its replicas."""
    with ExitStack() as stack:
        primary = stack.enter_context(packaged_redis(folder / "primary"))
        following = ("--replicaof", "127.0.0.1", primary.port)
        others = [
            stack.enter_context(packaged_redis(folder / f"replica{number}", *following))
            for number in range(replicas)
        ]
        until(lambda: ask(primary, "WAIT", replicas, 100) == replicas, "the replicas")
        yield primary, *others


@contextmanager
def sentinel_group(folder):
    with ExitStack() as stack:
        primary, *_ = stack.enter_context(replicated_redis(folder, 2))
        as_sentinel = {"config": "sentinel.conf", "primary": primary}
        sentinels = [
            stack.enter_context(packaged_redis(folder / f"s{number}", "--sentinel", **as_sentinel))
            for number in range(3)
        ]

        def knows_all(sentinel):
            lists = (ask(sentinel, "SENTINEL", x, "pilotage") for x in ("replicas", "sentinels"))
            return all(len(each or ()) == 2 for each in lists)

        until(lambda: all(map(knows_all, sentinels)), "the Sentinels to meet")
        hosts = ",".join(f"127.0.0.1:{each.port}" for each in sentinels)
        yield SimpleNamespace(primary=primary, url=f"redis+sentinel://{hosts}/pilotage")
