"""All that the client commands do, as methods."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple, Self, TypeVar

from msgspec import structs

from pilotage import checking, fetching
from pilotage.admin import Admin
from pilotage.connection import Connection
from pilotage.locations import AnyPath, profile_path
from pilotage.preparing import Jobs, Prepared, prepare_file, prepare_jobs, prepare_text
from pilotage_common import api
from pilotage_common.control import Edit, SignalRequest
from pilotage_common.identities import Identity
from pilotage_common.ids import Target
from pilotage_common.profiles import Profile, read_profile

if TYPE_CHECKING:  # loaded on use
    from pilotage.credentials import Credentials
    from pilotage.data import Data
    from pilotage.monitoring import Monitoring
    from pilotage.sites import Sites

_T = TypeVar("_T")

Id = str | int  # a submission, like 17, or a job, like "17.3"
Stream = Literal["stdout", "stderr"]

KILL_WAIT_SECONDS = 15
_QUIET_POLL_SECONDS = 30
_FIRST_POLL_SECONDS, _SLOW_POLL_SECONDS = 0.25, 2
_FOLLOW_POLL_SECONDS = 0.3


class LogPiece(NamedTuple):
    attempt: int
    stream: Stream
    data: bytes


class Client:
    """One connection to central, for one thread. Errors are `PilotageError`s."""

    check = staticmethod(checking.check)

    def __init__(
        self,
        profile: AnyPath | Profile | None = None,
        *,
        notify: Callable[[str], None] = lambda message: None,
    ) -> None:
        """Without `profile` it reads $PILOTAGE_PROFILE, else the user's config folder.

        `notify` is told when central stops answering, and when it is back.
        """
        if isinstance(profile, Profile):
            self._connection = Connection(profile, notify)
        else:
            self._connection = Connection(read_profile(path := profile_path(profile)), notify, path)
        self._notify = notify
        self.admin = Admin(self._connection)

    @cached_property
    def sites(self) -> "Sites":
        from pilotage.sites import Sites

        return Sites(self._connection)

    @cached_property
    def monitoring(self) -> "Monitoring":
        from pilotage.monitoring import Monitoring

        return Monitoring(self._connection)

    @cached_property
    def data(self) -> "Data":
        from pilotage.data import Data

        return Data(self._connection, self._notify)

    @cached_property
    def credentials(self) -> "Credentials":
        from pilotage.credentials import Credentials

        return Credentials(self._connection)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._connection.close()

    def submit(
        self,
        file: AnyPath,
        arguments: Sequence[str] = (),
        *,
        dialect: str | None = None,
        entities: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> api.Submitted:
        prepared = prepare_file(
            file, arguments, dialect=dialect, entities=entities, client=lambda: self
        )
        return self.submit_prepared(prepared, dry_run=dry_run)

    def submit_text(
        self,
        text: str,
        arguments: Sequence[str] = (),
        *,
        name: str = "job.jdl",
        folder: AnyPath = ".",
        dialect: str | None = None,
        entities: Mapping[str, str] | None = None,
        dry_run: bool = False,
    ) -> api.Submitted:
        """Submits `text` as if it were the file `name` in `folder`."""
        prepared = prepare_text(
            text,
            arguments,
            name=name,
            folder=folder,
            dialect=dialect,
            entities=entities,
            client=lambda: self,
        )
        return self.submit_prepared(prepared, dry_run=dry_run)

    def submit_jobs(
        self,
        jobs: Jobs,
        *,
        name: str = "",
        group: str | None = None,
        folder: AnyPath = ".",
        dry_run: bool = False,
    ) -> api.Submitted:
        """Submits specs and parts that were built in Python, with inputs relative to `folder`."""
        prepared = prepare_jobs(jobs, name=name, group=group, folder=folder)
        return self.submit_prepared(prepared, dry_run=dry_run)

    def submit_prepared(self, prepared: Prepared, *, dry_run: bool = False) -> api.Submitted:
        """Queues all of it or none, and only once, however often the request is repeated."""
        dry_run = dry_run or prepared.dry_run
        if prepared.files and not dry_run:
            from pilotage.uploading import upload_missing

            upload_missing(self._connection, prepared.files)
        request = api.SubmitRequest(
            _new_key(), prepared.parts, prepared.name, prepared.dialect, prepared.group, dry_run
        )
        submitted = self._connection.call("POST", "/submissions", api.Submitted, request)
        return structs.replace(submitted, warnings=prepared.warnings + submitted.warnings)

    def status(self, id: Id) -> api.Status:
        return self._get(id, "", api.Status)

    def submissions(self, limit: int = 20, before: Id | None = None) -> list[api.Status]:
        """The latest that the caller may see, newest first."""
        older = "" if before is None else f"&before={Target.parse(before).submission}"
        return self._connection.call("GET", f"/submissions?limit={limit}{older}", list[api.Status])

    def ps(self, id: Id, limit: int | None = None) -> Iterator[api.JobInfo]:
        """Yields the jobs in order, holding one page at a time."""
        start: int | None = 0
        while start is not None and (limit is None or start < limit):
            size = api.PAGE_SIZE if limit is None else min(api.PAGE_SIZE, limit - start)
            page = self._get(id, f"/jobs?start={start}&limit={size}", api.JobPage)
            yield from page.jobs
            start = page.next

    def wait(
        self,
        id: Id,
        timeout: float | None = None,
        progress: Callable[[api.Status], None] | None = None,
    ) -> api.Status:
        """Returns once every job has ended, central has paused them, or `timeout` has passed.

        See `Status.finished` and `Status.paused`. It rides out a long absence of central, unless it
        has a `timeout`.
        """
        began = time.monotonic()
        deadline = began + (float("inf") if timeout is None else timeout)
        poll = _FIRST_POLL_SECONDS  # short, to learn soon that central is there
        while True:
            seconds = max(0.0, min(poll, deadline - time.monotonic()))
            status = self._get(id, f"?wait={seconds:.3f}", api.Status, patient=timeout is None)
            if progress:
                progress(status)
            if status.finished or status.paused or time.monotonic() >= deadline:
                return status
            # Central answers at once when the last job ends, so only `progress` sees the pace.
            slowing = min(_FIRST_POLL_SECONDS + (time.monotonic() - began) / 60, _SLOW_POLL_SECONDS)
            poll = slowing if progress else _QUIET_POLL_SECONDS

    def kill(self, id: Id, wait: float = KILL_WAIT_SECONDS) -> api.Status:
        """Gives running jobs `wait` seconds to end. They are stopped even if they need longer."""
        status = self._connection.call("POST", _path(id, "/kill"), api.Status)
        return status if status.finished else self.wait(id, wait)

    def resubmit(self, id: Id, *, failed: bool = False) -> api.Status:
        """Queues the jobs that have ended again: with `failed`, only the unsuccessful ones."""
        request = api.ResubmitRequest(_new_key(), failed)
        return self._connection.call("POST", _path(id, "/resubmit"), api.Status, request)

    def hold(self, id: Id) -> api.Status:
        """Keeps waiting jobs from starting, until `release`."""
        return self._connection.call("POST", _path(id, "/hold"), api.Status)

    def release(self, id: Id) -> api.Status:
        return self._connection.call("POST", _path(id, "/release"), api.Status)

    def suspend(self, id: Id) -> api.Status:
        """Freezes running jobs and holds the rest, until `resume`."""
        return self._connection.call("POST", _path(id, "/suspend"), api.Status)

    def resume(self, id: Id) -> api.Status:
        return self._connection.call("POST", _path(id, "/resume"), api.Status)

    def signal(self, id: Id, number: int) -> api.Status:
        request = SignalRequest(_new_key(), int(number))
        return self._connection.call("POST", _path(id, "/signal"), api.Status, request)

    def edit(self, id: Id, change: Edit) -> api.Status:
        """Changes what waiting jobs ask for."""
        return self._connection.call("POST", _path(id, "/edit"), api.Status, change)

    def fetch(self, id: Id, output: AnyPath) -> fetching.Fetched:
        """Writes job N's files to `output`/N."""
        return fetching.fetch(self._connection, Target.parse(id), os.fspath(output))

    def logs(
        self,
        id: Id,
        *,
        follow: bool = False,
        attempt: int | None = None,
        streams: Sequence[Stream] = ("stdout", "stderr"),
    ) -> Iterator[LogPiece]:
        """Yields one job's output so far, by default of its latest attempt.

        With `follow` it goes on to the end of `attempt`, or else through retries to the job's end.
        """
        number, offsets = attempt or 0, dict.fromkeys(streams, 0)
        while True:
            ends = []
            for stream in streams:
                while True:
                    query = f"/log?attempt={number}&stream={stream}&offset={offsets[stream]}"
                    chunk = self._get(id, query, api.LogChunk, patient=follow)
                    number, offsets[stream] = chunk.attempt or number, chunk.next_offset
                    if chunk.data:
                        yield LogPiece(number, stream, chunk.data)
                    if not chunk.more:
                        break
                ends.append(chunk)
            complete = all(chunk.complete for chunk in ends)
            if not follow or (complete and (attempt or all(chunk.final for chunk in ends))):
                return
            if complete and self._get(id, "/log", api.LogChunk, patient=True).attempt > number:
                number, offsets = number + 1, dict.fromkeys(streams, 0)
            else:
                time.sleep(_FOLLOW_POLL_SECONDS)

    def trace(self, id: Id) -> list[api.Event]:
        return self._get(id, "/trace", list[api.Event])

    def why(self, id: Id) -> api.Explanation:
        return self._get(id, "/why", api.Explanation)

    def profile(self, id: Id) -> api.JobProfile:
        return self._get(id, "/profile", api.JobProfile)

    def identity(self) -> Identity:
        return self._connection.call("GET", "/identity", Identity)

    def pilots(self) -> list[api.PilotStatus]:
        return self._connection.call("GET", "/pilots", list[api.PilotStatus])

    def _get(self, id: Id, rest: str, kind: type[_T], *, patient: bool = False) -> _T:
        return self._connection.call("GET", _path(id, rest), kind, patient=patient)


def _path(id: Id, rest: str) -> str:
    return f"/submissions/{Target.parse(id)}{rest}"


def _new_key() -> str:
    return os.urandom(16).hex()
