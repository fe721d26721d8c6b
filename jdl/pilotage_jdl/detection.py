"""Tells the dialect from a file's content, and hands the file to that dialect's reader."""

import re
from importlib import import_module

from pilotage_common.errors import InvalidError
from pilotage_jdl.classad.tokens import COMMENT, STRING
from pilotage_jdl.source import Source, nearest
from pilotage_jdl.workflow import Options, Workflow

DIALECTS = ("pilotage", "alien", "dirac", "glite", "jsdl", "sums", "htcondor")
_TAKE_ARGUMENTS = ("pilotage", "alien", "htcondor")


def _names(text: str) -> frozenset[str]:
    return frozenset(text.lower().split())


# A file that uses only these is ours, although other dialects have them too.
_SHARED = _names(
    """JobName Executable Arguments Environment StdInput StdOutput StdError InputSandbox
    OutputSandbox CPUCores TTL Requirements Rank Site Priority RetryCount"""
)
_ONLY_OURS = _names(
    """Count Memory MemoryLimit Disk GPUs Oversubscribe Profile Container Pinning MinTime Variables
    Group ExpandedEnvironment InlineFiles Validation DataInputs DataList DataOutputs SplitInputs
    Partition Uses Workload"""
)
# We read these too, but on their own they are signs of the dialect that they come from.
_BORROWED = _names(
    "CPUTime Platform BannedSites Tags Packages ShallowRetryCount MyProxyServer Prologue Epilogue"
)
_ALIEN = _names(
    """Packages Split SplitArguments OutputDir InputFile InputBox Output OutputFile OutputArchive
    JDLVariables JobTag Price ValidationCommand WorkDirectorySize MemorySize InputDataCollection
    InputDataList OutputErrorE User"""
)
_NEVER_ALIEN = _names("StdOutput StdError InputSandbox OutputSandbox Nodes")
_GLITE = _names(
    """Nodes RetryCount ShallowRetryCount VirtualOrganisation OutputSandboxBaseDestURI CPUNumber
    OutputSandboxDestURI InputSandboxBaseURI NodeNumber SMPGranularity HostNumber WholeNodes
    MyProxyServer Prologue Epilogue UserTags PerusalFileEnable DataRequirements FuzzyRank
    DataAccessProtocol ShortDeadlineJob CERequirements BatchSystem QueueName"""
)
_DIRAC = _names(
    """CPUTime MaxCPUTime OwnerGroup Owner JobGroup OutputSE OutputPath Tags BannedSites Platform
    Parameters NumberOfProcessors MinNumberOfProcessors MaxNumberOfProcessors LogLevel InputData
    OutputData ExecutionEnvironment JobType WholeNode"""
)
_SUBMIT_LINE = r"(?im)^[ \t]*+(?:queue(?!\S)(?![ \t]*+=)|universe[ \t]*+=[^;\n]*+$)"
_CLASSAD_LINE = r'(?im)^[ \t[]*+executable[ \t]*+=[ \t]*+"[^"\n]*+"[ \t]*+;'
_SCAN = re.compile(
    rf"(?P<string>{STRING}?)|(?P<comment>{COMMENT})|(?P<bracket>[][])"
    r"|(?P<word>[A-Za-z_][\w.]*+)(?P<assigned>\s*+=(?![=?!]))?(?P<scheme>:)?|(?P<mark>[;{}])"
)


def read_workflow(
    source: Source, options: Options, dialect: str | None = None
) -> tuple[str, Workflow]:
    if not source.text.strip():
        raise source.error(0, "the file is empty", 'the least is Executable = "/bin/hostname";')
    dialect = dialect.lower() if dialect else detect(source)
    if dialect not in DIALECTS:
        raise InvalidError(f"there is no dialect {dialect!r}: choose from {', '.join(DIALECTS)}")
    if options.arguments and dialect not in _TAKE_ARGUMENTS:
        source.warn(0, f"a {dialect} file takes no arguments, so those given have no effect")
    if options.entities and dialect not in ("sums", "jsdl", "pilotage"):
        source.warn(0, f"a {dialect} file has no entities, so those given have no effect")
    reader = import_module(f"pilotage_jdl.dialects.{dialect}")
    workflow: Workflow = reader.read(source, options)
    return dialect, workflow


def detect(source: Source) -> str:
    text = source.text
    if re.match(r"[^=<#]{0,100}<[?!\w]", text.lstrip()[:200]):
        return "jsdl" if re.search(r"<(?:[\w.-]++:)?JobDefinition\b", text) else "sums"
    if re.search(_SUBMIT_LINE, text) and not re.search(_CLASSAD_LINE, text):
        return "htcondor"
    return _classad_dialect(*_survey(text))


def _survey(text: str) -> tuple[set[str], str]:
    """Returns the top-level attributes, and everything but the comments, in lower case."""
    names: set[str] = set()
    pieces: list[str] = []
    depth = lists = 0
    for match in _SCAN.finditer(text):
        if match["bracket"] and pieces:  # a bracket that opens the file does not nest
            depth += 1 if match[0] == "[" else -1
        lists += (match[0] == "{") - (match[0] == "}")
        if match["assigned"] and depth <= 0 and lists <= 0:
            names.add(match["word"].lower().partition(".")[0])
        if not match["comment"]:
            pieces.append(match[0])
    return names, " ".join(pieces).lower()


def _classad_dialect(names: set[str], content: str) -> str:
    def holds(pattern: str) -> bool:
        return re.search(pattern, content) is not None

    glue, lf, lfn = holds(r"other\.glue"), holds(r'[" ]lf:'), holds(r'[" ]lfn:')
    if "dialect" in names or ("nodes" in names and "type" not in names and not glue):
        return "pilotage"
    if names <= _SHARED | _ONLY_OURS and not (glue or lf or lfn):
        return "pilotage"
    alien = (names & _ALIEN or lf or holds("#alien")) and not names & _NEVER_ALIEN
    if names & _ONLY_OURS and not (alien and (lf or names & _ALIEN - {"packages"})):
        return "pilotage"
    if alien:
        return "alien"
    if names & {"cpucores", "ttl"}:
        return "alien" if "inputdata" in names else "pilotage"
    if glue or holds(r'_param_|jobtype\s*= "(?:normal|parametric|mpich|interactive)"'):
        return "glite"
    return _glite_or_dirac(names, content)


def _glite_or_dirac(names: set[str], content: str) -> str:
    labelled = names & {"jobname", "site", "priority"}
    dirac = names & _DIRAC - {"jobtype", "inputdata", "outputdata"}
    if names & _GLITE and (dirac or labelled) and names <= _SHARED | _BORROWED:
        return "pilotage"  # a mixture that only we read in full
    if (names & _GLITE and not dirac) or re.search(r"outputdata\s*= \{ \[", content):
        return "glite"
    if names & _DIRAC or re.search(r'[" ]lfn:|%[snj]', content):
        return "dirac"
    if "type" in names:
        return "dirac" if labelled else "glite"
    misspelt = sorted(names - _SHARED)[:10]
    guesses = {nearest(name, _SHARED | _ONLY_OURS | _GLITE | _DIRAC) for name in misspelt}
    return "glite" if guesses & _GLITE - _SHARED else "dirac" if guesses & _DIRAC else "pilotage"
