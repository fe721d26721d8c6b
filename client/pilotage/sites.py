"""Sites, bundles and pilots' logs, and the calls that a site's factory makes."""

from collections.abc import Iterator
from pathlib import Path

import msgspec

from pilotage.admin import checked_name
from pilotage.connection import CHUNK, Body, Connection
from pilotage_common import supply
from pilotage_common.api import Issued
from pilotage_common.errors import InvalidError
from pilotage_common.ids import Target


class Sites:
    def __init__(self, connection: Connection) -> None:
        self._connection, self._call = connection, connection.call

    # For admins.

    def add(self, name: str) -> Issued:
        """Returns a profile for the site's factory. An existing site gets one more."""
        return self._call("POST", f"/sites/{checked_name(name)}", Issued)

    def remove(self, name: str) -> None:
        """Cuts off its factories and its pilots."""
        self._call("DELETE", f"/sites/{checked_name(name)}", type(None))

    def listing(self) -> list[supply.SiteStatus]:
        return self._call("GET", "/sites", list[supply.SiteStatus])

    def add_bundle(self, path: Path) -> supply.BundleInfo:
        def chunks() -> Iterator[bytes]:
            with path.open("rb") as file:
                yield from iter(lambda: file.read(CHUNK), b"")

        body = Body(path.stat().st_size, chunks)
        answer = self._connection.exchange("PUT", "/bundles", b"".join, body)
        return msgspec.json.decode(answer, type=supply.BundleInfo)

    def bundles(self) -> list[supply.BundleInfo]:
        return self._call("GET", "/bundles", list[supply.BundleInfo])

    def pilot_log(self, pilot: str) -> supply.PilotLog:
        try:
            msgspec.convert(pilot, supply.PilotId)
        except msgspec.ValidationError:
            raise InvalidError(f"{pilot!r} is not a pilot's id") from None
        return self._call("GET", f"/pilots/{pilot}/log", supply.PilotLog)

    # For whoever may see the job.

    def job_pilot_log(self, job: str, attempt: int = 0) -> supply.PilotLog:
        """The log of the pilot that had this attempt, or the latest."""
        path = f"/submissions/{Target.parse(job)}/pilot-log?attempt={attempt}"
        return self._call("GET", path, supply.PilotLog)

    # For a factory.

    def pilots(self, queue: str) -> list[supply.SuppliedPilot]:
        return self._call("GET", f"/factory/queues/{queue}/pilots", list[supply.SuppliedPilot])

    def demand(self, queue: str, report: supply.QueueReport) -> supply.Demand:
        return self._call("POST", f"/factory/queues/{queue}/demand", supply.Demand, report)

    def register(self, queue: str, pilots: supply.NewPilots) -> None:
        self._call("POST", f"/factory/queues/{queue}/pilots", type(None), pilots)

    def withdraw(self, pilot: str) -> bool:
        return self._call("POST", f"/factory/pilots/{pilot}/withdraw", bool)

    def end(self, pilot: str, output: bytes) -> None:
        self._call("POST", f"/factory/pilots/{pilot}/end", type(None), supply.PilotEnd(output))
