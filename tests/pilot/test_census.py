import json
import mmap
import os
import subprocess
import sys
from pathlib import Path

import pytest

from pilotage_pilot.runner import census as census_module
from pilotage_pilot.runner.census import Census
from pilotage_pilot.runner.tally import MAX_PROGRAMS, OTHERS, UNKNOWN, Tally
from support import census_runner

SECOND = 10**9


def repeat(times, command):
    return f"i=0; while [ $i -lt {times} ]; do {command}\n i=$((i+1)); done"


def take_census(*commands, **options):
    request = json.dumps({"commands": commands, **options})
    done = subprocess.run(
        [sys.executable, "-P", census_runner.__file__, request], capture_output=True, text=True
    )
    # A wrong call must fail the test; only a kernel that forbids it is a reason to skip.
    if done.returncode == census_runner.REFUSED and "Invalid argument" not in done.stderr:
        pytest.skip(f"the kernel refuses: {done.stderr or 'user namespaces'}")
    assert (done.returncode, done.stderr) == (0, "")
    report = json.loads(done.stdout)
    assert report["leaked"] == 0
    return report


def column(programs, field):
    return {program["name"]: program[field] for program in programs}


def python(code):
    """The system's own, since the tests' interpreter may be out of an ordinary user's reach."""
    if not os.path.exists("/usr/bin/python3"):
        pytest.skip("needs /usr/bin/python3")
    return f"exec /usr/bin/python3 -S -c '{code}'"


@pytest.mark.parametrize("options", [{"pin": True}, {"namespace": True}], ids=str)
def test_every_short_process_is_counted(options):
    report = take_census(repeat(2000, "/bin/true"), **options)
    assert column(report["programs"], "count") == {"true": 2000, "sh": 1}
    assert report["lost_records"] == 0
    assert report["drains"] > 0


def test_every_step_of_a_job_is_seen():
    report = take_census(*["exec /bin/true"] * 20, pin=True)
    assert column(report["programs"], "count") == {"true": 20}


def test_names_follow_the_last_exec_and_orphans_count():
    report = take_census(
        "env env true; (:); (sleep 0.05 &); " + repeat(50, "/bin/true &") + "; wait"
    )
    assert column(report["programs"], "count") == {"true": 51, "sh": 3, "sleep": 1}
    assert column(report["programs"], "lifetime_seconds")["sleep"] >= 0.05


def test_threads_add_cpu_time_to_their_process_and_do_not_rename_it():
    report = take_census(
        python("""
import threading, time
def work():
    open("/proc/thread-self/comm", "w").write("renamed")
    while time.thread_time() < 0.05: pass
for _ in range(4): threading.Thread(target=work).start()
""")
    )
    assert column(report["programs"], "count") == {"python3": 1}
    # Only a floor: the census also counts time that a hypervisor steals, and rusage may not.
    assert report["programs"][0]["cpu_seconds"] > 0.8 * report["rusage"] > 0.15


def test_sleep_is_not_cpu_time():
    (sleep,) = take_census("exec sleep 0.3")["programs"]
    assert sleep["lifetime_seconds"] - sleep["cpu_seconds"] > 0.25


def test_an_exec_from_a_thread_is_still_one_process():
    code = """import os, threading
threading.Thread(target=os.execv, args=("/bin/true", ["true"])).start()"""
    assert column(take_census(python(code))["programs"], "count") == {"true": 1}


@pytest.mark.parametrize("old_kernel", [False, True])
def test_a_ring_that_overflows_at_the_end_is_reported(old_kernel):
    times = mmap.PAGESIZE // 40
    options = {"pin": True, "ring_size": mmap.PAGESIZE, "old_kernel": old_kernel}
    report = take_census(repeat(times, "/bin/true"), drain=False, **options)
    assert 0 < column(report["programs"], "count")["true"] < times
    assert report["lost_records"] > 0


def test_rings_shrink_to_the_allowance_of_locked_memory():
    report = take_census("exec /bin/true", ring_size=2**30)
    assert column(report["programs"], "count") == {"true": 1}


def test_a_refusal_leaves_nothing_open():
    before = len(list(Path("/proc/self/fd").iterdir()))
    with pytest.raises(OSError, match="perf_event_open"):
        Census([min(os.sched_getaffinity(0)), 10**6])
    assert len(list(Path("/proc/self/fd").iterdir())) == before


def test_processes_whose_exit_went_unseen_do_not_pile_up():
    census = Census.__new__(Census)
    vars(census).update(_tally=Tally(), _readers=[], _early=[], _sweep_at=census_module._MIN_SWEEP)
    beyond_pid_max = 2**22 + 1
    for pid in (os.getpid(), *range(beyond_pid_max, beyond_pid_max + 5000)):
        census._tally.executed(0, pid, "lost")
    census.drain()
    assert census._tally.pids() == {os.getpid()}
    assert column(census._tally.programs(), "count") == {"lost": 5001}


def test_cheap_names_are_folded_and_nothing_is_dropped():
    tally, names = Tally(), 25 * MAX_PROGRAMS
    for n in range(names):
        tally.executed(0, 7, f"p{n}")
        tally.cpu_time[7] += (names - n) * SECOND
        tally.exited(SECOND, 7, 7)
        assert len(tally._totals) <= 10 * MAX_PROGRAMS
    programs = tally.programs()
    assert [p["name"] for p in programs] == [*(f"p{n}" for n in range(MAX_PROGRAMS)), OTHERS]
    assert sum(p["count"] for p in programs) == names
    assert sum(p["lifetime_seconds"] for p in programs) == names
    assert sum(p["cpu_seconds"] for p in programs) == names * (names + 1) / 2


def test_missing_records_lose_no_process_that_was_seen():
    tally = Tally()
    tally.executed(0, 7, "exit lost")
    tally.forked(SECOND, 7, 7, parent=99)
    tally.exited(3 * SECOND, 7, 7)
    tally.exited(3 * SECOND, 8, 8)
    tally.cpu_time[9] += SECOND
    assert tally.programs() == [
        {"name": UNKNOWN, "count": 3, "cpu_seconds": 1, "lifetime_seconds": 2},
        {"name": "exit lost", "count": 1, "cpu_seconds": 0, "lifetime_seconds": 0},
    ]
