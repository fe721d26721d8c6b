"""Sandboxes and outputs in an S3 bucket. A folder holds those that were used a moment ago."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any
from urllib.parse import urlsplit

from botocore.exceptions import BotoCoreError, ClientError
from s3fs import S3FileSystem

from pilotage_central.store.files import Bucket, Files
from pilotage_common.units import DAY, MINUTE

_THREADS = 16
_CACHE_SECONDS = 10 * MINUTE


class BucketFiles(Files):
    def __init__(self, cache: Path, bucket: Bucket) -> None:
        super().__init__(cache)
        url = urlsplit(bucket.url)
        self._prefix = url.path.strip("/")
        self._s3 = S3FileSystem(
            key=bucket.access_key,
            secret=bucket.secret_key,
            endpoint_url=f"{url.scheme}://{url.netloc}",
            client_kwargs={"region_name": bucket.region, "verify": bucket.authority},
            config_kwargs={
                "s3": {"addressing_style": "path"},
                "retries": {"max_attempts": 0},
                "max_pool_connections": _THREADS,
                "request_checksum_calculation": "when_required",  # few but AWS take its trailers
            },
            skip_instance_cache=True,
            use_listings_cache=False,
        )
        self._s3.retries = 2  # callers repeat their requests
        self._threads = ThreadPoolExecutor(_THREADS, "s3")
        # An object's date cannot be changed, so recent uses are remembered here.
        self._used_at: dict[str, float] = {}
        self._deleting = asyncio.Lock()
        self._tidied_at = 0.0

    async def check(self) -> None:
        await self._call(self._s3.pipe_file, f"{self._prefix}/pilotage-format", b"1")

    async def fetch(self, owner: str, digest: str) -> Path:
        path = self._path(owner, digest)
        if await super().missing(owner, [digest]):
            await self._tidy()
            path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            with (
                NamedTemporaryFile(dir=path.parent, prefix=f"{digest[:2]}-") as copy,
                suppress(FileNotFoundError),
            ):
                await self._call(self._s3.get_file, self._key(owner, digest), copy.name)
                await asyncio.to_thread(self._keep, copy, path)
        return path

    async def missing(self, owner: str, digests: Iterable[str]) -> list[str]:
        digests = list(digests)
        keys = await self._use(owner, digests)
        dates = await asyncio.gather(*map(self._date, keys))
        return [digest for digest, date in zip(digests, dates, strict=True) if date is None]

    async def put(self, owner: str, digest: str, chunks: AsyncIterable[bytes]) -> None:
        await self._tidy()
        await super().put(owner, digest, chunks)
        [key] = await self._use(owner, [digest])
        await self._call(self._s3.put_file, str(self._path(owner, digest)), key)

    async def put_many(self, owner: str, contents: Sequence[bytes]) -> None:
        keys = await self._use(owner, [hashlib.sha256(each).hexdigest() for each in contents])
        await asyncio.gather(*map(partial(self._call, self._s3.pipe_file), keys, contents))

    async def older_than(self, time: float) -> AsyncIterator[tuple[str, str]]:
        for folder in await self._call(self._s3.ls, self._prefix, True):
            if folder["type"] == "directory":
                found = await self._call(partial(self._s3.find, detail=True), folder["name"])
                for key, info in found.items():
                    if info["LastModified"].timestamp() < time:
                        *_, owner, name = key.split("/")
                        yield owner, name

    async def delete_if_older(self, owner: str, name: str, time: float) -> None:
        date = await self._date(key := self._key(owner, name))
        async with self._deleting:
            if date is not None and max(date, self._used_at.get(key, 0)) < time:
                await self._call(self._s3.rm_file, key)
                self._path(owner, name).unlink(missing_ok=True)

    def _key(self, owner: str, digest: str) -> str:
        return f"{self._prefix}/{owner}/{digest}"

    async def _use(self, owner: str, digests: Iterable[str]) -> list[str]:
        """Returns their keys, which from now on no sweep is deleting."""
        keys = [self._key(owner, digest) for digest in digests]
        async with self._deleting:
            self._used_at |= dict.fromkeys(keys, time.time())
        return keys

    async def _date(self, key: str) -> float | None:
        try:
            bucket, _, name = key.partition("/")
            head = await self._call(
                partial(self._s3.call_s3, Bucket=bucket, Key=name), "head_object"
            )
        except FileNotFoundError:
            return None
        return float(head["LastModified"].timestamp())

    async def _tidy(self) -> None:
        if (now := time.time()) - self._tidied_at > MINUTE:
            self._tidied_at = now
            self._used_at = {key: at for key, at in self._used_at.items() if now - at < DAY}
            async for owner, name in super().older_than(now - _CACHE_SECONDS):
                await super().delete_if_older(owner, name, now - _CACHE_SECONDS)

    async def _call(self, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            loop = asyncio.get_running_loop()
            return await loop.run_in_executor(self._threads, function, *arguments)
        except (BotoCoreError, ClientError) as error:
            raise ConnectionError(f"S3: {error}") from None
