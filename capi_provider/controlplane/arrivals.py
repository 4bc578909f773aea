"""A control plane that `clusterctl move` has brought. Slurm runs, but every status is gone."""

import time

from capi_provider.controlplane.scope import Scope
from sluice.core import clock, names
from sluice.core.control.reconciling import Waiting
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.controlplane import SlurmControlPlane

# A worker that is down must not keep the others from being served.
_WORKERS_SECONDS = 60


def has_just_arrived(plane: SlurmControlPlane) -> bool:
    answered_before = plane.spec.control_plane_endpoint is not None
    return answered_before and plane.status.initialization is None and not plane.deleting


def require_addresses(scope: Scope) -> None:
    """Slurm must not hear of a part of its machines: a backup would be made the primary."""
    paused = scope.plane.status.condition("Paused")
    if paused is None or not has_just_arrived(scope.plane):
        return
    waited = time.time() - clock.parse_time(paused.last_transition_time or "")
    for member in scope.machines if waited < _WORKERS_SECONDS else scope.controllers:
        if member.provider_id and not member.provisioned and not member.deleting:
            message = (
                f"Slurm is left as it is until Machine {member.key.name} has its address again. "
                "If its machine is lost, delete the Machine."
            )
            raise Waiting("WaitingForAddresses", message, retry=1)


async def record_ages(api: Client, scope: Scope) -> None:
    for member in scope.controllers:
        if names.CREATED_ANNOTATION not in member.annotations:
            notes = {names.CREATED_ANNOTATION: member.created}
            await api.annotate(kinds.MACHINE, member.key, notes)
