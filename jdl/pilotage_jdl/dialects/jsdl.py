"""JSDL 1.0, with its POSIX, HPC profile, SPMD and parameter sweep extensions."""

import re
from urllib.parse import unquote

from msgspec import structs

from pilotage_common.data import DataInput, StoredOutput
from pilotage_common.parts import Identity, Part, Variable
from pilotage_common.spec import Command, JobSpec
from pilotage_jdl import values
from pilotage_jdl.arrays import filled, one_part_each
from pilotage_jdl.dialects.basics import MPI_ENVIRONMENT, read_stream
from pilotage_jdl.dialects.jsdl_resources import read_needs
from pilotage_jdl.dialects.jsdl_sweeps import Series, read_sweeps
from pilotage_jdl.source import Source
from pilotage_jdl.workflow import Node, Options, Workflow
from pilotage_jdl.xml_attributes import TEXT, XmlAttributes
from pilotage_jdl.xml_tree import parse_xml

JOB_ID = "${JOB_ID}"  # GridWay's
_PROGRAMS = ("POSIXApplication", "HPCProfileApplication", "SPMDApplication")


def read(source: Source, options: Options) -> Workflow:
    root = parse_xml(source, options.entities)
    if root.name != "JobDefinition" or len(root.all("JobDescription")) != 1:
        hint = "JSDL is a <JobDefinition> around one <JobDescription>"
        raise source.error(root.at, f"<{root.name}> describes no job", hint)
    for element in root.children:
        if element.name not in ("JobDescription", "Sweep"):
            source.warn(element.at, f"{element.name} has no effect here")
    parts = tuple(part for series in read_sweeps(source, root) for part in _parts(source, series))
    job = XmlAttributes.of(source, root.all("JobDescription")[0])
    labels = job.child("JobIdentification")
    group = next(filter(None, labels.texts("JobProject")), None)
    return Workflow((Node(parts, at=root.at),), labels.text("JobName"), group)


def _parts(source: Source, series: Series) -> tuple[Part, ...]:
    job = XmlAttributes.of(source, series.description)
    variables: dict[str, Variable] = {JOB_ID: Identity("job"), **series.variables}
    if series.changes_only_text:
        parts: tuple[Part, ...] = (Part(_read_spec(job), series.count, variables),)
    else:
        with source.placing(job.at):
            parts = one_part_each(lambda _, f: _read_spec(filled(job, f)), series.count, variables)
    job.finish()
    return parts


def _read_spec(job: XmlAttributes) -> JobSpec:
    labels, application = job.child("JobIdentification"), job.child("Application")
    for label in ("JobProject", "JobAnnotation", "Description"):
        labels.get(label)
    application.get("Description")
    program = application.child(*_PROGRAMS)
    name = application.text("ApplicationName")
    if not program.text("Executable"):
        hint = f"the name {name} is not looked up, so add one" if name else "add one"
        raise job.source.error(program.at, "with no <Executable> there is nothing to run", hint)
    program.no_effect("a job runs in a folder of its own", "WorkingDirectory")
    program.no_effect("a job runs as the pilot's site decides", "UserName", "GroupName")
    stdin = program.text("Input")
    spec = JobSpec(
        _read_command(program),
        name=labels.text("JobName"),
        needs=read_needs(job, application, program),
        environment=dict(map(_read_variable, program.children("Environment"))),
        stdin=stdin if stdin not in ("", "/dev/null") else None,
        stdout=read_stream(program, "Output") or "stdout",
        stderr=read_stream(program, "Error") or "stderr",
    )
    for staging in job.children("DataStaging"):
        spec = _with_staging(spec, staging)
    return _as_mpi(spec, program) if "SPMDApplication" in application else spec


def _read_command(program: XmlAttributes) -> Command:
    arguments = program.texts("Argument")
    if len(arguments) == 1 and " " in arguments[0] and re.search("[<>|]", arguments[0]):
        message = "is passed as one word and no shell reads it: give each word its own element"
        program.settings["argument"].warn(message)
    return Command(program.text("Executable"), arguments)


def _read_variable(element: XmlAttributes) -> tuple[str, str]:
    element.require("name", '<Environment name="NAME">value</Environment>')
    return element.text("name"), element.text(TEXT)


def _as_mpi(spec: JobSpec, program: XmlAttributes) -> JobSpec:
    variation = program.text("SPMDVariation")
    if "mpi" not in values.base_name(variation).lower():
        cause = f"the SPMD variation {variation!r} is not supported"
        raise program.source.error(program.at, cause, "only MPI is")
    executable = spec.command.executable
    staged = {*map(values.base_name, spec.sandbox), *(each.local_name for each in spec.data)}
    ranks = program.text("NumberOfProcesses") or str(spec.needs.cores)
    words = ("-np", ranks, "./" * (executable in staged) + executable, *spec.command.arguments)
    environment = MPI_ENVIRONMENT | spec.environment
    return structs.replace(spec, command=Command("mpirun", words), environment=environment)


def _with_staging(spec: JobSpec, staging: XmlAttributes) -> JobSpec:
    staging.require("FileName", "<FileName>input.dat</FileName>")
    name = staging.parsed(values.relative_path, "FileName") or ""
    staging.get("name")
    staging.flag("DeleteOnTermination")  # the job's folder always goes
    if staging.choice("CreationFlag", {"overwrite": False, "append": True, "dontoverwrite": True}):
        staging.no_effect("files are always overwritten", "CreationFlag")
    if "Source" in staging:
        origin = staging.child("Source")
        uri = origin.text("URI") or name
        if _has_scheme(uri):
            runs = name == spec.command.executable.removeprefix("./")
            data = DataInput(origin.parsed(values.address, "URI") or "", name, executable=runs)
            spec = structs.replace(spec, data=(*spec.data, data))
        elif values.base_name(path := unquote(uri)) == name:
            spec = structs.replace(spec, sandbox=(*spec.sandbox, path))
        else:
            raise staging.error("FileName", f"differs from {uri}", "a local file keeps its name")
    if "Target" in staging:
        target = staging.child("Target")
        if _has_scheme(uri := target.text("URI")):
            output = StoredOutput((name,), target.parsed(values.address, "URI") or "")
            return structs.replace(spec, stored=(*spec.stored, output))
        if uri not in ("", name):
            target.no_effect(f"`pilotage fetch` gives the file as {name}", "URI")
        return structs.replace(spec, outputs=(*spec.outputs, name))
    return spec


def _has_scheme(uri: str) -> bool:
    """A URI with none is relative to the document, so its file is on the submitter's machine."""
    return re.match(r"(?i)[a-z][a-z0-9+.-]+:", uri) is not None
