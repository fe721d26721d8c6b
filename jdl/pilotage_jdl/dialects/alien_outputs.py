"""AliEn's Output attributes. All share one form: "[archive:]file,glob[@option,option]"."""

import re

from pilotage_common.data import MAX_COPIES, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes, Setting
from pilotage_jdl.dialects.alien_splits import JOB_ID

DEFAULT_COPIES = 2


def output_folder(job: Attributes) -> str:
    return values.as_folder(job.parsed(values.address, "OutputDir") or f"lfn:alien-job-{JOB_ID}")


def read_outputs(job: Attributes) -> tuple[StoredOutput, ...]:
    outputs = []
    folder = output_folder(job)
    for name in ("Output", "OutputFile", "OutputArchive", "OutputErrorE"):
        if setting := job.get(name):
            failed = name == "OutputErrorE"
            to = f"lfn:recycle/alien-job-{JOB_ID}/" if failed else folder
            with setting.placing():
                outputs += [_output(text, to, failed, setting) for text in job.each(str, name)]
    if not outputs:
        job.no_effect("no Output is named", "OutputDir")
    return tuple(outputs)


def _output(text: str, to: str, after_failure: bool, setting: Setting) -> StoredOutput:
    names, _, options = text.partition("@")
    archive, _, listed = names.rpartition(":")
    files = [values.relative_path(name) for name in listed.split(",") if name.strip()]
    if not files:
        raise InvalidError(f'{text!r} names no file: write it like "logs.zip:*.log@disk=1"')
    copies, storage, avoid = 0, [], []
    for option in filter(None, map(str.strip, options.split(","))):
        option = option.removeprefix("*")  # asks for a copy to be made later, which is allowed
        if match := re.fullmatch(r"(\w+)\s*=(.*)", option):
            copies += values.integer(match[2], 0, MAX_COPIES)
            if match[1].lower() != "disk":
                setting.warn(f"asks for {option}: those copies go to ordinary storage")
        elif option.startswith("!"):
            avoid.append(option[1:])
        elif re.fullmatch(r"(?i)no_?archive|no_links_registration|inheritlocation", option):
            setting.warn(f"has the option {option}, which has no effect here")
        else:
            storage.append(option)
    return StoredOutput(
        tuple(dict.fromkeys(files)),
        to,
        archive=archive and values.relative_path(archive),
        copies=min(copies + len(storage), MAX_COPIES) or DEFAULT_COPIES,
        storage=tuple(storage),
        avoid=tuple(avoid),
        after_failure=after_failure,
    )
