"""`convert`: a job file in another language."""

from pathlib import Path

import click

from pilotage_cli.options import FILE, command, job_file_arguments
from pilotage_cli.session import Session


@command("pilotage convert job.sub --to jdl --output job.jdl", needs_central=False)
@job_file_arguments
@click.option("--to", "target", type=click.Choice(["jdl", "jsdl"]), help="Default: jdl.")
@click.option("--output", "-o", type=FILE, help="Write this file instead of printing.")
def convert(
    session: Session,
    file: Path,
    arguments: tuple[str, ...],
    dialect: str | None,
    entities: dict[str, str],
    target: str | None,
    output: Path | None,
) -> None:
    """Translate a job file to our JDL or to JSDL, and list what that cannot express.

    Relative paths stay as they are, so the result belongs beside the original.
    """
    from pilotage_jdl.convert import convert_job_file

    result = convert_job_file(file, target or "jdl", arguments, dialect=dialect, entities=entities)
    session.warn([*result.warnings, *(f"not expressed: {each}" for each in result.lost)])
    if output:
        output.write_text(result.text, encoding="utf-8")
    if output or session.as_json:
        session.answer(result, lambda _: [f"Wrote {output}."])
    else:
        click.echo(result.text.encode(), nl=False)  # a document, so nothing in it is spelled out
