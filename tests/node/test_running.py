"""What a job gets from its pilot, and what comes back."""

import os
import shutil
import signal
import uuid

import psutil
import pytest

from support.grid import until
from support.pilots import processes_with, start_pilot

CORES = len(os.sched_getaffinity(0))
two_cores = pytest.mark.skipif(CORES < 2, reason="this machine has one core")

# 600 children of 10 ms, a third of them orphaned. It prints what their own clocks add up to.
FORK_STORM = r"""
#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
static double own(void) {
    struct timespec t;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}
int main(int argc, char **argv) {
    int clocks[2], children = argc > 1 ? 100 : 600;
    double total = 0, one;
    if (pipe(clocks)) return 1;
    if (argc > 1) signal(SIGCHLD, SIG_IGN);
    for (int i = 0; i < children; i++) {
        if (!fork()) {
            if (i % 3 || !fork()) while (own() < 0.010) {}
            one = own();
            _exit(write(clocks[1], &one, sizeof one) < 0);
        }
        for (int n = i % 3 ? 1 : 2; n--; total += one)
            if (read(clocks[0], &one, sizeof one) < 0) return 1;
        wait(NULL);
    }
    printf("%f\n", total + own());
}
"""


def marker():
    """A long time to sleep, by which a process can be found."""
    return f"9999.{uuid.uuid4().int % 10**12}"


def stubborn_family(seconds):
    return (
        f"setsid sleep {seconds} & (sleep {seconds} &) ; "
        f"(trap '' TERM; exec setsid sleep {seconds}) & sleep 0.2; echo ready"
    )


def test_cpu_time_counts_short_lived_and_orphaned_processes(node, compile_c):
    [job] = node.wait(node.submit(f"exec {compile_c(FORK_STORM, node.scratch)}"))
    own_clocks = float(node.output(job.id))
    assert own_clocks > 6
    assert 0.99 <= job.cpu_seconds / own_clocks <= 1.05


def test_cpu_time_counts_children_that_the_kernel_discards(node, compile_c):
    if int(open("/proc/sys/kernel/perf_event_paranoid").read()) > 2:  # noqa: SIM115
        pytest.skip("this kernel allows users no perf events")
    [job] = node.wait(node.submit(f"exec {compile_c(FORK_STORM, node.scratch)} ignoring"))
    assert job.cpu_seconds >= 0.9 * float(node.output(job.id))


@two_cores
def test_jobs_have_their_own_cpus_folders_and_thread_counts(node):
    meet = node.scratch / marker()
    script = (
        f"echo >> {meet}; until [ $(wc -l < {meet}) = 2 ]; do sleep 0.05; done;"
        "echo $(grep Cpus_allowed_list /proc/self/status | cut -f2) $PWD $OMP_NUM_THREADS"
    )
    jobs = node.wait(node.submit(script, "Count = 2; Oversubscribe = false;"))
    cpus, folders, threads = zip(*(node.output(job.id).split() for job in jobs), strict=True)
    assert all(each.isdigit() for each in cpus)
    assert (len(set(cpus)), len(set(folders)), threads) == (2, 2, (b"1", b"1"))


def test_a_job_finds_nothing_of_the_job_before(node):
    script = (
        "ls -A . ..; cat stderr; stat -c %a . stdout; case $PILOTAGE_JOB_INDEX in "
        "1) touch left;; 3) touch ../left;; 5) chmod 500 .;;"
        "7) echo x >&2;; 9) chmod 0 stderr;; esac"
    )
    jobs = node.wait(node.submit(script, 'Count = 12; CPUCores = "all";'))
    for job in jobs:
        expected = f".:\nstderr\nstdout\n\n..:\njob-{job.id}\n700\n600\n"
        assert node.output(job.id).decode() == expected


def test_the_environment_comes_from_an_allow_list(node):
    [job] = node.wait(node.submit("env", 'Environment = {"MINE=a b"};'))
    variables = dict(line.split("=", 1) for line in node.output(job.id).decode().splitlines())
    assert (variables["MINE"], variables["PILOTAGE_JOB_ID"]) == ("a b", job.id)
    assert not {"SITE_SECRET", "PILOTAGE_PROFILE", "PYTHONPATH"} & variables.keys()


def test_a_job_inherits_no_descriptor_and_no_ignored_signal(node):
    [job] = node.wait(node.submit("ls /proc/$$/fd; exec grep -E 'Sig(Ign|Blk)' /proc/self/status"))
    *descriptors, _, blocked, _, ignored = node.output(job.id).split()
    standard_signals = 2**31 - 1  # glibc keeps two above them for itself
    assert descriptors == [b"0", b"1", b"2"]
    assert (int(blocked, 16) | int(ignored, 16)) & standard_signals == 0


