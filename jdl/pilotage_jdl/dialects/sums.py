"""The XML of STAR's Unified Meta Scheduler."""

import os
import re
from fnmatch import fnmatch
from pathlib import Path

from pilotage_common.data import DataList, StoredOutput
from pilotage_common.errors import InvalidError
from pilotage_common.parts import MAX_JOBS, Counter, Identity, Part, Variable
from pilotage_common.resources import DEFAULT_DISK, Needs
from pilotage_common.spec import Command, InputFile, JobSpec
from pilotage_common.units import HOUR
from pilotage_jdl import values
from pilotage_jdl.file_sets import parse_query
from pilotage_jdl.source import Source
from pilotage_jdl.workflow import FileField, FileSet, Node, Options, Split, Workflow
from pilotage_jdl.xml_attributes import XmlAttributes
from pilotage_jdl.xml_tree import parse_xml

DEFAULT_QUERY_LIMIT = 100

# Hidden names, so that fromScratch="*" leaves them out.
_SCRIPT, _LIST = ".sums.csh", ".sums.list"
_REQUEST, _INDEX, _STEM = "_SUMS_REQUEST_", "_SUMS_INDEX_", "_SUMS_BASENAME_"
_VARIABLES: dict[str, Variable] = {_REQUEST: Identity("submission"), _INDEX: Counter()}
_OUTPUT_EXAMPLE = '<output fromScratch="*.root" toURL="file:./results/"/>'
_PREAMBLE = f"""setenv SCRATCH "$cwd"
setenv FILELIST "$cwd/{_LIST}"
touch "$FILELIST"
@ sums_count = 0
foreach sums_file ("`cat {_LIST}`")
  setenv INPUTFILE$sums_count "$sums_file"
  @ sums_count ++
end
setenv INPUTFILECOUNT $sums_count
"""


def read(source: Source, options: Options) -> Workflow:
    root = parse_xml(source, options.entities)
    if root.name != "job":
        hint = "JSDL starts with <JobDefinition>, and SUMS with <job>"
        raise source.error(root.at, f"<{root.name}> is not a job", hint)
    job = XmlAttributes.of(source, root)
    folder = options.folder.absolute()
    split = _read_split(job, folder)
    count = 1 if split else job.integer("nProcesses", least=1, most=MAX_JOBS) or 1
    spec = _read_spec(job, folder, split)
    dry_run = bool(job.flag("simulateSubmission"))
    job.no_effect("no scripts or lists are written at submission", "Generator")
    job.no_effect("no mail is sent", "mail")
    job.finish()
    node = Node((Part(spec, count, _VARIABLES),), split=split, at=job.at)
    return Workflow((node,), job.text("name"), dry_run=dry_run)


def _read_spec(job: XmlAttributes, folder: Path, split: Split | None) -> JobSpec:
    job.require("command", "<command>echo hello</command>")
    if not (script := job.text("command")):
        raise job.error("command", "is empty", "give the csh lines to run")
    name = job.text("name")
    environment = {
        "REQUESTID": _REQUEST,
        "JOBID": f"{_REQUEST}_{_INDEX}",
        "JOBINDEX": _INDEX,
        "PROCESSID": _INDEX,
        "JOBNAME": name or _REQUEST,
        "SUBMITTINGDIRECTORY": str(folder),
        "FILEBASENAME": _STEM if split else "",
    }
    places = _Places(folder, environment)
    outputs = [_output(each, places) for each in job.children("output")]
    stdout, stderr, streams = _read_streams(job, places, outputs)
    stdin = _stream(job.child("stdin"), places)
    return JobSpec(
        Command("csh", (_SCRIPT,)),
        name=name,
        needs=_read_needs(job, split),
        environment=environment,
        stdin=stdin.removeprefix("file://") or None,
        stdout=stdout,
        stderr=stderr,
        sandbox=_read_sandbox(job),
        inputs=(InputFile(_SCRIPT, text=f"{_PREAMBLE}{script}\n"),),
        data_list=DataList(_LIST) if split else None,
        stored=(*streams, *outputs),
    )


