"""What the pilot tells central for the dashboard, and how seldom."""

from pilotage_common.messages import CpuPlace, Seat
from pilotage_common.resources import Needs, Resources
from pilotage_common.units import GB
from pilotage_pilot.node_news import INTERVAL, NodeReporter
from pilotage_pilot.planner.core import Planner
from pilotage_pilot.planner.policy import Abilities, Policy
from pilotage_pilot.planner.tenants import Tenant
from pilotage_pilot.planner.topology import Cpu


def test_each_part_goes_only_when_central_lacks_it():
    cpus, abilities = [Cpu(0, 0, 0, 0, 0)], Abilities(owns_cpus=True)
    planner = Planner(Resources(1, GB, GB), cpus, (), Policy(), abilities, None)
    node = NodeReporter(planner, cpus)
    assert node.news(0).cpus == (CpuPlace(0, 0, 0, 0),)
    assert node.news(INTERVAL) is None

    planner.assign([job := Tenant(7, 1, Resources(1, GB, GB), Needs())], INTERVAL)
    assert node.news(INTERVAL + 1) is None
    placed = node.news(2 * INTERVAL)
    assert (placed.seats, placed.cpus) == ((Seat(7, (0,)),), ())

    job.cpu_seconds = INTERVAL / 2
    busy = node.news(3 * INTERVAL)
    assert (busy.cores_used, busy.seats) == (0.5, None)

    node.reconnect()
    again = node.news(4 * INTERVAL)
    assert again.cpus and again.seats
