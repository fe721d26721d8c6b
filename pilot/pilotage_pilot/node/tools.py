"""Runs the site's programs, which may be missing, broken or hung."""

import os
import signal
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress

TIME_LIMIT = 10.0


class ToolError(Exception):
    """The message names the command and says how it failed."""


def run_tool(*command: str) -> str:
    """Returns what the command prints, or raises ToolError within the time limit."""
    (result,) = run_tools([command])
    if isinstance(result, ToolError):
        raise result
    return result


def run_tools(commands: Sequence[Sequence[str]]) -> list[str | ToolError]:
    """Runs the commands side by side, under one time limit."""
    deadline = time.monotonic() + TIME_LIMIT
    started = [_start(command) for command in commands]
    return [
        process if isinstance(process, ToolError) else _collect(process, command, deadline)
        for process, command in zip(started, commands, strict=True)
    ]


def _start(command: Sequence[str]) -> subprocess.Popen[str] | ToolError:
    try:
        return subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            env=os.environ | {"LC_ALL": "C"},
            errors="replace",
            process_group=0,
        )
    except OSError as error:
        return ToolError(f"`{' '.join(command)}` could not start: {error.strerror}")


def _collect(
    process: subprocess.Popen[str], command: Sequence[str], deadline: float
) -> str | ToolError:
    name = f"`{' '.join(command)}`"
    try:
        # After another command has used up the time, this one's finished output is still read.
        output, errors = process.communicate(timeout=max(0.05, deadline - time.monotonic()))
    except subprocess.TimeoutExpired:
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)
        # A process stuck in a dead filesystem or driver outlives SIGKILL, so it is left behind.
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=0.1)
        return ToolError(f"{name} gave no answer in {TIME_LIMIT:g} s")
    if process.returncode:
        said = " ".join((errors or output).split())[:200]
        return ToolError(f"{name} ended with status {process.returncode}: {said}")
    return output
