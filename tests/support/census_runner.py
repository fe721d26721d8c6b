"""Stands in for a runner: takes the census of shell commands, and prints it as JSON.

Like a runner, it is unprivileged, non-dumpable, a subreaper, and imports nothing once started.
"""

import ctypes
import json
import os
import resource
import select
import sys

from pilotage_pilot.runner import census as census_module
from pilotage_pilot.runner import perf

NOBODY = 65534
PR_SET_DUMPABLE, PR_SET_CHILD_SUBREAPER = 4, 36
CLONE_NEWUSER, CLONE_NEWPID = 0x10000000, 0x20000000
REFUSED = 77

libc = ctypes.CDLL(None)


def become_runner(namespace):
    os.chdir("/")
    if os.getuid() == 0:
        os.setgroups([])
        os.setgid(NOBODY)
        os.setuid(NOBODY)
    if namespace:
        if libc.unshare(CLONE_NEWUSER | CLONE_NEWPID):
            sys.exit(REFUSED)
        if os.fork():
            sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    libc.prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    libc.prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
    sys.meta_path.clear()


def run(command, census, drain):
    """Returns the number of drains. The pipe closes when the last descendant has ended."""
    ended, held = os.pipe()
    os.set_inheritable(held, True)
    os.posix_spawn("/bin/sh", ["sh", "-c", command], {"PATH": os.defpath})
    os.close(held)
    drains = 0
    while ended not in select.select([ended, *(census.descriptors if drain else ())], [], [])[0]:
        census.drain()
        drains += 1
    os.close(ended)
    try:
        while True:
            os.wait()
    except ChildProcessError:
        return drains


def main(commands, pin=False, namespace=False, drain=True, ring_size=None, old_kernel=False):
    perf._RING_SIZE = ring_size or perf._RING_SIZE
    if old_kernel:
        perf._FORMAT_LOST = 1 << 40  # refused, as the real flag is before Linux 6.0
    if pin:
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    become_runner(namespace)
    before = os.listdir("/proc/self/fd")
    try:
        census = census_module.Census(sorted(os.sched_getaffinity(0)))
    except OSError as error:
        print(error, file=sys.stderr)
        sys.exit(REFUSED)
    drains = sum(run(command, census, drain) for command in commands)
    report = census.finish()
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    leaked = len(os.listdir("/proc/self/fd")) - len(before)
    extras = {"drains": drains, "rusage": usage.ru_utime + usage.ru_stime, "leaked": leaked}
    print(json.dumps(report | extras))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))
