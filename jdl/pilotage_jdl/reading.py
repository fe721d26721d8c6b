"""The way in: a job file in any dialect to a `Description`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from pilotage_common.data import Catalogue
from pilotage_jdl.assembly import assemble
from pilotage_jdl.description import Description
from pilotage_jdl.detection import DIALECTS, read_workflow
from pilotage_jdl.source import Source, load_text
from pilotage_jdl.workflow import Options

__all__ = ["DIALECTS", "read_job_file", "read_job_text"]


def read_job_file(
    path: Path,
    arguments: Sequence[str] = (),
    *,
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
    catalogue: Catalogue | None = None,
) -> Description:
    """Without a catalogue it opens no input file: only this one, and the job files it names."""
    text = load_text(path)
    return read_job_text(
        text, str(path), arguments, dialect=dialect, entities=entities, catalogue=catalogue
    )


def read_job_text(
    text: str,
    name: str,
    arguments: Sequence[str] = (),
    *,
    dialect: str | None = None,
    entities: Mapping[str, str] | None = None,
    catalogue: Catalogue | None = None,
) -> Description:
    """`name` stands for the file in messages, and files that the text names lie beside it."""
    source = Source(text, name)
    options = Options(Path(name).parent, tuple(arguments), entities or {}, catalogue)
    dialect, workflow = read_workflow(source, options, dialect)
    return assemble(workflow, dialect, source, catalogue)
