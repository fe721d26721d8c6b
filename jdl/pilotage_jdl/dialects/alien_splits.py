"""AliEn's Split, its input data, and the #alien...# patterns that differ from job to job."""

import re
from typing import Any

from msgspec import structs

from pilotage_common.data import DataInput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Counter, Identity, Part, Variable
from pilotage_common.spec import JobSpec
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.classad.tree import Literal, walk
from pilotage_jdl.workflow import FileField, FileSet, Node, Split

JOB_ID, MASTER_ID = "#alien_job_id#", "#alien_master_id#"

_GROUPED_BY = {
    "file": (),
    "directory": ("folder",),
    "parentdirectory": ("parent",),
    "se": ("location",),
}
_PATTERN = re.compile(r"(?i)#alien[^#\s]*+#")
_COUNTER = re.compile(r"(?i)#alien_(counter|split)(?:_(0?)(\d?\d?)[id])?#")
_FILE = re.compile(r"(?i)#alien(first|last|all)?(fulldir|filename|(?:dir)+)(?:/([^/]*)/([^/]*)/)?#")


def input_address(text: str) -> tuple[str, bool]:
    """Returns the address, and whether it is read in place."""
    name = re.sub(r"(?i),\s*nodownload$", "", text)
    return values.address(name), name != text


def node(job: Attributes, specs: list[JobSpec]) -> Node:
    strategy = job.text("Split").strip().lower()
    files = (
        *(FileSet("file", *each) for each in job.each(input_address, "InputData")),
        *(FileSet("collection", *each) for each in job.each(input_address, "InputDataCollection")),
    )
    first, count, split = 1, 1, None
    if strategy.startswith("production"):
        first, count = job.parsed(_production, "Split") or (1, 1)
    elif strategy not in ("", *_GROUPED_BY):
        hint = f"use production:FIRST-LAST, {', '.join(_GROUPED_BY)}"
        raise job.error("Split", f"by {strategy!r} is not supported", hint)
    elif strategy and not files:
        raise job.error("Split", "has nothing to split", "add InputData or InputDataCollection")
    variables, fields = _patterns(job, first, has_files=bool(files) and count == 1)
    if files and count > 1:
        return Node(_each_with_all_files(job, specs, files, count, variables), at=job.at)
    if files:
        split = _read_split(job, strategy, files, fields)
    return Node(tuple(Part(spec, count, variables) for spec in specs), split=split, at=job.at)


def _production(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(?i)\s*production\s*:\s*(\d{1,15})\s*-\s*(\d{1,15})\s*", text)
    if not match or not 0 <= int(match[2]) - int(match[1]) < MAX_JOBS:
        raise InvalidError(
            f'{text!r} is not 1 to {MAX_JOBS:,} jobs: write it like "production:1-10"'
        )
    return int(match[1]), int(match[2]) - int(match[1]) + 1


def _each_with_all_files(
    job: Attributes,
    specs: list[JobSpec],
    files: tuple[FileSet, ...],
    count: int,
    variables: dict[str, Variable],
) -> tuple[Part, ...]:
    if any(each.kind != "file" for each in files):
        cause = "cannot be shared out by a production split"
        raise job.error("InputDataCollection", cause, 'use Split = "se" or "file"')
    data = tuple(DataInput(each.text, in_place=each.in_place, listed=True) for each in files)
    return tuple(Part(structs.replace(s, data=s.data + data), count, variables) for s in specs)


def _read_split(
    job: Attributes, strategy: str, files: tuple[FileSet, ...], fields: dict[str, FileField]
) -> Split:
    if strategy not in _GROUPED_BY:
        return Split(files, fields=fields)
    if strategy == "file":
        return Split(files, max_files=1, fields=fields)
    most = job.integer("SplitMaxInputFileNumber") or None
    least = job.integer("SplitMinInputFileNumber", most=most or 10**9)
    if least is None and most and strategy == "se":
        least = most // 5
    size = job.parsed(lambda text: values.size(text, bare_unit=1), "SplitMaxInputFileSize")
    return Split(files, _GROUPED_BY[strategy], most, least or None, size or None, fields=fields)


def _patterns(
    job: Attributes, first: int, has_files: bool
) -> tuple[dict[str, Variable], dict[str, FileField]]:
    variables: dict[str, Variable] = {JOB_ID: Identity("number"), MASTER_ID: Identity("submission")}
    fields = {}
    for setting in job.settings.values():
        texts = [str(each.value) for each in walk(setting.value) if isinstance(each, Literal)]
        for pattern in _PATTERN.findall(" ".join(texts)):
            counter, file = _COUNTER.fullmatch(pattern), _FILE.fullmatch(pattern)
            if counter and counter[1].lower() == "split" and has_files:
                fields[pattern] = FileField("group")
            elif counter:
                variables[pattern] = Counter(first, width=min(int(counter[3] or 0), 64))
            elif file and has_files:
                fields[pattern] = _file_field(file)
            elif file:
                raise setting.error(f"holds {pattern}", "that needs a split over input data")
            elif pattern not in variables:
                hint = "the patterns include #alien_counter_03i# and #alienfilename#"
                raise setting.error(f"holds {pattern}, which is no pattern", hint)
    return variables, fields


def _file_field(match: re.Match[str]) -> FileField:
    what = match[2].lower()
    take: Any = {"fulldir": "path", "filename": "name"}.get(what, "folder")
    of: Any = (match[1] or "first").lower()
    up = what.count("dir") - 1 if take == "folder" else 0
    return FileField(take, of, up, match[3] or "", match[4] or "")
