"""The store on Redis: a hash of rows, and a sorted set that keeps their keys in order.

The lease expires, and says who may take over. The fence never expires, and says who may write.
Every script checks the fence, so a leader that was frozen past its lease can write nothing.
A replica that is promoted may lack commits: they are numbered, so the leader notices.
"""

import asyncio
import secrets
from contextlib import suppress
from typing import Any

import msgpack

from pilotage_central.store.engine import Batch, LeadLostError, Row, StoreUnavailableError
from pilotage_central.store.redis_primary import Primary, translated

LEASE_SECONDS = 4

_KEYS = [f"{{pilotage}}:{name}" for name in ("fence", "lease", "rows", "keys", "commits")]
_REPLICA_MILLISECONDS = 1000

_LEAD = """
local mine = redis.call('GET', KEYS[1]) == ARGV[1]
if mine and tonumber(redis.call('GET', KEYS[5])) < tonumber(ARGV[4]) then return -2 end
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
local latest = tonumber(redis.call('GET', KEYS[5]))
if latest > tonumber(ARGV[2]) then return 0 end
if latest < tonumber(ARGV[4]) then return -2 end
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


class RedisEngine:
    _leading: bool
    _commits: int  # that were sent in this term
    _acknowledged: int

    def __init__(self, url: str) -> None:
        self._primary = Primary(url)
        self._begin_term()

    async def open(self) -> None:
        await self._primary.open()

    async def lead(self) -> bool:
        arguments = (self._name, LEASE_SECONDS, int(self._leading), self._acknowledged)
        # A renewal needs no replica, since the fence is on them already.
        answer = await self._write(_LEAD, *arguments, replicated=not self._leading)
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
        if not await self._write(_COMMIT, self._name, self._commits, packed, self._acknowledged):
            raise LeadLostError
        self._acknowledged = self._commits

    async def get(self, key: bytes) -> bytes | None:
        with translated():
            value: bytes | None = await self._primary.redis.hget(_KEYS[2], key)
        return value

    async def scan(self, start: bytes, stop: bytes, limit: int) -> list[Row]:
        packed = await self._run(_SCAN, start, stop, limit)
        return list(msgpack.unpackb(packed, raw=True, use_list=False))

    async def resign(self) -> None:
        name, was_leading = self._name, self._leading
        self._begin_term()
        if was_leading:
            with suppress(StoreUnavailableError, TimeoutError):
                async with asyncio.timeout(1):  # else the lease runs out by itself
                    await self._run(_RESIGN, name)

    async def close(self) -> None:
        await self.resign()
        await self._primary.close()

    def _begin_term(self) -> None:
        """Under a new name, so that nothing that is still on its way from the old one counts."""
        self._name = secrets.token_hex(16)
        self._leading = False
        self._commits = self._acknowledged = 0

    async def _write(
        self, script: str, *arguments: bytes | str | int, replicated: bool = True
    ) -> int:
        wanted = self._primary.replicas if replicated else 0
        if wanted:
            with translated():
                # WAIT speaks only for the writes of its own connection.
                both = self._primary.redis.pipeline(transaction=False)
                both.eval(script, len(_KEYS), *_KEYS, *arguments)
                answer, copies = await both.wait(wanted, _REPLICA_MILLISECONDS).execute()
        else:
            answer, copies = await self._run(script, *arguments), 0
        if answer == -2:
            raise LeadLostError("Redis has lost writes that it had acknowledged")
        if answer < 0:
            raise LeadLostError
        if answer and copies < wanted:
            raise StoreUnavailableError(
                f"Redis: {copies} replicas confirm, and `replicas` is {wanted}"
            )
        return int(answer)

    async def _run(self, script: str, *arguments: bytes | str | int) -> Any:
        with translated():
            return await self._primary.redis.eval(script, len(_KEYS), *_KEYS, *arguments)