class _Places:
    """Reads URLs, in which SUMS replaces its variables as text: $JOBID_x is $JOBID and _x."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.folder, self.variables = folder, variables
        self.pattern = re.compile(rf"\$(\{{)?({'|'.join(variables)})(?(1)\}})")

    def filled(self, text: str) -> str:
        return self.pattern.sub(lambda match: self.variables[match[2]], text)

    def address(self, text: str) -> str:
        text = self.filled(text)
        if "$" in text:
            known = ", ".join("$" + name for name in self.variables)
            raise InvalidError(f"{text!r} holds a variable that a URL cannot: use {known}")
        if values.is_address(text) and not text.startswith("file:"):
            return values.address(text)
        return "file://" + _path(text, self.folder) + "/" * text.endswith("/")


def _path(url: str, folder: Path) -> str:
    path = re.sub(r"^file:(?://[^/]*(?=/))?", "", url).strip()
    return os.path.normpath(folder / re.sub("^/+", "/", path))


def _read_streams(
    job: XmlAttributes, places: _Places, outputs: list[StoredOutput]
) -> tuple[str, str, list[StoredOutput]]:
    """Returns the names of stdout and stderr, and where they go however the job ends."""
    out, err = (_stream(job.child(name), places) for name in ("stdout", "stderr"))
    hide = any(fnmatch(name, each.files[0]) for name in ("stdout", "stderr") for each in outputs)
    stdout = "." * hide + "stdout"
    stderr = stdout if out and out == err else "." * hide + "stderr"
    sent = [(name, to) for name, to in {stdout: out, stderr: err}.items() if to]
    stored = [StoredOutput((n,), to, after_failure=f) for n, to in sent for f in (False, True)]
    return stdout, stderr, stored


def _stream(element: XmlAttributes, places: _Places) -> str:
    return "" if element.flag("discard") else element.parsed(places.address, "URL") or ""


def _output(element: XmlAttributes, places: _Places) -> StoredOutput:
    element.require("fromScratch", _OUTPUT_EXAMPLE)
    element.require("toURL", _OUTPUT_EXAMPLE)
    file = element.parsed(lambda text: values.relative_path(places.filled(text)), "fromScratch")
    to = element.parsed(places.address, "toURL") or ""
    is_glob = re.search(r"[*?[]", file or "")
    return StoredOutput((file or "",), values.as_folder(to) if is_glob else to)


def _read_sandbox(job: XmlAttributes) -> tuple[str, ...]:
    paths: list[str] = []
    for sandbox in job.children("SandBox"):
        sandbox.get("installer")  # how the files travel; they arrive the same way
        for package in sandbox.children("Package"):
            package.get("name")
            paths += package.each(lambda text: _path(text, Path()), "File")
    return tuple(dict.fromkeys(paths))


def _read_needs(job: XmlAttributes, split: Split | None) -> Needs:
    usage = job.child("ResourceUsage")
    memory, storage = usage.child("Memory"), usage.child("StorageSpace")
    hours = usage.child("Times").parsed(_hours, "MaxWallTime")
    least = usage.child("Times").parsed(_hours, "MinWallTime")
    disk = storage.parsed(values.size, "MinStorage") or job.parsed(values.size, "minStorageSpace")
    most = storage.parsed(values.size, "MaxStorage") or job.parsed(values.size, "maxStorageSpace")
    return Needs(
        memory=memory.parsed(values.size, "MinMemory") or job.parsed(values.size, "minMemory"),
        memory_limit=memory.parsed(values.size, "MaxMemory")
        or job.parsed(values.size, "maxMemory"),
        disk=most or disk or DEFAULT_DISK,
        ttl=hours,
        min_time=least or (0 if split else job.parsed(_seconds_per_file, "filesPerHour") or 0),
        priority=usage.parsed(values.priority, "Priority") or 0,
    )


def _hours(text: str) -> float:
    return values.seconds(values.real(text) * HOUR)


def _seconds_per_file(text: str) -> float:
    if (rate := values.real(text)) <= 0:
        raise InvalidError(f"{text} is no rate: give a number above 0")
    return values.seconds(HOUR / rate)


def _read_split(job: XmlAttributes, folder: Path) -> Split | None:
    in_place = not job.flag("copyInputLocally")
    if job.choice("fileListSyntax", {"paths": False, "rootd": True, "xrootd": True}):
        job.no_effect("$FILELIST gives each file where the job can read it", "fileListSyntax")
    if not (inputs := job.children("input")):
        job.no_effect("there is no input", "maxFilesPerProcess", "minFilesPerProcess")
        return None
    most = job.integer("maxFilesPerProcess", least=1)
    return Split(
        tuple(_file_set(each, folder, in_place) for each in inputs),
        by=("location", *(name.lower() for name in job.words("splitBy"))),
        max_files=most,
        min_files=job.integer("minFilesPerProcess", least=1, most=most or 10**9),
        order_by=job.text("inputOrder").lower(),
        seconds_per_file=job.parsed(_seconds_per_file, "filesPerHour") or 0,
        fields={_STEM: FileField("stem")},
    )


def _file_set(element: XmlAttributes, folder: Path, in_place: bool) -> FileSet:
    setting = element.require("URL", '<input URL="filelist:files.list"/>')
    scheme, _, rest = (url := element.text("URL")).partition(":")
    everything = element.text("nFiles").lower() == "all"
    limit = None if everything else element.integer("nFiles", least=1)
    element.no_effect("jobs go to where their files are", "preferStorage")
    if element.flag("singleCopy") is False:
        element.settings["singlecopy"].warn("has no effect here: each file is processed once")
    if scheme.lower() == "catalog":
        with setting.placing():
            parse_query(rest)
        return FileSet(
            "query", rest, in_place, None if everything else limit or DEFAULT_QUERY_LIMIT
        )
    if scheme.lower() == "filelist":
        return FileSet("list", _path("file:" + rest, folder), in_place, limit)
    if scheme.lower() == "file" or not rest:
        return FileSet("glob", _path(f"file:{rest or url}", folder), in_place, limit)
    if not values.is_address(url):
        raise setting.error(f"cannot be {url!r}", "start it with file:, filelist: or catalog:")
    with setting.placing():
        return FileSet("file", values.address(url), in_place)