def test_no_process_outlives_its_job(node):
    seconds = marker()
    [job] = node.wait(node.submit(stubborn_family(seconds)))
    assert (job.state, processes_with(seconds)) == ("done", [])


def test_ttl_brings_term_then_kill_and_the_output(node):
    seconds = marker()
    script = f"trap 'echo warned' TERM; {stubborn_family(seconds)}; while :; do sleep 0.1; done"
    [job] = node.wait(node.submit(script, "TTL = 2;"))
    assert (job.state, job.reason, job.fault) == ("failed", "ttl", "job")
    assert (node.output(job.id), processes_with(seconds)) == (b"ready\nwarned\n", [])


def test_a_job_that_exits_0_when_killed_is_still_killed(node):
    id = node.submit("trap 'echo bye; exit 0' TERM; echo ready; while :; do sleep 0.1; done")
    until(lambda: node.output(id))
    node.client.kill(id)
    assert (node.wait(id)[0].state, node.output(id)) == ("killed", b"ready\nbye\n")


def test_output_is_bytes_and_keeps_head_and_tail(node):
    script = r"printf 'head\377\000'; head -c 600000000 /dev/zero; sleep 1.5; du -m stdout >&2"
    [job] = node.wait(node.submit(script + "; printf tail; exit 3"))
    output = node.output(job.id)
    assert (job.reason, job.exit_code) == ("exit_code", 3)
    assert output.startswith(b"head\xff\0")
    assert output.endswith(b"\0tail")
    assert b"left out" in output
    assert len(output) < 2**20 + 100
    assert int(node.output(job.id, "stderr").split()[0]) < 400


@pytest.mark.parametrize(
    ("content", "reason", "words"),
    [
        ("echo no first line", None, ""),
        ("#!/bin/sh\r\necho hello\r\n", "start", "CRLF"),
        ("#!/bin/sh\nkill -SEGV $$", "signal", "signal 11"),
    ],
)
def test_scripts_as_people_write_them(node, tmp_path, content, reason, words):
    (tmp_path / "run.sh").write_bytes(content.encode())
    (tmp_path / "job.jdl").write_text('Executable = "run.sh"; InputSandbox = {"run.sh"};')
    [job] = node.wait(node.client.submit(tmp_path / "job.jdl").id)
    assert (job.reason, words in job.message) == (reason, True)


def test_a_missing_program_is_the_jobs_fault(node):
    [job] = node.wait(node.client.submit_text('Executable = "no-such-program";').id)
    assert (job.reason, job.fault, job.attempts) == ("start", "job", 1)
    assert "no-such-program" in job.message


def test_the_census_names_every_short_process(node):
    script = "i=0; while [ $i -lt 2000 ]; do /bin/true; i=$((i + 1)); done"
    [job] = node.wait(node.submit(script, "Profile = true;"))
    census = node.client.profile(job.id).census
    if "refuses perf" in census.unseen:
        pytest.skip("this kernel allows users no perf events")
    assert {each.name: each.count for each in census.programs} == {"true": 2000, "sh": 1}
    assert "2,000 runs of `true`" in node.cli("profile", job.id).stdout


@pytest.mark.parametrize("namespaces", [True, False])
def test_a_killed_pilot_leaves_no_process_and_no_folder(new_grid, namespaces):
    grid, seconds = new_grid(), marker()
    pilot = start_pilot(grid, namespaces=namespaces)
    id = grid.submit(f"{stubborn_family(seconds)}; wait")
    until(lambda: grid.output(id))
    assert len(processes_with(seconds)) >= 3
    pilot.crash()
    until(lambda: not processes_with(seconds) and not any(pilot.workdir.iterdir()))


def test_a_job_that_kills_its_runner_leaves_no_process(new_grid):
    grid, seconds = new_grid(site_retries=1), marker()
    start_pilot(grid, namespaces=False)
    [job] = grid.wait(grid.submit(f"{stubborn_family(seconds)}; kill -9 $PPID; wait"))
    assert (job.reason, job.attempts) == ("lost", 2)
    until(lambda: not processes_with(seconds))
    assert grid.wait(grid.submit("true"))[0].state == "done"


