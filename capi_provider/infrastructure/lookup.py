"""Finds the machine that a name on the command line means."""

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.remote.ssh import Target
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json, Key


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
