"""The monitor beside the real scheduler, on a virtual clock."""

import asyncio
from datetime import date
from itertools import pairwise

import pytest

from pilotage_central.metrics import MOST_SITES, Metrics
from pilotage_central.monitor.accounting import Question, report
from pilotage_central.monitor.core import Monitor
from pilotage_central.monitor.history import History
from pilotage_central.monitor.nodes import Curve, Nodes
from pilotage_central.monitor.survey import Survey
from pilotage_central.scheduler.controls import drain
from pilotage_central.store.journal import Journal
from pilotage_central.web.grid_pages import shares
from pilotage_common.api import Role, User
from pilotage_common.control import DrainRequest, Extent
from pilotage_common.messages import Requeue
from pilotage_common.monitoring import Idle
from pilotage_common.resources import Resources
from pilotage_common.results import Ending
from pilotage_common.states import Fault, Reason
from pilotage_common.units import DAY, GB, HOUR, MINUTE, TB
from support.scheduling import FAILURE, Grid, at_once
from support.web import metric

PREEMPTED = Ending(Reason.MEMORY, Fault.JOB, "Preempted.")


class WatchedGrid(Grid):
    def __init__(self):
        super().__init__()
        self.metrics = Metrics()
        self.monitor = Monitor(self.scheduler, Journal(self.store), self.metrics, lambda: self.now)
        flush = self.scheduler.flush

        def flush_and_record(now):
            changes, outbox = flush(now)
            self.monitor.record(changes, batch := {})
            at_once(self.store.commit(batch))
            return changes, outbox

        self.scheduler.flush = flush_and_record

    def report(self, reader=None, **question):
        return asyncio.run(
            report(self.store, reader or User("a", Role.ADMIN), Question(**question))
        )


def survey_of(grid):
    survey = Survey(grid.now)
    list(survey.steps(grid.scheduler, Nodes()))
    return survey


def test_totals_hold_retried_preempted_lost_and_guest_attempts():
    grid = WatchedGrid()
    node, id = grid.pilot(cores=2, memory=64 * GB), grid.submit(cores=2, retries=1, memory=GB)
    node.finish(None, FAILURE, seconds=10, cpu=0.5)
    node.finish(None, PREEMPTED, seconds=20, memory=2 * GB, requeue=Requeue.MORE_MEMORY)
    node.disconnect()
    grid.advance(40)
    second = grid.pilot("q", cores=2, memory=64 * GB, site="B")
    guest = grid.submit(owner="bo", group="cms")
    second.offer(guests=Resources(1, GB, GB))
    second.finish(f"{guest}.0", seconds=7)
    second.finish(seconds=80)

    attempts = [each for job in (id, guest) for each in grid.job(f"{job}.0").attempts]
    total = grid.report().total
    assert (total.jobs, total.attempts, total.preempted_attempts) == (2, len(attempts), 1)
    assert total.cpu_seconds == sum(each.result.usage.cpu_seconds for each in attempts) == 217
    assert (total.core_seconds, total.wasted_core_seconds) == (2 * 150 + 7, 2 * 70)
    assert (total.guest_cpu_seconds, total.normalised_seconds) == (7, 3070)
    assert {row.site: row.attempts for row in grid.report(by=["site"]).rows} == {"A": 3, "B": 2}
    assert grid.report(User("boss", manages=("cms",))).total.cpu_seconds == 7
    text = grid.metrics.text(Survey(), True)
    assert metric(text, "pilotage_preempted_core_seconds_total", reason="memory") == 40
    assert metric(text, "pilotage_cpu_seconds_total") == 217


def test_attempts_are_booked_on_the_day_they_end():
    grid = WatchedGrid()
    node, _ = grid.pilot(), grid.submit(count=3)
    node.finish()
    grid.advance(DAY)
    node.finish()
    node.finish()
    days = {row.period: row.jobs for row in grid.report(period="day").rows}
    assert days == {"1970-01-12": 1, "1970-01-13": 2}
    assert grid.report(until=date(1970, 1, 12)).total.jobs == 1
    assert [row.period for row in grid.report(period="week").rows] == ["1970-W03"]


@pytest.mark.parametrize(
    ("policy", "jobs", "cause"),
    [
        ("", {"count": 1}, Idle.NO_DEMAND),
        ("", {"count": 2, "disk": TB}, Idle.DISK),
        ("", {"count": 1, "ttl": DAY}, Idle.TIME_LEFT),
        ("", {"count": 2, "cores": 3}, Idle.RESERVATION),
        ("reserve_fraction = 0", {"count": 2, "cores": 3}, Idle.TOO_FEW),
        ("reserve_fraction = 0", {"count": 2, "memory": 7 * GB}, Idle.MEMORY),
        ("max_running = 1", {"count": 2}, Idle.LIMIT),
        ("", {"sites": ("elsewhere",), "memory": TB}, Idle.NO_DEMAND),
    ],
)
def test_idle_cores_are_put_down_to_their_cause(policy, jobs, cause):
    grid = Grid(policy)
    node = grid.pilot(cores=4, lifetime=HOUR)
    grid.submit(**jobs)
    total = survey_of(grid).total
    assert (total.idle, total.allocated) == ({cause: node.free().cores}, 4 - node.free().cores)


def test_a_drained_site_is_closed_and_its_queue_is_counted():
    grid = Grid()
    grid.pilot(cores=4)
    drain(grid.scheduler, DrainRequest(Extent.SITE, "A"), "admin")
    grid.submit(count=5, sites=("A",))
    grid.advance(30)
    survey = survey_of(grid)
    queue = survey.queues["default", "a"]
    assert (survey.total.idle, queue.waiting, queue.oldest_seconds) == ({Idle.CLOSED: 4}, 5, 30)


def test_labels_are_bounded_and_lose_nothing():
    grid = Grid()
    for number in range(MOST_SITES + 9):
        grid.pilot(str(number), site=f'site "{number}"')
    text = Metrics().text(survey_of(grid), True)
    assert metric(text, "pilotage_offered_cores") == MOST_SITES + 9
    assert metric(text, "pilotage_offered_cores", site="other") == 9


def test_shares_show_target_against_actual():
    grid = Grid("[users.ann]\nshare = 3")
    for owner in ("ann", "bo"):
        grid.submit(count=20, owner=owner)
    grid.pilot(cores=8)
    rows = [(row.account, row.target, row.actual) for row in shares(grid.scheduler)]
    assert rows == [("user ann", 0.75, 0.75), ("user bo", 0.25, 0.25)]


def test_a_day_of_history_is_stored_and_no_more():
    grid = Grid()

    class AtOnce:
        def write(self, rows):
            at_once(grid.store.commit(rows))

    history = History(AtOnce())
    for now in range(0, 2 * DAY, 30):
        history.outcomes[None, None, "A"] += 1
        history.add(Survey(now))
    assert (len(grid.store.rows), history.last_hour().total()) == (DAY // MINUTE, 120)
    restarted = History(AtOnce())
    at_once(restarted.load(grid.store))
    points = restarted.points(DAY, 2 * DAY)
    assert points[-1].time - points[0].time > 23 * HOUR
    assert {point.succeeded for point in points} == {2}


def test_a_long_jobs_curve_stays_small_and_spans_its_life():
    curve = Curve(1)
    for seconds in range(MINUTE, 2 * DAY + 1, MINUTE):
        curve.add(seconds, seconds / 2, GB)
    times = [time for time, _, _ in curve.points()]
    assert 20 <= len(times) <= 40
    assert (times[0], times[-1]) == (MINUTE, 2 * DAY)
    assert max(later - time for time, later in pairwise(times)) < 4 * HOUR
