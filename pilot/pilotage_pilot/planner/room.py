"""What of the slot is reserved, and for whom."""

from collections.abc import Sequence

from pilotage_common.resources import Resources
from pilotage_common.spec import Pinning
from pilotage_pilot.planner.placement import Placer
from pilotage_pilot.planner.tenants import Tenant
from pilotage_pilot.planner.topology import Cpu


class Room:
    def __init__(
        self, capacity: Resources, cpus: Sequence[Cpu], gpus: Sequence[str], pinning: Pinning
    ) -> None:
        """With no `cpus`, cores are counted but nothing is pinned."""
        self.free = capacity
        self._placer = Placer(cpus) if cpus else None
        self._gpus = list(gpus)
        self._pinning = pinning

    def reserve(self, tenant: Tenant) -> None:
        self.free -= tenant.resources
        if wanted := tenant.resources.gpus:
            tenant.gpus, self._gpus = tuple(self._gpus[:wanted]), self._gpus[wanted:]
        self._place(tenant)

    def release(self, tenant: Tenant) -> None:
        if tenant.suspended:
            self.free -= Resources(cores=tenant.resources.cores)
        self.free += tenant.resources
        self._gpus += tenant.gpus
        self._unplace(tenant)

    def lend_cores(self, tenant: Tenant) -> None:
        self.free += Resources(cores=tenant.resources.cores)
        self._unplace(tenant)

    def reclaim_cores(self, tenant: Tenant) -> None:
        self.free -= Resources(cores=tenant.resources.cores)
        self._place(tenant)

    def _place(self, tenant: Tenant) -> None:
        policy = tenant.pinning or self._pinning
        if self._placer and policy is not Pinning.NONE:
            tenant.own_cpus = self._placer.take(tenant.resources.cores, policy)
        tenant.cpus = tenant.own_cpus

    def _unplace(self, tenant: Tenant) -> None:
        if self._placer and tenant.own_cpus:
            self._placer.release(tenant.own_cpus)
            tenant.own_cpus = ()
