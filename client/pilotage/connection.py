"""One kept-alive TLS connection to central. Every request is safe to repeat, so it is repeated."""

import base64
import ssl
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from http.client import HTTPException, HTTPResponse, HTTPSConnection
from pathlib import Path
from typing import NamedTuple, TypeVar
from urllib.parse import unquote, urlsplit

import msgspec

from pilotage.bearer import discover_token
from pilotage_common.api import MAX_BODY, MAX_WAIT_SECONDS, PREFIX, Problem
from pilotage_common.errors import (
    HTTP_STATUS,
    InvalidError,
    PilotageError,
    RefusedError,
    UnreachableError,
)
from pilotage_common.networks import proxy_for
from pilotage_common.profiles import Profile
from pilotage_common.units import HOUR, MB, format_duration, format_size

_T = TypeVar("_T")

CHUNK = MB
_CONNECT_SECONDS = 3
_REPLY_SECONDS = MAX_WAIT_SECONDS + 60
# How long to keep trying: a lone central that has never answered, any other, and during a wait.
_FIRST_PATIENCE, _RESTART_PATIENCE, _LONG_PATIENCE = 3.0, 15.0, 12.0 * HOUR
_NOTICE_AFTER_SECONDS = 1
_RENEW_AGAIN_SECONDS = 30

_DIAL_ERRORS = (OSError, HTTPException, ValueError, OverflowError)
_ERRORS = {status: kind for kind, status in HTTP_STATUS.items()}


class Body(NamedTuple):
    size: int
    chunks: Callable[[], Iterable[bytes]]  # called anew for each try


_EMPTY = Body(0, tuple)


class _NoAnswerError(Exception):
    """This try failed in a way that another may not."""


class Connection:
    def __init__(
        self, profile: Profile, notify: Callable[[str], None], path: Path | None = None
    ) -> None:
        """`path` is where the profile is saved when its token has been renewed."""
        self._urls = list(profile.urls)  # the one that last worked comes first
        self._profile, self._path = profile, path
        self._tls = profile.tls_context()
        self._notify = notify
        self._http: HTTPSConnection | None = None
        self._has_answered = False

    def close(self) -> None:
        if self._http:
            self._http.close()
            self._http = None

    def call(
        self,
        method: str,
        path: str,
        kind: type[_T],
        value: object = None,
        *,
        patient: bool = False,
        anonymous: bool = False,
    ) -> _T:
        """Sends `value` as JSON, and decodes the answer as `kind`."""
        body = _EMPTY if value is None else _as_json(value)
        answer = self.exchange(method, path, b"".join, body, patient=patient, anonymous=anonymous)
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
        anonymous: bool = False,
    ) -> _T:
        """`consume` reads the whole answer, and must start afresh if it is called again."""
        patience = _LONG_PATIENCE if patient else _RESTART_PATIENCE
        if not self._has_answered:
            patience = _FIRST_PATIENCE if len(self._urls) == 1 else _RESTART_PATIENCE
        failing_since, told = None, False
        while True:
            began = time.monotonic()
            try:
                result = self._try(method, path, consume, body, anonymous)
            except _NoAnswerError as error:
                self._urls.append(self._urls.pop(0))  # another may lead by now
                now = time.monotonic()
                failing_since = failing_since or max(began, now - _CONNECT_SECONDS)
                silence = now - failing_since
                if silence >= patience:
                    raise UnreachableError(f"cannot reach central: {error}") from None
                if self._has_answered and not told and silence >= _NOTICE_AFTER_SECONDS:
                    told = True
                    limit = format_duration(patience)
                    self._notify(f"central does not answer ({error}); trying for up to {limit}")
                time.sleep(min(2.0, 0.02 + silence / 8) / len(self._urls))
            else:
                if told:
                    self._notify("central answers again")
                return result

    def _try(
        self,
        method: str,
        path: str,
        consume: Callable[[Iterator[bytes]], _T],
        body: Body,
        anonymous: bool,
    ) -> _T:
        headers = {} if anonymous else {"Authorization": f"Bearer {self._token()}"}
        try:
            if not (self._http and self._http.sock):
                self._http = self._connect()
            with self._lookout(self._http):
                response = self._send(self._http, method, path, body, headers)
                if response.status != 200:
                    raise self._refusal(response)
                self._has_answered = True
                return consume(self._chunks(response))
        except BaseException:
            self.close()  # half an exchange may be left on it
            raise

    def _token(self) -> str:
        if self._profile.is_due:
            from pilotage.login import renewed  # slow to import

            try:
                self._profile = renewed(self._profile, self._path)
            except (PilotageError, OSError) as error:  # the old token may still be good
                self._notify(f"cannot renew your login ({error}): `pilotage login` makes a new one")
                later = time.time() + _RENEW_AGAIN_SECONDS
                self._profile = msgspec.structs.replace(self._profile, renew_at=later)
        return self._profile.token or discover_token()

    def _lookout(self, http: HTTPSConnection) -> AbstractContextManager[None]:
        if not (others := self._urls[1:]):
            return nullcontext()
        from pilotage.lookout import cut_off_when

        return cut_off_when(self._is_replaced(self._urls[0], others), http.sock)

    def _is_replaced(self, url: str, others: list[str]) -> Callable[[], bool]:
        # The others may be further names of the same central, which then answers under this one.
        return lambda: any(map(self._leads, others)) and not self._leads(url)

    def _leads(self, url: str) -> bool:
        with suppress(*_DIAL_ERRORS), closing(dial(url, self._tls)) as http:
            http.request("GET", "/health")
            return http.getresponse().status == 200
        return False

    def _send(
        self, http: HTTPSConnection, method: str, path: str, body: Body, headers: dict[str, str]
    ) -> HTTPResponse:
        headers = headers | {"Content-Length": str(body.size)}
        try:
            http.request(method, PREFIX + path, body.chunks(), headers)
            return http.getresponse()
        except (OSError, HTTPException) as error:
            raise _NoAnswerError(_cause(self._urls[0], error)) from None

    def _connect(self) -> HTTPSConnection:
        causes, strangers = [], 0
        for url in self._urls:
            try:
                http = dial(url, self._tls)
            except _DIAL_ERRORS as error:
                causes.append(_cause(url, error))
                strangers += isinstance(error, ssl.SSLCertVerificationError)
            else:
                http.sock.settimeout(_REPLY_SECONDS)
                position = self._urls.index(url)
                self._urls = self._urls[position:] + self._urls[:position]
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


def dial(url: str, tls: ssl.SSLContext) -> HTTPSConnection:
    address = url.removeprefix("https://").rstrip("/")
    if found := proxy_for(url):
        proxy = urlsplit(found)
        http = HTTPSConnection(
            proxy.hostname or "", proxy.port or 80, timeout=_CONNECT_SECONDS, context=tls
        )
        login = base64.b64encode(unquote(f"{proxy.username}:{proxy.password or ''}").encode())
        headers = {"Proxy-Authorization": f"Basic {login.decode()}"} if proxy.username else {}
        http.set_tunnel(address, headers=headers)
    else:
        http = HTTPSConnection(address, timeout=_CONNECT_SECONDS, context=tls)
    http.connect()
    return http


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
