"""What must be true of the scheduler after every flush."""

from collections import Counter

from pytest import approx

from pilotage_central.scheduler.meters import Kind
from pilotage_common.states import FINAL_STATES, UNSTARTED, WITH_PILOT, State


def check_invariants(scheduler):
    queued = set()
    for submission in scheduler.workflow.submissions.values():
        _check_totals(submission)
        queued |= _should_be_queued(submission)
    _check_queue(scheduler, queued)
    _check_attempts(scheduler)
    _check_charges(scheduler)


def _check_totals(submission):
    counts = submission.record.counts
    assert sum(counts.values()) == submission.record.count
    assert min(counts.values()) >= 0
    assert submission.unfinished and submission.record.ended_at is None
    live = Counter(job.record.state for job in submission.live.values())
    for run in submission.runs:
        unrecorded = 0 if run.record.closure else run.unrecorded
        live[State.WAITING] += unrecorded
        own = sum(job.run is run for job in submission.live.values())
        assert run.record.unfinished == own + unrecorded
        parents = [submission.runs[dependency.part] for dependency in run.part.after]
        assert run.unfinished_parents == sum(bool(each.record.unfinished) for each in parents)
    assert +live == {state: n for state, n in counts.items() if n and state not in FINAL_STATES}


def _should_be_queued(submission):
    ready = [run for run in submission.runs if not run.unfinished_parents]
    if submission.record.hold:
        return set()
    jobs = submission.live_jobs(None, [State.WAITING])
    return {job for job in jobs if job.run in ready} | {
        run for run in ready if run.unrecorded and not run.record.closure
    }


def _check_queue(scheduler, queued):
    classes = scheduler.queue.classes.values()
    tickets = [t for each in classes for t in each.tickets if t[-1].ticket is t]
    assert {ticket[-1] for ticket in tickets} == queued
    assert all(ticket[-1].needs == ticket[3].needs for ticket in tickets)

    def reachable(account):
        assert account.order or account.active or account is scheduler.shares.root
        own = {job_class for _, job_class in account.order}
        return own.union(*map(reachable, account.active))

    assert reachable(scheduler.shares.root) == set(classes)
    waiting = Counter()
    for record in (each.record for each in scheduler.workflow.submissions.values()):
        waiting[record.owner, record.group] += sum(record.counts[state] for state in UNSTARTED)
    assert waiting == scheduler.workflow.waiting


def _check_attempts(scheduler):
    submissions = scheduler.workflow.submissions.values()
    placed = [job for each in submissions for job in each.live_jobs(None, WITH_PILOT)]
    assert scheduler.attempts == {job.attempt.token: job for job in placed}
    assert {(job.attempt.pilot, job.attempt.token) for job in placed} == {
        (id, token) for id, pilot in scheduler.pilots.items() for token in pilot.jobs
    }
    assert scheduler.dispatch.ahead.keys() <= scheduler.attempts.keys()
    for pilot in (*scheduler.matcher.open, *scheduler.matcher.reservations.held):
        assert pilot.connected and scheduler.pilots[pilot.record.id] is pilot
    for pilot in scheduler.pilots.values():
        assert all(each.job.record.state is State.SUSPENDED for each in pilot.preempted.values())


def _check_charges(scheduler):
    held, used, cores = Counter(), Counter(), Counter()
    for pilot in scheduler.pilots.values():
        cores[pilot.site] += pilot.record.info.capacity.cores
        for placement in pilot.jobs.values():
            held.update(dict.fromkeys(placement.job_class.account.chain, placement.cores))
            used.update(dict(placement.holdings))
    assert cores == scheduler.shares.cores_at
    accounts = scheduler.shares.accounts.values()
    assert held.keys() <= set(accounts)
    assert all(abs(account.held - held[account]) < 1e-6 for account in accounts)
    for meter, amount in used.items():
        assert meter.kind is Kind.SHORT_JOBS or meter.used == approx(amount)
