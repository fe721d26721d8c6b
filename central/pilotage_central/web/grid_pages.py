"""What the pages about pilots, shares and CPU models show."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from math import exp, sqrt

from msgspec import Struct

from pilotage_central import views
from pilotage_central.auth.accounts import may_control
from pilotage_central.monitor.nodes import Node
from pilotage_central.monitor.survey import PilotRow, Survey, pilot_row
from pilotage_central.scheduler.core import Scheduler
from pilotage_central.scheduler.pilots import Placement
from pilotage_central.scheduler.shares import Account
from pilotage_central.service import Central
from pilotage_common.api import JobInfo, User
from pilotage_common.control import CpuFactor
from pilotage_common.errors import NotFoundError
from pilotage_common.messages import CpuPlace
from pilotage_common.states import State

_ROWS, _MOST_ACCOUNTS, _MOST_OCCUPANTS = 50, 300, 2000


class PilotPage(Struct, frozen=True):
    rows: list[PilotRow]
    matches: int
    next: int | None


class Occupant(Struct, frozen=True):
    job: JobInfo | None  # None: it is someone else's
    cores: int
    memory: int  # reserved
    guest: bool
    suspended: bool
    cpus: tuple[int, ...]  # empty if it is not pinned


class PastPreemption(Struct, frozen=True):
    time: float
    job: str | None  # None: it is someone else's
    message: str


class NodeView(Struct, frozen=True):
    pilot: PilotRow
    cpu_model: str
    closed_because: str
    cpus: tuple[CpuPlace, ...]
    occupants: list[Occupant]
    preemptions: list[PastPreemption]


class ShareRow(Struct, frozen=True):
    account: str
    depth: int
    weight: float
    target: float  # of the cores in use, if those who want cores could all use them
    actual: float
    cores: float
    recent_cores: float
    waiting: bool


class CpuRow(Struct, frozen=True):
    cpu: CpuFactor
    cores: int  # on offer now


def pilots(survey: Survey, site: str, state: str, text: str, start: int) -> PilotPage:
    site, text = site.lower(), text.lower()
    rows = [
        row
        for row in survey.pilots
        if state in ("", row.state)
        and (not site or site == row.site.lower())
        and (text in row.host or text in row.id)
    ]
    stop = start + _ROWS
    return PilotPage(rows[start:stop], len(rows), stop if stop < len(rows) else None)


def node(central: Central, user: User, id: str) -> NodeView:
    if (pilot := central.scheduler.pilots.get(id)) is None:
        raise NotFoundError(f"pilot {id} has left, or never connected")
    nodes, now = central.monitor.nodes, central.now()
    known = nodes.by_id.get(id) or Node(pilot)
    seats = {seat.token: seat.cpus for seat in known.seats}
    present = [(token, each) for token, each in pilot.jobs.items() if not each.is_queued]
    return NodeView(
        pilot=pilot_row(pilot, nodes, now),
        cpu_model=pilot.cpu.name,
        closed_because=pilot.fence.reason if pilot.fence else "",
        cpus=known.cpus,
        occupants=[
            _occupant(each, seats.get(token, ()), user, now)
            for token, each in present[:_MOST_OCCUPANTS]
        ],
        preemptions=[
            PastPreemption(time, job if may_control(user, submission) else None, message)
            for time, job, submission, message in known.preemptions or ()
        ],
    )


def _occupant(placement: Placement, cpus: tuple[int, ...], user: User, now: float) -> Occupant:
    job, given = placement.job, placement.job.attempt.resources
    visible = may_control(user, job.submission.record)
    info = views.job_info(job.run, job.index, job.record, now, None) if visible else None
    suspended = job.record.state is State.SUSPENDED
    return Occupant(info, given.cores, given.memory, placement.is_guest, suspended, cpus)


def shares(scheduler: Scheduler) -> list[ShareRow]:
    """Each account comes before those inside it."""
    children: dict[Account | None, list[Account]] = defaultdict(list)
    for account in scheduler.shares.accounts.values():
        if account.stored:
            children[account.parent].append(account)
    held = sum(account.held for account in children[scheduler.shares.root])

    def rows(parent: Account, part: float) -> Iterator[ShareRow]:
        siblings = sorted(children[parent], key=lambda each: (-each.held, each.name))
        wanting = {each for each in siblings if each.jobs or each.active or each.order}
        weights = sum(each.share for each in wanting)
        for each in siblings[:_MOST_ACCOUNTS]:
            target = part * each.share / weights if each in wanting else 0
            rules = scheduler.policy.groups.get(each.name.removeprefix("group "))
            if rules and rules.pool_target and each in wanting:
                target = rules.pool_target
            actual, waiting = each.held / held if held else 0, bool(each.active or each.order)
            figures = each.share, target, actual, each.held, each.history
            yield ShareRow(each.name, len(each.chain) - 1, *figures, waiting)
            yield from rows(each, target)

    return list(rows(scheduler.shares.root, 1))


def cpus(scheduler: Scheduler) -> list[CpuRow]:
    cores: Counter[int] = Counter()
    for pilot in scheduler.pilots.values():
        cores[pilot.cpu.id] += pilot.record.info.capacity.cores
    return [
        CpuRow(
            CpuFactor(cpu.name, exp(-cpu.slowness), sqrt(cpu.variance), cpu.jobs, cpu.score),
            cores[cpu.id],
        )
        for cpu in sorted(scheduler.learning.cpus.values(), key=lambda cpu: cpu.slowness)
    ]
