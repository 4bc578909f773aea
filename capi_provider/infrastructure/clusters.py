"""Reconciles SluiceClusters. There is nothing to build, only failure domains to publish."""

from collections.abc import Collection, Iterable

from sluice.core import names
from sluice.core.control.reconciling import ClusterReconciler, intent
from sluice.core.control.runtime import Runtime
from sluice.core.resources import infrastructure
from sluice.core.resources.infrastructure import FailureDomain, Initialization, SluiceCluster
from sluice.core.resources.sites import Site


class InfrastructureReconciler(ClusterReconciler[SluiceCluster]):
    model = SluiceCluster
    uses_finalizer = False

    def __init__(self, runtime: Runtime) -> None:
        super().__init__(runtime)
        self._sites = runtime.store(Site.KIND)
        runtime.watch(Site.KIND, self.queue, self.store.keys_beside, intent)

    def manages(self, resource: SluiceCluster) -> bool:
        external = names.MANAGED_BY_ANNOTATION in resource.metadata.annotations
        return not external and super().manages(resource)

    async def reconcile(self, resource: SluiceCluster) -> None:
        self.cluster(resource)
        sites = self._sites.models(Site, resource.key.namespace)
        domains = failure_domains(sites, resource.spec.control_plane_sites or ())
        resource.status.failure_domains = domains or None
        resource.status.initialization = Initialization(provisioned=True)
        resource.set_condition("Ready", True, "Provisioned")


def failure_domains(sites: Iterable[Site], for_control: Collection[str]) -> list[FailureDomain]:
    """No site holds a control plane unasked.

    A control-plane provider spreads its Machines over all that may, and then waits for a Host
    there. So a new Site could otherwise stall a rollout, or stretch etcd over a slow link.
    """
    # With or without a Site, as a name that was dropped would let the Machines go anywhere.
    found = {name: FailureDomain(name=name, control_plane=True) for name in for_control}
    for site in sites:
        if not site.deleting:
            domain = found.setdefault(site.key.name, FailureDomain(name=site.key.name))
            for driver in site.spec.driver.to_json() if site.spec.driver else ():
                domain.attributes = {"driver": driver}
    ranked = sorted(found.values(), key=lambda domain: (not domain.control_plane, domain.name))
    return ranked[: infrastructure.MAX_FAILURE_DOMAINS]
