"""One job, in the form that every dialect is read into."""

import re
from collections.abc import Mapping
from enum import StrEnum
from typing import Annotated

from msgspec import Meta, Struct

from pilotage_common.data import DataInput, DataList, NodeOutputs, StoredOutput
from pilotage_common.resources import Needs, Seconds, Size

MAX_RETRIES = 100

Digest = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]  # SHA-256
_Retries = Annotated[int, Meta(ge=0, le=MAX_RETRIES)]


class Pinning(StrEnum):
    COMPACT = "compact"
    SPREAD = "spread"
    NONE = "none"


class Command(Struct, frozen=True, omit_defaults=True):
    # A file in the job's folder if there is one, else a path or a name on the worker's PATH.
    executable: str
    # A tuple is passed word for word. A string is shell text that follows the executable.
    arguments: tuple[str, ...] | str = ()
    # Whether the worker's shell expands `$NAME` in the executable.
    expand: bool = False


class InputFile(Struct, frozen=True, omit_defaults=True):
    """A file to put in the job's folder. A name that ends in "/" is an empty folder."""

    name: str
    digest: Digest | None = None  # of a file that central holds; None: `text` is the content
    size: Size = 0
    executable: bool = False
    text: str = ""


class JobSpec(Struct, frozen=True, omit_defaults=True):
    command: Command
    name: str = ""
    needs: Needs = Needs()
    environment: dict[str, str] = {}  # values are literal, unless named in `expanded`
    stdin: str | None = None
    stdout: str = "stdout"
    stderr: str = "stderr"  # may name the same file as `stdout`
    # Paths and globs on the submitter's machine, relative to the job file.
    # The client turns them into `inputs`; central accepts none.
    sandbox: tuple[str, ...] = ()
    inputs: tuple[InputFile, ...] = ()
    outputs: tuple[str, ...] = ()  # files, folders and globs; a missing plain name is a failure
    # An attempt runs prologue, command, epilogue and validation, each if the last succeeded.
    prologue: Command | None = None
    epilogue: Command | None = None
    validation: Command | None = None
    retries: _Retries = 0  # after the job's own failure
    start_retries: _Retries = 0  # after a failure before the command started
    pinning: Pinning | None = None  # None: the site's policy
    profile: bool = False
    container: str | None = None
    # Variables of `environment` in whose values the worker expands ${NAME}; "$$" is a dollar.
    expanded: tuple[str, ...] = ()
    skip_unchanged: bool = False  # a glob in `outputs` need not return inputs that are unchanged
    data: tuple[DataInput, ...] = ()
    data_list: DataList | None = None
    node_outputs: tuple[NodeOutputs, ...] = ()
    stored: tuple[StoredOutput, ...] = ()
    # Storage elements that hold all the listed data of every job of the part. A site close to one
    # is preferred, until the job has waited `near_timeout` seconds (None: central's setting).
    near: tuple[str, ...] = ()
    near_timeout: Seconds | None = None

    def environment_over(self, base: Mapping[str, str]) -> dict[str, str]:
        """Returns `base` with the job's variables set in order. An unset name expands to ""."""
        result = dict(base)

        def value(match: re.Match[str]) -> str:
            return result.get(match[1], "") if match[1] else "$"

        for name, text in self.environment.items():
            expands = name in self.expanded
            result[name] = re.sub(r"\$(?:\{(\w+)\}|\$)", value, text) if expands else text
        return result