@pytest.mark.parametrize("whole_slot", [False, True])
def test_sigterm_hands_jobs_back_with_their_output(new_grid, whole_slot):
    grid, seconds = new_grid(), marker()
    pilot = start_pilot(grid)
    id = grid.submit(
        f"echo try $PILOTAGE_ATTEMPT; [ $PILOTAGE_ATTEMPT = 2 ] || exec sleep {seconds}"
    )
    until(lambda: grid.output(id))
    for pid in processes_with(seconds) if whole_slot else ():
        os.kill(pid, signal.SIGTERM)
    assert pilot.stop() == 0
    assert grid.client.status(id).counts["waiting"] == 1
    start_pilot(grid)
    [job] = grid.wait(id)
    assert (job.state, job.attempts) == ("done", 2)
    assert grid.cli("logs", job.id, "--attempt", 1).stdout == "try 1\n"


def test_a_job_cut_off_by_the_pilots_end_needs_more_time_and_no_retry(new_grid):
    grid = new_grid(site_retries=0)
    id = grid.submit("sleep 600")
    pilot = start_pilot(grid, "--lifetime=4s")
    assert pilot.wait(60) == 0
    assert "out of time" in pilot.log
    start_pilot(grid, "--lifetime=4s")
    until(lambda: "of time" in " ".join(grid.client.why(id).lines))
    assert [(job.state, job.attempts) for job in grid.client.ps(id)] == [("waiting", 1)]


def test_an_idle_pilot_leaves(new_grid):
    grid = new_grid()
    pilot = start_pilot(grid, "--idle-timeout=1s")
    assert pilot.wait(60) == 0
    assert ("idle" in pilot.log, grid.client.pilots(), list(pilot.workdir.iterdir())) == (
        True,
        [],
        [],
    )


def test_results_wait_on_the_node_while_central_is_away(new_grid):
    grid = new_grid()
    start_pilot(grid, "--idle-timeout=3s")
    go, ran = grid.scratch / "go", grid.scratch / "ran"
    script = f"echo up; until [ -e {go} ]; do sleep 0.05; done; seq 100000 > big; echo >> {ran}"
    id = grid.submit(script, 'OutputSandbox = {"big"};')
    until(lambda: grid.output(id))
    grid.central.crash()
    go.touch()
    until(ran.exists)
    grid.start_central()
    assert [(job.state, job.attempts) for job in grid.wait(id)] == [("done", 1)]
    grid.client.fetch(id, grid.folder / "out")
    assert (grid.folder / "out/0/big").read_text().split()[-1] == "100000"


@pytest.mark.parametrize(
    "script",
    [
        "echo x > real; ln -s $PWD/real out/sub/file",
        "echo x > out/sub/file; chmod 0 out/sub/file out/sub",
    ],
)
def test_a_jobs_own_links_and_modes_do_not_hide_its_outputs(node, tmp_path, script):
    [job] = node.wait(node.submit(f"mkdir -p out/sub; {script}", 'OutputSandbox = "out";'))
    node.client.fetch(job.id, tmp_path)
    assert (job.state, (tmp_path / "0/out/sub/file").read_text()) == ("done", "x\n")


def test_a_folder_that_is_too_deep_fails_its_job_once(node):
    [job] = node.wait(node.submit(f"mkdir -p {'d/' * 1200}; echo made", 'OutputSandbox = "d";'))
    assert (job.reason, job.fault, job.attempts) == ("output", "job", 1)
    assert ("100 folders deep" in job.message, node.output(job.id)) == (True, b"made\n")


def test_streams_come_back_though_the_job_removed_them(node):
    [job] = node.wait(node.submit('echo before; rm -rf "$TMPDIR"/*; echo after'))
    assert node.output(job.id) == b"before\nafter\n"


def test_streams_that_clash_are_the_jobs_fault(node):
    [job] = node.wait(node.submit("true", 'StdOutput = "log"; StdError = "log/err";'))
    assert (job.reason, job.fault, job.attempts) == ("start", "job", 1)


def test_a_warning_sent_to_the_whole_slot_leaves_nothing_behind(new_grid):
    grid = new_grid()
    pilot = start_pilot(grid)
    id = grid.submit("echo up; exec sleep 600")
    until(lambda: grid.output(id))
    for process in [*psutil.Process(pilot.pid).children(recursive=True), pilot]:
        process.send_signal(signal.SIGUSR1)
    assert (pilot.wait(60), list(pilot.workdir.iterdir())) == (0, [])
    assert grid.client.status(id).counts["waiting"] == 1


def test_a_pilot_whose_folder_is_removed_hands_its_jobs_back(new_grid):
    grid = new_grid()
    pilot = start_pilot(grid)
    id = grid.submit("echo up; exec sleep 600")
    until(lambda: grid.output(id))
    shutil.rmtree(pilot.workdir)
    pilot.wait(60)
    assert grid.client.status(id).counts["waiting"] == 1
