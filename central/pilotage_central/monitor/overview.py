"""The grid at a glance, and what in it needs attention."""

from collections import Counter
from collections.abc import Iterator
from heapq import nlargest
from itertools import islice
from textwrap import shorten
from urllib.parse import quote

from pilotage_central.auth.accounts import may_control
from pilotage_central.monitor.history import Outcome
from pilotage_central.monitor.survey import Survey
from pilotage_central.scheduler.records import SubmissionRecord
from pilotage_central.service import Central
from pilotage_common.api import User
from pilotage_common.monitoring import IDLE_WORDS, Failures, Idle, Notice, Overview
from pilotage_common.states import Fault, Reason, State
from pilotage_common.units import HOUR, counted, format_duration

_SHOWN_QUEUES, _SHOWN_OF_A_KIND = 20, 4
_NOTABLE_IDLE = 0.1  # of the cores
_NOTABLE_FAULTS, _LEAST_FAULTS = 0.1, 5  # of a site's attempts
_POOR_USE, _LEAST_CORES = 0.5, 16


async def overview(central: Central, user: User) -> Overview:
    survey, outcomes = await central.monitor.survey(), central.monitor.history.last_hour()
    kinds: Counter[tuple[Reason | None, Fault | None]] = Counter()
    for (reason, fault, _), attempts in outcomes.items():
        kinds[reason, fault] += attempts
    sources = (
        _about_central(central, survey),
        _about_pilots(survey),
        _about_sites(outcomes),
        _about_cores(survey),
        _about_stuck_submissions(survey, user),
        _about_failed_jobs(central, user),
    )
    notices = [notice for source in sources for notice in islice(source, _SHOWN_OF_A_KIND)]
    return Overview(
        time=survey.time,
        total=survey.total,
        sites=sorted(survey.sites.values(), key=lambda site: (-site.offered, site.site)),
        jobs=survey.jobs,
        queues=nlargest(_SHOWN_QUEUES, survey.queues.values(), key=lambda queue: queue.waiting),
        succeeded=kinds[None, None],
        failures=[Failures(why, fault, n) for (why, fault), n in kinds.most_common() if why],
        notices=sorted(notices, key=lambda notice: not notice.serious),
    )


def _about_central(central: Central, survey: Survey) -> Iterator[Notice]:
    if not central.journal.healthy:
        yield Notice(True, "Central cannot write to its store, so no job starts or ends.", "")
    if (waiting := survey.jobs[State.WAITING]) and not survey.total.pilots:
        yield Notice(True, f"No pilot is connected for {counted(waiting, 'waiting job')}.", "sites")


def _about_pilots(survey: Survey) -> Iterator[Notice]:
    for state, words in {"quarantined": "in quarantine", "away": "cut off from central"}.items():
        if pilots := sum(n for (each, _), n in survey.pilot_kinds.items() if each == state):
            yield Notice(True, f"{counted(pilots, 'pilot')} {words}.", f"sites?state={state}")


def _about_sites(outcomes: Counter[Outcome]) -> Iterator[Notice]:
    ended, faults = Counter[str](), Counter[str]()
    for (reason, fault, site), attempts in outcomes.items():
        ended[site] += attempts
        faults[site] += attempts * (fault not in (None, Fault.JOB) and reason is not Reason.EVICTED)
    for site, number in faults.most_common():
        if number >= max(_LEAST_FAULTS, _NOTABLE_FAULTS * ended[site]):
            text = (
                f"At {site}, {number:,} of {ended[site]:,} attempts in the last hour failed "
                "through no fault of the job."
            )
            yield Notice(True, text, f"sites?site={quote(site, safe='')}")


def _about_cores(survey: Survey) -> Iterator[Notice]:
    total = survey.total
    for cause, cores in total.idle.items():
        if cause not in (Idle.NO_DEMAND, Idle.CLOSED) and cores >= _NOTABLE_IDLE * total.offered:
            yield Notice(False, f"{counted(cores, 'core')} idle: {IDLE_WORDS[cause]}.", "sites")
    if total.allocated >= _LEAST_CORES and total.used < _POOR_USE * total.allocated:
        text = f"Jobs use only {total.used / total.allocated:.0%} of the cores that they hold."
        yield Notice(False, text, "accounting")


def _about_stuck_submissions(survey: Survey, user: User) -> Iterator[Notice]:
    for record in sorted(survey.stuck, key=lambda each: (not each.hold, -each.id)):
        if may_control(user, record):
            quiet = format_duration(max(0.0, survey.time - record.tally.active_at))
            what = "is paused: its first jobs failed" if record.hold else f"has waited {quiet}"
            yield Notice(bool(record.hold), f"{_named(record)} {what}.", f"jobs/{record.id}")


def _about_failed_jobs(central: Central, user: User) -> Iterator[Notice]:
    for trouble in reversed(central.monitor.failing.values()):
        record, failed = trouble.record, trouble.record.counts[State.FAILED]
        if failed and central.now() - trouble.time < HOUR and may_control(user, record):
            message = shorten(trouble.message[:1000].partition(". ")[0], 160, placeholder="...")
            text = (
                f"{_named(record)}: {counted(failed, 'job')} failed. {message.removesuffix('.')}."
            )
            yield Notice(False, text, f"jobs/{record.id}")


def _named(record: SubmissionRecord) -> str:
    return f"Submission {record.id}" + (record.name and f" ({record.name[:60]})")
