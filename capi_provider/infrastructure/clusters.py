"""Reconciles SluiceClusters. The Hosts exist already, so there is nothing to build."""

from sluice import names
from sluice.control.reconciling import ClusterReconciler
from sluice.resources.infrastructure import Initialization, SluiceCluster


class InfrastructureReconciler(ClusterReconciler[SluiceCluster]):
    model = SluiceCluster
    uses_finalizer = False

    def manages(self, resource: SluiceCluster) -> bool:
        external = names.MANAGED_BY_ANNOTATION in resource.metadata.annotations
        return not external and super().manages(resource)

    async def reconcile(self, resource: SluiceCluster) -> None:
        self.cluster(resource)
        resource.status.initialization = Initialization(provisioned=True)
        resource.set_condition("Ready", True, "Provisioned")
