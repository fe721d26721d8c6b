"""The commands that bring back what jobs wrote."""

import sys
from collections.abc import Iterable
from pathlib import Path

import click

from pilotage import Fetched, LogPiece
from pilotage.client import Stream
from pilotage_cli.options import FOLDER, command, id_argument
from pilotage_cli.session import Session
from pilotage_common.units import counted, format_size

_STREAMS: tuple[Stream, ...] = ("stdout", "stderr")

output_option = click.option(
    "--output",
    "-o",
    type=FOLDER,
    default="output",
    metavar="DIR",
    show_default=True,
    help="Job N's files go to DIR/N/.",
)


@command("pilotage fetch 17 --output results")
@id_argument()
@output_option
def fetch(session: Session, id: str, output: Path) -> None:
    """Download the output files of ended jobs."""
    status = session.client.status(id)
    fetched = session.client.fetch(id, output)
    if not status.finished:
        session.warn([f"{status.count - status.ended:,} of {status.count:,} jobs have not ended"])
    session.answer(fetched, lambda fetched: [fetched_line(fetched)])


def fetched_line(fetched: Fetched) -> str:
    files = f"{counted(fetched.files, 'file')} ({format_size(fetched.size_bytes)})"
    return f"Wrote {files} of {counted(fetched.jobs, 'job')} to {fetched.folder}"


@command("pilotage logs 17.3 --follow")
@id_argument()
@click.option("--follow", "-f", is_flag=True, help="Keep printing until the job ends.")
@click.option("--attempt", type=click.IntRange(1), metavar="N", help="Default: the latest.")
@click.option("--stream", type=click.Choice(_STREAMS), help="Print only this one, on stdout.")
def logs(
    session: Session, id: str, follow: bool, attempt: int | None, stream: Stream | None
) -> None:
    """Print a job's output so far.

    Its stdout goes to stdout and its stderr to stderr, byte for byte.
    """
    streams = (stream,) if stream else _STREAMS
    pieces = session.client.logs(id, follow=follow, attempt=attempt, streams=streams)
    if session.as_json:
        session.answer(_gathered(id, pieces), lambda _: ())
        return
    shown = None
    for piece in pieces:
        if shown not in (None, piece.attempt):
            session.note(f"--- attempt {piece.attempt} ---")
        shown = piece.attempt
        target = sys.stdout if piece.stream == streams[0] else sys.stderr
        target.buffer.write(piece.data)
        target.buffer.flush()


def _gathered(id: str, pieces: Iterable[LogPiece]) -> dict[str, object]:
    """The text of the last attempt that printed any."""
    attempt, data = None, {stream: bytearray() for stream in _STREAMS}
    for piece in pieces:
        if piece.attempt != attempt:
            attempt, data = piece.attempt, {stream: bytearray() for stream in _STREAMS}
        data[piece.stream] += piece.data
    texts = {str(stream): each.decode(errors="replace") for stream, each in data.items()}
    return {"id": id, "attempt": attempt, **texts}
