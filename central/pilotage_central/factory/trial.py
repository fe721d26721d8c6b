"""`factory test`: sends one pilot, which takes no job, and follows it to its end."""

import time
from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct

from pilotage_central.factory.adapters import BatchError, BatchJob, BatchState
from pilotage_central.factory.sender import Sender
from pilotage_common.errors import NotFoundError, RefusedError
from pilotage_common.supply import Phase, SuppliedPilot
from pilotage_common.units import format_duration


class Trial(Struct, frozen=True):
    pilot: str
    succeeded: bool
    verdict: str
    host: str
    waited_seconds: float | None
    output: str


def run_trial(
    sender: Sender, timeout: float, interval: float, tell: Callable[[str], None]
) -> Trial:
    sender.check_bundle()
    try:
        sender.jobs()
        id = sender.send()
    except BatchError as error:
        raise RefusedError(f"queue {sender.name}: {error}") from None
    tell(f"Submitted pilot {id}.")
    try:
        pilot, job = _follow(sender, id, timeout, interval, tell)
        output = sender.output(id, job)
        if not output:
            with suppress(NotFoundError):
                output = sender.central.pilot_log(id).log.encode()
    except BaseException:
        _clear_away(sender, id, b"")
        raise
    _clear_away(sender, id, output)
    connected = pilot.phase in (Phase.SERVING, Phase.LEFT) and bool(pilot.host)
    if connected:
        verdict = (
            f"It reached central from {pilot.host} after {format_duration(pilot.waited or 0)}."
        )
    elif job and job.state is not BatchState.ENDED:
        verdict = f"It was still {job.state} after {format_duration(timeout)}, and was cancelled."
    else:
        verdict = f"It ended without connecting{f': {job.detail}' if job else ''}."
    return Trial(id, connected, verdict, pilot.host, pilot.waited, output.decode(errors="replace"))


def _follow(
    sender: Sender, id: str, timeout: float, interval: float, tell: Callable[[str], None]
) -> tuple[SuppliedPilot, BatchJob | None]:
    began, told, job, was_over = time.monotonic(), "", None, False
    while True:
        try:
            job = sender.jobs().get(id)
            over = job is None or job.state is BatchState.ENDED
            news = f"Batch job {job.id} is {job.state}: {job.detail}" if job else "It has ended."
        except BatchError as error:
            over, news = False, f"Its status is unknown: {error}"
        if news != told:
            tell(told := news)
        elapsed = time.monotonic() - began
        if (over and was_over) or elapsed >= timeout:  # twice, as output may come late
            pilots = {pilot.id: pilot for pilot in sender.central.pilots(sender.name)}
            return pilots.get(id, SuppliedPilot(id, Phase.WAITING, elapsed)), job
        was_over = over
        time.sleep(min(interval, 0.3 + elapsed / 10, timeout - elapsed))


def _clear_away(sender: Sender, id: str, output: bytes) -> None:
    with suppress(BatchError):
        if (job := sender.jobs().get(id)) and job.state is not BatchState.ENDED:
            sender.adapter.cancel(job)
    sender.finish(id, output)
