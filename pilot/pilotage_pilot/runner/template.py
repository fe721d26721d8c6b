"""The process that runners fork from. It is started afresh, so it never held a credential.

Everything that a runner needs is imported by now: after a drop from root, the interpreter's own
files may be out of reach. The template outlives a killed pilot, and clears up after it.
"""

import gc
import os
import select
import signal
import socket
import sys
from contextlib import suppress

from msgspec.msgpack import decode

from pilotage_pilot.runner import confinement, family, linux
from pilotage_pilot.runner.clearing import remove_cgroup, remove_tree
from pilotage_pilot.runner.protocol import LEAVE_SIGNALS, Born, Ready, Setup
from pilotage_pilot.runner.runner import Runner, send

_MAX_SETUP = 65536


def main(control: int, folder: str, cgroup: str) -> None:
    linux.set_name(b"pilotage-tmpl")
    linux.adopt_orphans()
    for number in LEAVE_SIGNALS:  # it is the pilot that decides what follows
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()  # keeps shared pages shared
    with socket.socket(fileno=control) as pilot:
        _serve(pilot)
    with suppress(ChildProcessError):
        while True:
            os.wait()
    remove_tree(folder)
    with suppress(OSError):
        os.rmdir(os.path.dirname(folder))
    if cgroup:
        remove_cgroup(cgroup)


def _serve(pilot: socket.socket) -> None:
    ended = linux.child_signals()
    subreapers: set[int] = set()
    while True:
        readable, _, _ = select.select([pilot.fileno(), ended], [], [])
        if ended in readable:
            os.read(ended, 4096)
            _reap(subreapers)
        if pilot.fileno() in readable:
            data, links, _, _ = socket.recv_fds(pilot, _MAX_SETUP, 1)
            if not data:
                return
            setup = decode(data, type=Setup)
            if not (pid := os.fork()):
                pilot.close()
                os.close(ended)
                _be_runner(setup, links[0])
            os.close(links[0])
            if not setup.namespaces:
                subreapers.add(pid)


def _reap(subreapers: set[int]) -> None:
    """Without namespaces, the job of a runner that was killed falls to the template."""
    strays = bool(subreapers)
    with suppress(ChildProcessError):
        while pid := os.waitpid(-1, os.WNOHANG)[0]:
            strays |= pid in subreapers
            subreapers.discard(pid)
    for pid in set(family.children(os.getpid())) - subreapers if strays else ():
        family.signal_each([pid, *family.descendants(pid)], signal.SIGKILL)


def _be_runner(setup: Setup, link: int) -> None:
    try:
        os.set_inheritable(link, False)
        try:
            runner = _set_up(setup, link)
        except OSError as error:
            send(link, Ready(str(error)))
        else:
            send(link, Ready())
            runner.serve()
    except BrokenPipeError:
        pass
    except BaseException:
        sys.excepthook(*sys.exc_info())
    finally:
        os._exit(0)


def _set_up(setup: Setup, link: int) -> Runner:
    # Opened before the tree turns read-only, and out of a job's reach behind `forbid_tracing`.
    cgroups = os.open(setup.cgroup, os.O_PATH) if setup.cgroup else None
    if setup.namespaces:
        confinement.enter_namespaces()
        if pid := os.fork():
            send(link, Born(pid))
            os._exit(0)
        confinement.arrange_mounts(setup)
    else:
        send(link, Born(os.getpid()))
        linux.adopt_orphans()
    if setup.user:
        confinement.become(*setup.user)
    linux.set_name(b"pilotage-runner")
    linux.forbid_tracing()
    return Runner(link, setup.folder, cgroups)
