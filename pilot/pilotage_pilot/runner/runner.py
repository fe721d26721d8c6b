"""A runner: serves one job at a time, counts all its CPU time, and leaves none of its processes.

It is PID 1 of its own namespace or else a subreaper, so every orphan comes to it. When the
pilot's end of the socket closes, for whatever reason, it kills the job and exits.
"""

import errno
import os
import resource
import select
import signal
import time
from contextlib import suppress
from math import inf

from msgspec.msgpack import Decoder

from pilotage_pilot.runner import family, linux, spawning
from pilotage_pilot.runner.census import Census
from pilotage_pilot.runner.folder import Folders, restore_stream
from pilotage_pilot.runner.perf import TreeClock
from pilotage_pilot.runner.protocol import (
    Exit,
    Launch,
    Order,
    Report,
    Signal,
    Step,
    Terminate,
    Unframer,
    frame,
)

_LINGER = 0.05  # lets a pipeline's last stage finish before leftovers are told to go
_KILL_AGAIN = 0.05
_BLOCK = 512
_MARK_SLACK_KB = 1024
# The kernel's clock for the tree also runs while a hypervisor has the CPU, so it is believed
# only when much CPU time is missing, as when a parent has told the kernel to discard its children.
_CLEARLY_MORE = 1.25

_orders: Decoder[Order] = Decoder(Order)


def send(link: int, report: Report) -> None:
    data = frame(report)
    while data:
        data = data[os.write(link, data) :]


def _peak_memory(usage: resource.struct_rusage) -> int:
    """A child's high-water mark starts at the runner's own. Below it, count the pages touched."""
    if usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss + _MARK_SLACK_KB:
        return usage.ru_maxrss * 1024
    return min(usage.ru_maxrss * 1024, usage.ru_minflt * resource.getpagesize())


