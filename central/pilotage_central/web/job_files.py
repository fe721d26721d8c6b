"""A job file from a browser, checked or submitted."""

import asyncio
import posixpath
import sys
import tempfile
from collections.abc import Sequence
from fnmatch import fnmatchcase
from subprocess import DEVNULL, PIPE
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, structs

from pilotage_central import commands
from pilotage_central.service import Central
from pilotage_central.web import reader
from pilotage_common.api import SubmitRequest, Submitted, User
from pilotage_common.errors import InvalidError
from pilotage_common.parts import Part
from pilotage_common.resources import Needs
from pilotage_common.spec import Command, InputFile
from pilotage_common.units import MB
from pilotage_jdl.description import Description

_SHOWN_PARTS = 10

_readers = asyncio.Semaphore(2)


class JobFile(Struct, frozen=True):
    key: Annotated[str, Meta(min_length=8, max_length=128)]
    text: Annotated[str, Meta(max_length=MB)]
    name: Annotated[str, Meta(pattern=r"^[^/\x00]+$", max_length=200)] = "job.jdl"
    arguments: Annotated[tuple[str, ...], Meta(max_length=1000)] = ()
    inputs: Annotated[tuple[InputFile, ...], Meta(max_length=200)] = ()  # uploaded beforehand
    check_only: bool = False


class PartSummary(Struct, frozen=True):
    name: str
    count: int
    command: Command  # of its first job
    needs: Needs
    inputs: list[str]


class Checked(Struct, frozen=True):
    dialect: str
    name: str
    parts: list[PartSummary]  # the first few
    submitted: Submitted


async def submit(central: Central, user: User, file: JobFile) -> Checked:
    read = await _read(reader.Pasted(file.text, file.name, file.arguments))
    if read.needs_catalogue:
        raise InvalidError("its jobs depend on a file catalogue: use `pilotage submit`")
    parts = await asyncio.to_thread(lambda: tuple(_with_inputs(p, file.inputs) for p in read.parts))
    dry_run = file.check_only or read.dry_run
    request = SubmitRequest(file.key, parts, read.name, read.dialect, read.group, dry_run)
    submitted = await commands.submit(central, user, request)
    summaries = [
        PartSummary(part.name, part.count, job.command, job.needs, [x.name for x in job.inputs])
        for part in parts[:_SHOWN_PARTS]
        for job in [part.job(0)]
    ]
    warned = structs.replace(submitted, warnings=read.warnings + submitted.warnings)
    return Checked(read.dialect, read.name, summaries, warned)


async def _read(pasted: reader.Pasted) -> Description:
    async with _readers:
        with tempfile.TemporaryDirectory() as empty:
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-B", "-m", reader.__name__),
                stdin=PIPE,
                stdout=PIPE,
                stderr=DEVNULL,
                cwd=empty,
            )
            answer, _ = await process.communicate(msgspec.json.encode(pasted))
    if process.returncode:
        raise InvalidError(f"{pasted.name} is too much for central to read: use `pilotage submit`")
    try:
        reading: reader.Reading = msgspec.json.decode(answer, type=reader.Reading)
    except msgspec.ValidationError as error:
        raise InvalidError(f"{pasted.name}: {error}") from None
    if isinstance(reading, str):
        raise InvalidError(reading)
    return reading


def _with_inputs(part: Part, uploads: Sequence[InputFile]) -> Part:
    """A browser sends files without their folders, so they are matched by base name."""
    spec, chosen = part.spec, dict[str, InputFile]()
    for entry in spec.sandbox:
        name = posixpath.basename(entry)
        if not (found := [x for x in uploads if x.name == name or fnmatchcase(x.name, name)]):
            raise InvalidError(f"it needs the input {entry}: add it under “Input files”")
        chosen |= {each.name: each for each in found}
    steps = (spec.prologue, spec.command, spec.epilogue, spec.validation)
    programs = {posixpath.normpath(step.executable) for step in steps if step}
    chosen |= {x.name: structs.replace(x, executable=True) for x in uploads if x.name in programs}
    inputs = (*spec.inputs, *chosen.values())
    return structs.replace(part, spec=structs.replace(spec, sandbox=(), inputs=inputs))
