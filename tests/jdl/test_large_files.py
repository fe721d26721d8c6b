"""Size must cost linear time, whether the file is sound or not."""

import time
from contextlib import suppress

import pytest

from pilotage_common.errors import InvalidError

RUN = 'Executable = "run";'
N = 20_000
TEXTS = {
    "list": RUN + "InputSandbox = {" + "".join(f'"f{n}",' for n in range(N)) + "}",
    "unknown attributes": RUN + "Count = 1;" + "".join(f"a{n} = 1;" for n in range(N)),
    "brackets": RUN + "Arguments = " + "{" * N + "}" * N,
    "open quotes": RUN + '\\"' * N,
    "open comments": RUN + "/* " * N,
    "blank lines": " \n" * N * 5 + RUN,
    "long word": RUN + "JobType = " + "a" * N * 5 + " b" * N,
    "long number": RUN + "Count = " + "1" * N * 5,
    "patterns": RUN + 'Price = 1; Arguments = "' + "#alien" * N + ' " ',
    "chain": RUN + "Nodes = {[]," + "".join(f'[After = "node{n}"],' for n in range(N // 10)) + "}",
    "rows": "executable = a\narguments = $(x)\nqueue x from (\n" + "a\n" * N + ")",
    "dollars": "executable = a\narguments = " + "$" * N * 2 + "$(" * N + "\nqueue",
    "elements": "<job><command>a</command>" + '<output fromScratch="a" toURL="b"/>' * (N // 10),
    "deep elements": "<job>" * N,
    "doctype": "<!DOCTYPE a [" + "<!-- " * N,
}


@pytest.mark.parametrize("name", TEXTS)
def test_a_large_file_is_quick(read, name):
    start = time.process_time()
    with suppress(InvalidError):
        read(TEXTS[name])
    assert time.process_time() - start < 2