class Runner:
    def __init__(self, link: int, folder: str, cgroups: int | None) -> None:
        self._link, self._cgroups = link, cgroups
        self._folders = Folders(folder)
        self._unframer = Unframer(_orders)
        self._orders: list[Order] = []
        self._children = linux.child_signals()
        self._poll = select.poll()
        self._poll.register(link, select.POLLIN)
        self._poll.register(self._children, select.POLLIN)
        self._nothing = os.open(os.devnull, os.O_RDONLY)
        self._cpus: tuple[int, ...] = ()
        self._clock: TreeClock | None = None
        if cgroups is None:
            with suppress(OSError):
                self._clock = TreeClock()
        self._pilot_gone = self._has_children = False
        self._census: Census | None = None
        self._exit = Exit()
        self._kill_at = inf

    def serve(self) -> None:
        while not self._pilot_gone:
            if not self._orders:
                self._receive()
            # Any other order was meant for a job that has just ended.
            elif isinstance(order := self._orders.pop(0), Launch):
                send(self._link, self._run(order))

    def _receive(self) -> None:
        try:
            data = os.read(self._link, 65536)
        except OSError:
            data = b""
        self._orders += self._unframer.feed(data)
        if not data:
            self._pilot_gone, self._kill_at = True, 0
            self._poll.unregister(self._link)

    def _run(self, launch: Launch) -> Exit:
        self._exit = outcome = Exit()
        self._kill_at = inf
        began = time.monotonic()
        try:
            if launch.cpus != self._cpus:
                os.sched_setaffinity(0, launch.cpus)
                self._cpus = launch.cpus
            stdout, stderr = self._folders.enter(launch)
        except OSError as error:
            clash = error.errno in (errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.ENAMETOOLONG)
            return Exit(error=f"in its folder: {error}", site_error=not clash, tidy=False)
        if launch.census_cpus:
            self._begin_census(launch.census_cpus)
        for step in launch.steps:
            self._run_step(step, launch, stdout, stderr)
            outcome.interrupted = self._kill_at != inf
            if outcome.status or outcome.error or outcome.interrupted:
                break
        outcome.wall_seconds = time.monotonic() - began
        self._clear_leftovers(launch.grace)
        self._end_census()
        clocked = self._clock.lap() if self._clock else 0
        reaped = outcome.reaped_seconds
        outcome.cpu_seconds = clocked if clocked > _CLEARLY_MORE * reaped + _LINGER else reaped
        outcome.streams, outcome.tidy = self._folders.leave(launch)
        for name, descriptor in ((launch.stdout, stdout), (launch.stderr, stderr)):
            if outcome.streams is None:
                restore_stream(name, descriptor)
            os.close(descriptor)
        return outcome

    def _run_step(self, step: Step, launch: Launch, stdout: int, stderr: int) -> None:
        outcome, stdin = self._exit, self._nothing
        outcome.step, program = step.name, step.program
        try:
            if launch.stdin and step.name == "command":
                program = launch.stdin
                stdin = os.open(launch.stdin, os.O_RDONLY)
            words, streams = spawning.command_line(step, launch), (stdin, stdout, stderr)
            program, pipe = words[0], None
            if launch.cgroup or launch.idle_priority:
                pid, pipe = spawning.fork(words, launch, streams, self._cgroups)
            else:
                pid = spawning.spawn(words, launch, streams)
            outcome.status = self._wait_for(pid)
            if pipe is not None and (failure := spawning.failure(pipe)):
                raise failure
        except OSError as error:
            outcome.error = f"{program}: {spawning.explain(error, program)}"
            outcome.site_error = isinstance(error, spawning.ConfinementError | BlockingIOError)
        finally:
            if stdin != self._nothing:
                os.close(stdin)

    def _wait_for(self, pid: int) -> int:
        while True:
            self._sleep(self._kill_at)
            if pid in (ended := self._reap()):
                return os.waitstatus_to_exitcode(ended[pid])

    def _clear_leftovers(self, grace: float) -> None:
        warn_at = time.monotonic() + _LINGER
        while self._has_children:
            if self._kill_at == inf and time.monotonic() >= warn_at:
                self._terminate(grace)
            self._sleep(warn_at if self._kill_at == inf else self._kill_at)
            self._reap()

    def _sleep(self, until: float) -> None:
        """Waits for a child to end or for the time, and obeys the pilot meanwhile."""
        if not self._orders:
            wait = None if until == inf else max(0.0, until - time.monotonic()) * 1000
            for descriptor, _ in self._poll.poll(wait):
                if descriptor == self._children:
                    os.read(descriptor, 4096)
                elif descriptor == self._link:
                    self._receive()
                elif self._census:
                    self._census.drain()
        while self._orders:
            order = self._orders.pop(0)
            if isinstance(order, Terminate):
                self._terminate(order.grace)
            elif isinstance(order, Signal):
                self._signal_all(order.number)
        if self._kill_at != inf and time.monotonic() >= self._kill_at:
            doomed = family.descendants(os.getpid())
            self._signal_all(signal.SIGKILL)
            for pid in doomed:
                linux.release_memory(pid)
            self._kill_at = time.monotonic() + _KILL_AGAIN

    def _terminate(self, grace: float) -> None:
        if grace and self._kill_at == inf:
            self._signal_all(signal.SIGTERM)
            self._signal_all(signal.SIGCONT)
        self._kill_at = min(self._kill_at, time.monotonic() + grace)

    def _signal_all(self, number: int) -> None:
        # To PID 1, and only there, -1 means exactly the job's processes, and misses no new fork.
        me = os.getpid()
        family.signal_each([-1] if me == 1 else family.descendants(me), number)

    def _reap(self) -> dict[int, int]:
        """Returns the statuses of the children that have ended."""
        outcome, ended = self._exit, dict[int, int]()
        while True:
            try:
                pid, status, usage = os.wait4(-1, os.WNOHANG)
            except ChildProcessError:
                pid = -1
            if pid <= 0:
                self._has_children = pid == 0
                return ended
            ended[pid] = status
            outcome.reaped_seconds += usage.ru_utime + usage.ru_stime
            outcome.largest_process = max(outcome.largest_process, _peak_memory(usage))
            outcome.read_bytes += usage.ru_inblock * _BLOCK
            outcome.written_bytes += usage.ru_oublock * _BLOCK

    def _begin_census(self, cpus: tuple[int, ...]) -> None:
        try:
            self._census, self._exit.census = Census(cpus), {"cpus": cpus}
        except OSError as error:
            self._exit.census = {"refused": error.strerror}
            return
        for descriptor in self._census.descriptors:
            self._poll.register(descriptor, select.POLLIN)

    def _end_census(self) -> None:
        if census := self._census:
            for descriptor in census.descriptors:
                self._poll.unregister(descriptor)
            self._census, self._exit.census = None, (self._exit.census or {}) | census.finish()
