"""The sentences with which `profile` points at waste."""

from pilotage import JobInfo, JobProfile, State
from pilotage_cli.commands.census import report
from pilotage_common.results import Census, Program
from pilotage_common.units import GB, HOUR


def findings(*programs, **figures):
    job = JobInfo("1.0", "job", State.DONE, **figures)
    return report(JobProfile(job, Census(programs))).findings


def test_many_short_runs_are_named_before_a_long_one():
    [found] = findings(Program("sim", 1, 82, 90), Program("grep", 4212, 18, 21), cpu_seconds=100)
    assert found.startswith("4,212 runs of `grep` took 18% of the CPU, and lived 5.0 ms each")


def test_many_long_runs_are_no_waste():
    [found] = findings(Program("sim", 50, 500, 500), cpu_seconds=500)
    assert "no short program" in found


def test_an_idle_reservation_is_named_unless_the_job_was_too_short_to_tell():
    idle = {"cores": 8, "cpu_efficiency": 0.125, "memory_bytes": 16 * GB, "peak_memory_bytes": GB}
    cores, memory = findings(wall_seconds=HOUR, **idle)
    assert "12% of 8 cores" in cores
    assert "1 GB of 16 GB" in memory
    assert findings(wall_seconds=5, **idle) == []
