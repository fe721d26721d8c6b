"""One kept-alive TLS connection to central. Every request is safe to repeat, so it is repeated."""

import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from typing import NamedTuple, TypeVar

import msgspec

from pilotage_common.api import MAX_BODY, MAX_WAIT_SECONDS, PREFIX, Problem
from pilotage_common.errors import (
    HTTP_STATUS,
    InvalidError,
    PilotageError,
    RefusedError,
    UnreachableError,
)
from pilotage_common.profiles import Profile
from pilotage_common.units import HOUR, MB, format_duration, format_size

_T = TypeVar("_T")

CHUNK = MB
_CONNECT_SECONDS = 3
_REPLY_SECONDS = MAX_WAIT_SECONDS + 60
# How long to keep trying: a central that has never answered, one that has, and during a wait.
_FIRST_PATIENCE, _RESTART_PATIENCE, _LONG_PATIENCE = 3.0, 15.0, 12.0 * HOUR
_NOTICE_AFTER_SECONDS = 1

_ERRORS = {status: kind for kind, status in HTTP_STATUS.items()}


class Body(NamedTuple):
    size: int
    chunks: Callable[[], Iterable[bytes]]  # called anew for each try


_EMPTY = Body(0, tuple)


class _NoAnswerError(Exception):
    """This try failed in a way that another may not."""


class Connection:
    def __init__(self, profile: Profile, notify: Callable[[str], None]) -> None:
        self._urls = list(profile.urls)  # the one that last worked comes first
        self._authorization = f"Bearer {profile.token}"
        self._tls = profile.tls_context()
        self._notify = notify
        self._http: HTTPSConnection | None = None
        self._has_answered = False

    def close(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def call(
        self, method: str, path: str, kind: type[_T], value: object = None, *, patient: bool = False
    ) -> _T:
        """Sends `value` as JSON, and decodes the answer as `kind`."""
        body = _EMPTY if value is None else _as_json(value)
        answer = self.exchange(method, path, b"".join, body, patient=patient)
        try:
            return msgspec.json.decode(answer, type=kind)
        except msgspec.DecodeError as error:
            cause = f"cannot read central's answer ({error}): upgrade the older of the two"
            raise RefusedError(cause) from None

    def exchange(
        self,
        method: str,
        path: str,
        consume: Callable[[Iterator[bytes]], _T],
        body: Body = _EMPTY,
        *,
        patient: bool = False,
    ) -> _T:
        """`consume` reads the whole answer, and must start afresh if it is called again."""
        patience = _LONG_PATIENCE if patient else _RESTART_PATIENCE
        patience = patience if self._has_answered else _FIRST_PATIENCE
        failing_since, told = None, False
        while True:
            began = time.monotonic()
            try:
                result = self._try(method, path, consume, body)
            except _NoAnswerError as error:
                now = time.monotonic()
                failing_since = failing_since or max(began, now - _CONNECT_SECONDS)
                silence = now - failing_since
                if silence >= patience:
                    raise UnreachableError(f"cannot reach central: {error}") from None
                if self._has_answered and not told and silence >= _NOTICE_AFTER_SECONDS:
                    told = True
                    limit = format_duration(patience)
                    self._notify(f"central does not answer ({error}); trying for up to {limit}")
                time.sleep(min(2.0, 0.02 + silence / 8))
            else:
                if told:
                    self._notify("central answers again")
                return result

    def _try(
        self, method: str, path: str, consume: Callable[[Iterator[bytes]], _T], body: Body
    ) -> _T:
        try:
            response = self._send(method, path, body)
            if response.status != 200:
                raise self._refusal(response)
            self._has_answered = True
            return consume(self._chunks(response))
        except BaseException:
            self.close()  # half an exchange may be left on it
            raise

    def _send(self, method: str, path: str, body: Body) -> HTTPResponse:
        if not (self._http and self._http.sock):
            self._http = self._connect()
        headers = {"Authorization": self._authorization, "Content-Length": str(body.size)}
        try:
            self._http.request(method, PREFIX + path, body.chunks(), headers)
            return self._http.getresponse()
        except (OSError, HTTPException) as error:
            raise _NoAnswerError(_cause(self._urls[0], error)) from None

    def _connect(self) -> HTTPSConnection:
        causes, strangers = [], 0
        for url in self._urls:
            address = url.removeprefix("https://").rstrip("/")
            try:
                http = HTTPSConnection(address, timeout=_CONNECT_SECONDS, context=self._tls)
                http.connect()
            except (OSError, HTTPException, UnicodeError, OverflowError) as error:
                causes.append(_cause(url, error))
                strangers += isinstance(error, ssl.SSLCertVerificationError)
            else:
                http.sock.settimeout(_REPLY_SECONDS)
                self._urls.sort(key=url.__ne__)
                return http
        if strangers == len(self._urls):
            raise UnreachableError(f"cannot trust {'; '.join(causes)}. Ask for a new profile")
        raise _NoAnswerError("; ".join(causes))

    def _chunks(self, response: HTTPResponse) -> Iterator[bytes]:
        try:
            while chunk := response.read(CHUNK):
                yield chunk
        except (OSError, HTTPException) as error:
            raise _NoAnswerError(_cause(self._urls[0], error)) from None
        if response.length:
            raise _NoAnswerError(f"{self._urls[0]}: the answer was cut short")

    def _refusal(self, response: HTTPResponse) -> PilotageError | _NoAnswerError:
        try:
            message = msgspec.json.decode(b"".join(self._chunks(response)), type=Problem).error
        except msgspec.DecodeError:
            message = f"{self._urls[0]} answered {response.status} {response.reason}"
        kind = _ERRORS.get(response.status, RefusedError)
        return _NoAnswerError(message) if kind is UnreachableError else kind(message)


def _cause(url: str, error: Exception) -> str:
    if isinstance(error, ssl.SSLCertVerificationError):
        return f"{url}: it is not the central of this profile ({error.verify_message})"
    if isinstance(error, TimeoutError):
        return f"{url}: timed out"
    return f"{url}: {getattr(error, 'strerror', None) or error}"


def _as_json(value: object) -> Body:
    try:
        data = msgspec.json.encode(value)
    except UnicodeEncodeError as error:
        raise InvalidError(f"{error.object!r} is not valid UTF-8") from None
    if len(data) > MAX_BODY:
        raise InvalidError(
            f"the request takes {format_size(len(data))}, and central accepts "
            f"{format_size(MAX_BODY)}: submit fewer jobs or files at once"
        )
    return Body(len(data), lambda: (data,))
