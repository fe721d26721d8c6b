"""s3://HOST/BUCKET/KEY, over HTTPS. The secret is ACCESS_KEY:SECRET_KEY."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, BinaryIO
from urllib.parse import urlsplit

import aiohttp
from botocore.exceptions import BotoCoreError, ClientError, ParamValidationError
from fsspec.asyn import sync
from s3fs import S3FileSystem

from pilotage_common.storage.access import CHUNK, SILENCE_SECONDS, Keys, Progress, Sink, pour
from pilotage_common.units import MB

_PART, _MOST_PARTS = 8 * MB, 10_000


class Access:
    def __init__(self, url: str, keys: Keys) -> None:
        name, _, secret = keys.secret.strip().partition(":")
        # Without `anon`, botocore would go looking for the machine's own credentials.
        login = {"key": name, "secret": secret} if name and secret else {"anon": True}
        self._files = S3FileSystem(
            **login,
            endpoint_url=f"https://{urlsplit(url).netloc}",
            client_kwargs={"verify": os.environ.get("SSL_CERT_FILE")},
            config_kwargs={
                "s3": {"addressing_style": "path"},
                "read_timeout": SILENCE_SECONDS,
                "retries": {"max_attempts": 0},
                "request_checksum_calculation": "when_required",  # few but AWS take its trailers
            },
            skip_instance_cache=True,
            use_listings_cache=False,
        )
        self._files.retries = 1  # `Storage` does the retrying
        self._files.connect().meta.events.register("before-send.s3", _expect_only_with_a_body)

    def read(self, url: str, sink: Sink) -> None:
        async def stream() -> None:  # one request, where `open` would make one for each block
            file = await self._files.open_async(_key(url), "rb")
            while chunk := await file.read(CHUNK):
                sink(chunk)

        with _as_os_errors():
            sync(self._files.loop, stream)

    def write(self, url: str, file: BinaryIO, size: int, progress: Progress) -> None:
        part = max(_PART, size // _MOST_PARTS + 1)
        with _as_os_errors(), self._files.open(_key(url), "wb", block_size=part) as copy:
            pour(file.read, copy.write, progress, part)

    def remove(self, url: str) -> None:
        with _as_os_errors():
            self._files.rm_file(_key(url))


def _expect_only_with_a_body(request: Any, **_: object) -> None:
    """HTTP forbids it without one. A server may then never send the 100 that is awaited."""
    if request.headers.get("Content-Length") in ("0", b"0"):
        request.headers.pop("Expect", None)


def _key(url: str) -> str:
    return url.split("/", 3)[-1]


@contextmanager
def _as_os_errors() -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise FileNotFoundError("no such bucket or key") from None
    except OSError as error:
        answer = getattr(error.__cause__, "response", {}).get("ResponseMetadata", {})
        if answer.get("HTTPStatusCode") == 400:  # which some servers give to strangers
            raise PermissionError(f"the server refused the request ({error.strerror})") from None
        raise
    except (ParamValidationError, ValueError):
        raise FileNotFoundError("write it like s3://host/bucket/key") from None
    except (BotoCoreError, ClientError, aiohttp.ClientError) as error:
        raise ConnectionError(str(error)) from None
