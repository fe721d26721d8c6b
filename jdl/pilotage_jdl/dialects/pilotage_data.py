"""The attributes of our own JDL that concern remote data and splitting."""

from typing import Any, get_args, get_type_hints

from msgspec import structs

from pilotage_common.data import (
    MAX_COPIES,
    DataInput,
    DataList,
    ListFormat,
    NodeOutputs,
    StoredOutput,
)
from pilotage_common.spec import JobSpec
from pilotage_jdl import values
from pilotage_jdl.attributes import Attributes
from pilotage_jdl.workflow import FileField, FileSet, Options, Split


def with_data(job: Attributes, spec: JobSpec) -> JobSpec:
    name = job.parsed(values.relative_path, "DataList")
    formats = {each.value: each for each in ListFormat}
    list_format = (name and job.choice("DataListFormat", formats)) or ListFormat.TEXT
    return structs.replace(
        spec,
        data=spec.data + tuple(map(_read_input, job.records("DataInputs", "Source"))),
        data_list=DataList(name, list_format) if name else None,
        stored=tuple(map(_read_output, job.records("DataOutputs"))),
        near_timeout=job.parsed(values.duration, "NearTimeout"),
    )


def _read_input(record: Attributes) -> DataInput:
    record.require("Source", '"lfn:/path/file";')
    result = DataInput(
        record.parsed(values.address, "Source") or "",
        name=record.parsed(values.relative_path, "Name") or "",
        in_place=bool(record.flag("InPlace")),
        executable=bool(record.flag("Executable")),
        listed=record.flag("Listed") is not False,
    )
    record.finish()
    return result


def _read_output(record: Attributes) -> StoredOutput:
    record.require("Files", '{"*.root"};')
    record.require("To", '"lfn:/path/folder/";')
    result = StoredOutput(
        record.each(values.relative_path, "Files"),
        record.parsed(values.address, "To") or "",
        archive=record.parsed(values.relative_path, "Archive") or "",
        copies=record.integer("Copies", least=1, most=MAX_COPIES) or 1,
        storage=record.words("Storage"),
        avoid=record.words("Avoid"),
        after_failure=bool(record.flag("AfterFailure")),
    )
    if not result.files or (result.files[1:] and not result.archive and result.to[-1] not in "/:"):
        raise record.error("To", "names one file, but Files does not", 'end a folder with "/"')
    record.finish()
    return result


def read_inputs_from(job: Attributes) -> tuple[NodeOutputs, ...]:
    inputs = []
    for record in job.records("InputsFrom", "Node"):
        record.require("Node", '"simulate";')
        files = record.each(values.relative_path, "Files") or ("*",)
        inputs.append(NodeOutputs(record.text("Node"), files, bool(record.flag("Flat"))))
        record.finish()
    return tuple(inputs)


def read_split(job: Attributes, options: Options) -> Split | None:
    sets = tuple(_read_set(record, options) for record in job.records("SplitInputs", "File"))
    if not sets:
        if "SplitInputs" in job:
            raise job.error("SplitInputs", "is empty", "name the files to share out")
        return None
    by = job.words("SplitBy")
    max_files = job.integer("FilesPerJob", least=1)
    fields = {"_FILE_": FileField("path"), "_FILENAME_": FileField("name")}
    return Split(
        sets,
        by,
        max_files=max_files,
        min_files=job.integer("MinFilesPerJob", least=1, most=max_files or 10**9),
        max_bytes=job.parsed(values.size, "SizePerJob"),
        order_by=job.text("OrderBy"),
        seconds_per_file=job.parsed(values.duration, "TimePerFile") or 0,
        fields=fields | dict(map(_read_field, job.records("FileVariables"))),
    )


def _choices(struct: type, field: str) -> dict[str, Any]:
    return {each: each for each in get_args(get_type_hints(struct)[field])}


def _read_set(record: Attributes, options: Options) -> FileSet:
    kinds = [kind for kind in _choices(FileSet, "kind").values() if record.get(kind.title())]
    if len(kinds) != 1:
        hint = "give each one of File, Collection, Query, Glob or List"
        raise record.source.error(record.at, "these input files cannot be found", hint)
    text = record.text(kind := kinds[0])
    with record.settings[kind].placing():
        if kind == "query":
            from pilotage_jdl.file_sets import parse_query

            parse_query(text)
        elif kind in ("glob", "list"):
            text = str(options.folder.absolute() / text)
        else:
            text = values.address(text)
    result = FileSet(kind, text, bool(record.flag("InPlace")), record.integer("Limit", least=1))
    record.finish()
    return result


def _read_field(record: Attributes) -> tuple[str, FileField]:
    record.require("Name", '"_STEM_";')
    if not (name := record.text("Name")):
        raise record.error("Name", "is empty", "give the text to replace")
    field = FileField(
        record.choice("Take", _choices(FileField, "take")) or "path",
        record.choice("Of", _choices(FileField, "of")) or "first",
        record.integer("Up") or 0,
        record.text("Old"),
        record.text("New"),
    )
    record.finish()
    return name, field
