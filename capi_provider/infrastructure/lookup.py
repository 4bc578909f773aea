"""Finds the machine that a name on the command line means."""

from capi_provider.infrastructure.ssh import Target
from sluice import names
from sluice.errors import SluiceError
from sluice.kube.client import Client
from sluice.kube.credentials import Credentials
from sluice.resources import kinds
from sluice.resources.hosts import Host
from sluice.resources.infrastructure import SluiceMachine
from sluice.resources.kinds import Json, Key


async def target(credentials: Credentials, key: Key) -> Target:
    """A Host of that name or, failing that, the oldest controller of that Cluster."""
    async with Client(credentials) as api:
        body = await api.find(Host.KIND, key) or await _controller(api, key)
        return await Target.of(api, Host.model_validate(body))


async def _controller(api: Client, cluster: Key) -> Json:
    if await api.find(kinds.CLUSTER, cluster) is None:
        raise SluiceError(
            f"Namespace {cluster.namespace} has no Host or Cluster named {cluster.name!r}. "
            "`kubectl get hosts,clusters` lists them."
        )
    selector = f"{names.CLUSTER_NAME_LABEL}={cluster.name},{names.CONTROL_PLANE_LABEL}"
    bodies = await api.items(SluiceMachine.KIND, cluster.namespace, labelSelector=selector)
    machines = map(SluiceMachine.model_validate, bodies)
    for machine in sorted(machines, key=lambda m: (m.deleting, m.metadata.creation_timestamp)):
        if machine.spec.host and machine.spec.provider_id:
            return await api.get(Host.KIND, cluster.sibling(machine.spec.host.name))
    raise SluiceError(
        f"Cluster {cluster.name} has no controller on a Host yet. Name a Host instead."
    )
