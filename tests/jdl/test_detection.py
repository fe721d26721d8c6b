import pytest

from pilotage_jdl.detection import detect
from pilotage_jdl.source import Source

RUN = 'Executable = "x";\n'


@pytest.mark.parametrize(
    ("text", "dialect"),
    [
        (RUN + 'Arguments = "_PARAM_ %s #alien_counter# $1"; TTL = 5; RetryCount = 1', "pilotage"),
        (RUN + '# Split = "se";\n// Requirements = other.GlueX;', "pilotage"),
        (RUN + "Count = 2; CPUTime = 10; ShallowRetryCount = 1", "pilotage"),
        (RUN + 'CPUTime = 10; Platform = "EL7"; MyProxyServer = "h"', "pilotage"),
        (RUN + "TTL = 5; Memroy = 1", "pilotage"),
        (RUN + 'Arguments = "a\nqueue\n";', "pilotage"),
        ("Nodes = {[" + RUN + "]}", "pilotage"),
        (RUN + 'Arguments = "LF:/a"', "alien"),
        (RUN + "Output = {stdout@disk=1}", "alien"),
        (RUN + 'Split = "production:1-2"; Count = 3', "alien"),
        (RUN + 'Requirements = other.GlueCEStateStatus == "Production"', "glite"),
        (RUN + 'JobType = "Parametric"; Parameters = 3', "glite"),
        ('[Type = "collection"; Nodes = {[' + RUN + "]}]", "glite"),
        (RUN + 'OutputData = {[OutputFile = "a"]}', "glite"),
        (RUN + "Parameters = 3", "dirac"),
        (RUN + 'InputSandbox = "LFN:/a"', "dirac"),
        (RUN + 'CPUTime = 10; Platform = "EL7"', "dirac"),
        ("executable = x\nQueue", "htcondor"),
        ("# <job>\nuniverse = vanilla", "htcondor"),
        ("<!-- a = b --><j:JobDefinition/>", "jsdl"),
        ("<job><command>\nqueue\n</command></job>", "sums"),
        ("<job><command>grep JobDefinition</command></job>", "sums"),
    ],
)
def test_dialect(text, dialect):
    assert detect(Source(text, "job")) == dialect


def test_the_dialect_can_be_given(read):
    text = RUN + "Parameters = 10; ParameterStart = 0; ParameterStep = 2"
    assert [read(text, dialect=name).count for name in ("dirac", "gLite")] == [10, 5]
