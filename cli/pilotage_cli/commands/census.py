"""`profile`: where one job's resources went."""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from pilotage import JobInfo, JobProfile
from pilotage_cli.options import command, id_argument
from pilotage_cli.session import Session
from pilotage_cli.text import Columns, duration, percent, size, table
from pilotage_common.results import Program
from pilotage_common.states import FINAL_STATES
from pilotage_common.units import GB, MINUTE

# A program is waste when it is started this often, and each run is this short.
_MANY_RUNS = 20
_SHORT_RUN_SECONDS = 0.5
_POOR_USE = 0.5  # of what was reserved


class Report(Struct, frozen=True):
    id: str
    job: JobInfo
    programs: list[Program]  # by CPU time
    findings: list[str]
    unseen: str


@command("pilotage profile 17.3")
@id_argument()
def profile(session: Session, id: str) -> None:
    """Show a job's use against its request, and the programs it ran.

    Programs are recorded for jobs with `Profile = true`.
    """
    session.answer(report(session.client.profile(id)), _lines)


def report(profile: JobProfile) -> Report:
    job, census = profile.job, profile.census
    programs = sorted(census.programs if census else (), key=lambda each: -each.cpu_seconds)
    if census:
        unseen = census.unseen
    elif job.state in FINAL_STATES:
        unseen = "no programs were recorded: that needs `Profile = true` in the job file"
    else:
        unseen = f"programs are listed once the job has ended, and it is {job.state}"
    return Report(job.id, job, programs, [*_waste(programs, job), *_idle_share(job)], unseen)


def _total_cpu(programs: Sequence[Program], job: JobInfo) -> float:
    return max(job.cpu_seconds or 0, sum(each.cpu_seconds for each in programs), 1e-9)


def _waste(programs: Sequence[Program], job: JobInfo) -> Iterator[str]:
    repeated = [
        each
        for each in programs
        if each.count >= _MANY_RUNS and each.lifetime_seconds / each.count < _SHORT_RUN_SECONDS
    ]
    for each in repeated[:3]:
        share = percent(each.cpu_seconds / _total_cpu(programs, job))
        yield (
            f"{each.count:,} runs of `{each.name}` took {share} of the CPU, and lived "
            f"{1000 * each.lifetime_seconds / each.count:.1f} ms each: give one run more to do."
        )
    if programs and not repeated:
        share = percent(programs[0].cpu_seconds / _total_cpu(programs, job))
        yield f"`{programs[0].name}` took {share} of the CPU, and no short program ran many times."


def _idle_share(job: JobInfo) -> Iterator[str]:
    if (job.wall_seconds or 0) < MINUTE:
        return  # too short to say what a real run needs
    if (job.cores or 0) > 1 and (job.cpu_efficiency or 0) < _POOR_USE:
        yield f"It used {percent(job.cpu_efficiency)} of {job.cores} cores: ask for fewer."
    if (job.memory_bytes or 0) * _POOR_USE > max(job.peak_memory_bytes or 0, GB):
        used, reserved = size(job.peak_memory_bytes), size(job.memory_bytes)
        yield f"It used {used} of {reserved}: with a lower `Memory` it would start sooner."


def _lines(report: Report) -> Iterator[str]:
    job, total = report.job, _total_cpu(report.programs, report.job)
    yield f"{job.id} ({job.name}): {job.state}"
    if job.wall_seconds is not None:
        cpu = f"{duration(job.cpu_seconds)} in {duration(job.wall_seconds)}"
        yield f"CPU     {cpu}, {percent(job.cpu_efficiency)} of {job.cores} reserved"
        yield f"Memory  {size(job.peak_memory_bytes)} of {size(job.memory_bytes)} reserved"
        yield f"Disk    {size(job.peak_disk_bytes)} of {size(job.disk_bytes)} reserved"
        yield f"I/O     {size(job.read_bytes)} read, {size(job.written_bytes)} written"
    columns: Columns[Program] = {
        "PROGRAM": lambda each: each.name,
        "RUNS": lambda each: f"{each.count:,}",
        "CPU": lambda each: duration(each.cpu_seconds),
        "SHARE": lambda each: percent(each.cpu_seconds / total),
        "LIFETIME": lambda each: duration(each.lifetime_seconds),
    }
    if report.programs:
        yield from ("", *table(report.programs, columns), "")
    yield from report.findings
    if report.unseen:
        yield f"Not seen: {report.unseen}"
