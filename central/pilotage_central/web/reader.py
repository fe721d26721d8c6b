"""Reads one pasted job file, as a process of its own: JSON in on stdin, and JSON out on stdout.

Job files can include other files, list folders and copy the environment. Those of central are
not the user's, so this process drops its environment and refuses to open anything.
"""

import os
import resource
import sys

import msgspec
from msgspec import Struct

from pilotage_common.errors import InvalidError
from pilotage_common.units import GB
from pilotage_jdl.description import Description
from pilotage_jdl.reading import read_job_text

SECONDS = 20


class Pasted(Struct, frozen=True):
    text: str
    name: str
    arguments: tuple[str, ...]


Reading = Description | str  # or what is wrong with it


def _refuse_files(event: str, arguments: tuple[object, ...]) -> None:
    if event in ("open", "os.scandir", "glob.glob") and not _is_importing():
        raise InvalidError(
            f"it needs {arguments[0]}, and a browser can send only one job file: "
            "use `pilotage submit`"
        )


def _is_importing() -> bool:
    """Dialects and codecs are loaded on use."""
    frame = sys._getframe()
    while frame.f_back and not frame.f_code.co_filename.startswith("<frozen importlib"):
        frame = frame.f_back
    return frame.f_back is not None


def main() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (GB, GB))
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    os.nice(10)
    os.environ.clear()
    pasted = msgspec.json.decode(sys.stdin.buffer.read(), type=Pasted)
    sys.addaudithook(_refuse_files)
    try:
        reading: Reading = read_job_text(pasted.text, pasted.name, pasted.arguments)
    except InvalidError as error:
        reading = str(error)
    sys.stdout.buffer.write(msgspec.json.encode(reading))


if __name__ == "__main__":
    main()
