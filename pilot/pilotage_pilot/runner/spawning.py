"""Starts one step of a job, already confined."""

import errno
import os
import signal
from contextlib import suppress

from pilotage_pilot.runner.protocol import LEAVE_SIGNALS, Launch, Step

_SHELL = "/bin/sh"
_IGNORED_IN_BACKGROUND = (signal.SIGQUIT, signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_RESTORED_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ, *_IGNORED_IN_BACKGROUND, *LEAVE_SIGNALS)
_NOT_STARTED = 127

Streams = tuple[int, int, int]


def command_line(step: Step, launch: Launch) -> list[str]:
    program = step.program
    if step.expand:
        escaped = "".join("\\" + each if each in '"`\\' else each for each in program)
        words = [_SHELL, "-c", f'"{escaped}" "$@" {step.shell_text}', _SHELL, *step.words]
        return [*launch.container, *words]
    if "/" not in program:
        search = "" if launch.container else launch.environment.get("PATH", os.defpath)
        program = f"./{program}" if os.path.isfile(program) else _on_path(program, search)
    if step.shell_text:
        return [*launch.container, _SHELL, "-c", f'"$0" {step.shell_text}', program]
    return [*launch.container, program, *step.words]


def _on_path(program: str, search: str) -> str:
    for folder in filter(None, search.split(":")):
        if os.access(path := f"{folder}/{program}", os.X_OK) and os.path.isfile(path):
            return path
    return program


def spawn(words: list[str], launch: Launch, streams: Streams) -> int:
    """The quick way, for a job that only inherits from the runner."""
    actions = [(os.POSIX_SPAWN_DUP2, source, target) for target, source in enumerate(streams)]
    try:
        return os.posix_spawn(
            words[0],
            words,
            launch.environment,
            file_actions=actions,
            setpgroup=0,
            setsigmask=(),
            setsigdef=_RESTORED_SIGNALS,
        )
    except OSError as error:
        if error.errno != errno.ENOEXEC or not _is_script(words[0]):
            raise
        return spawn([_SHELL, *words], launch, streams)


def fork(
    words: list[str], launch: Launch, streams: Streams, cgroups: int | None
) -> tuple[int, int]:
    """For a job with a group or a priority of its own. Returns its pid and a pipe for `failure`."""
    reading, writing = os.pipe2(os.O_CLOEXEC | os.O_NONBLOCK)
    if pid := os.fork():
        os.close(writing)
        return pid, reading
    confined = False
    try:
        _confine(launch, streams, cgroups)
        confined = True
        try:
            os.execve(words[0], words, launch.environment)
        except OSError as error:
            if error.errno != errno.ENOEXEC or not _is_script(words[0]):
                raise
            os.execve(_SHELL, [_SHELL, *words], launch.environment)
    except OSError as error:
        os.write(writing, bytes([error.errno or errno.EINVAL, confined]))
    finally:
        os._exit(_NOT_STARTED)


class ConfinementError(OSError):
    """The node, and not the job, is at fault."""


def failure(pipe: int) -> OSError | None:
    """Once the child has ended, returns what kept it from starting."""
    report = b""
    with suppress(BlockingIOError):
        report = os.read(pipe, 2)
    os.close(pipe)
    if not report:
        return None
    return (OSError if report[1] else ConfinementError)(report[0], os.strerror(report[0]))


def explain(error: OSError, program: str) -> str:
    if error.errno == errno.ENOENT and os.path.isfile(program):
        return "the interpreter in its first line is missing, or that line ends in CRLF"
    return error.strerror or str(error)


def _confine(launch: Launch, streams: Streams, cgroups: int | None) -> None:
    os.setpgid(0, 0)
    for target, source in enumerate(streams):
        os.dup2(source, target)
    for number in _RESTORED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    if launch.cgroup:
        user, _, saved = os.getresuid()
        os.seteuid(saved)
        os.write(os.open(f"{launch.cgroup}/cgroup.procs", os.O_WRONLY, dir_fd=cgroups), b"0")
        os.seteuid(user)
        os.sched_setaffinity(0, launch.cpus)  # joining a cpuset resets it
    if launch.idle_priority:
        os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))


def _is_script(path: str) -> bool:
    """Like a shell, takes a text file with no #! line for a shell script."""
    with open(path, "rb") as file:
        return b"\0" not in file.read(128)
