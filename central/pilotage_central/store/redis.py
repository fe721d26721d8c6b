"""The store on Redis: a hash of rows, and a sorted set that keeps their keys in order.

The lease expires, and says who may take over. The fence never expires, and says who may write.
Every script checks the fence, so a leader that was frozen past its lease can write nothing.
"""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import msgpack
from redis import RedisError
from redis.asyncio import BlockingConnectionPool, Redis
from redis.asyncio.retry import Retry
from redis.backoff import NoBackoff

from pilotage_central.store.engine import Batch, LeadLostError, Row, StoreUnavailableError
from pilotage_common.errors import InvalidError, RefusedError

LEASE_SECONDS = 4

_KEYS = [f"{{pilotage}}:{name}" for name in ("fence", "lease", "rows", "keys", "commits")]
_SAFE_SETTINGS = {
    "appendonly": "yes",
    "appendfsync": "always",
    "no-appendfsync-on-rewrite": "no",
    "maxmemory-policy": "noeviction",
}

_LEAD = """
local mine = redis.call('GET', KEYS[1]) == ARGV[1]
if not mine then
  if ARGV[3] == '1' then return -1 end
  if redis.call('EXISTS', KEYS[2]) == 1 then return 0 end
  redis.call('SET', KEYS[1], ARGV[1])
  redis.call('SET', KEYS[5], 0)
end
redis.call('SET', KEYS[2], ARGV[1], 'EX', ARGV[2])
return 1
"""
# Commits are numbered, so that a copy which was slow on the network cannot undo a later one.
_COMMIT = """
if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end
if tonumber(redis.call('GET', KEYS[5])) > tonumber(ARGV[2]) then return 0 end
local puts, deletes = cmsgpack.unpack(ARGV[3])
redis.call('SET', KEYS[5], ARGV[2])
for i = 1, #puts, 2 do
  if redis.call('HSET', KEYS[3], puts[i], puts[i + 1]) == 1 then
    redis.call('ZADD', KEYS[4], 0, puts[i])
  end
end
for _, key in ipairs(deletes) do
  if redis.call('HDEL', KEYS[3], key) == 1 then redis.call('ZREM', KEYS[4], key) end
end
return 1
"""
_SCAN = """
local rows = {}
local keys = redis.call('ZRANGEBYLEX', KEYS[4], '[' .. ARGV[1], '(' .. ARGV[2], 'LIMIT', 0, ARGV[3])
for i, key in ipairs(keys) do rows[i] = {key, redis.call('HGET', KEYS[3], key)} end
return cmsgpack.pack(rows)
"""
_RESIGN = "if redis.call('GET', KEYS[1]) == ARGV[1] then redis.call('DEL', KEYS[1], KEYS[2]) end"


@contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except RedisError as error:
        raise StoreUnavailableError(f"Redis: {error}") from error


class RedisEngine:
    def __init__(self, url: str) -> None:
        try:
            pool = BlockingConnectionPool.from_url(
                url, max_connections=16, socket_timeout=30, retry=Retry(NoBackoff(), 1)
            )
        except ValueError as error:
            raise InvalidError(f"the store's URL is wrong: {error}") from None
        self._redis: Any = Redis.from_pool(pool)
        self._name = secrets.token_hex(16)
        self._leading = False
        self._commits = 0

    async def check_durability(self) -> None:
        """Refuses a server that could lose what it has acknowledged."""
        with _translated():
            settings = await self._redis.config_get(*_SAFE_SETTINGS)
        wrong = [
            f"set `{name} {safe}` (it is {settings.get(name)})"
            for name, safe in _SAFE_SETTINGS.items()
            if settings.get(name) != safe
        ]
        if wrong:
            raise RefusedError(f"this Redis could lose jobs. In redis.conf, {', '.join(wrong)}")

    async def lead(self) -> bool:
        answer = await self._run(_LEAD, self._name, LEASE_SECONDS, int(self._leading))
        if answer < 0:
            raise LeadLostError
        self._leading = bool(answer)
        return self._leading

    async def commit(self, batch: Batch) -> None:
        if not self._leading:
            raise LeadLostError
        puts = [item for row in batch.items() if row[1] is not None for item in row]
        deletes = [key for key, value in batch.items() if value is None]
        # Lua's MessagePack predates the binary type.
        packed = b"".join(msgpack.packb(each, use_bin_type=False) for each in (puts, deletes))
        self._commits += 1
        if not await self._run(_COMMIT, self._name, self._commits, packed):
            raise LeadLostError

    async def get(self, key: bytes) -> bytes | None:
        with _translated():
            value: bytes | None = await self._redis.hget(_KEYS[2], key)
        return value

    async def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        packed = await self._run(_SCAN, start, stop, limit)
        return list(msgpack.unpackb(packed, raw=True, use_list=False))

    async def close(self) -> None:
        if self._leading:
            self._leading = False
            with suppress(StoreUnavailableError):
                await self._run(_RESIGN, self._name)
        await self._redis.aclose()

    async def _run(self, script: str, *arguments: bytes | str | int) -> Any:
        with _translated():
            return await self._redis.eval(script, len(_KEYS), *_KEYS, *arguments)
