"""Looks at the live pool for a plan: through its Balancer, through another, or with none."""

from typing import NamedTuple

from balancer.live import observing
from balancer.live.inventory import Inventory
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.resources.balancers import Balancer, BalancerSpec, GroupTerms
from sluice.core.resources.base import Metadata
from sluice.core.resources.bridges import SlurmBridge
from sluice.core.resources.pods import PodPolicy


class Look(NamedTuple):
    observation: observing.Observation
    spec: BalancerSpec
    """With the rules that are in force."""
    acting: bool
    """This Balancer exists, and moves hosts."""
    pod_policy: PodPolicy | None
    """Of the first Slurm cluster."""
    notes: list[str]


async def look(api: Client, namespace: str, wanted: str | BalancerSpec | None = None) -> Look:
    """`wanted` is a Balancer's name, or the spec of one that does not exist.

    By default it is the namespace's only one, or else one with the defaults over every group.
    """
    notes, real = [], None
    if isinstance(wanted, BalancerSpec):
        spec = wanted
    elif real := await _find(api, namespace, wanted):
        spec = real.spec.model_copy(update={"rules": real.status.accepted_rules})
    else:
        spec = await over_every_group(api, namespace)
        notes.append("There is no Balancer. One with the defaults and no bounds is imagined.")
    # One that only recommends is no rival to those that exist.
    imagined = spec.model_copy(update={"mode": "Recommend"})
    balancer = real or Balancer(metadata=Metadata(name="plan", namespace=namespace), spec=imagined)
    observation = await observing.look(api, balancer)
    if not observation.snapshot.groups:
        raise SluiceError(" ".join(["No group can be balanced.", *observation.faults]))
    notes += [*observation.faults, *(wait.message for wait in observation.passed_over)]
    policy = None
    for queue in observation.queues[:1]:
        body = await api.find(SlurmBridge.KIND, queue.live_groups[0].cluster)
        policy = SlurmBridge.model_validate(body).spec.pods if body else None
    return Look(observation, spec, bool(real and spec.mode == "Act"), policy, notes)


async def _find(api: Client, namespace: str, name: str | None) -> Balancer | None:
    found = {b["metadata"]["name"]: b for b in await api.items(Balancer.KIND, namespace)}
    if name and name not in found:
        raise SluiceError(f"There is no file or Balancer {name!r}. See `kubectl get balancers`.")
    if not name and len(found) > 1:
        raise SluiceError(f"Choose a Balancer with --balancer: {', '.join(sorted(found))}.")
    return Balancer.model_validate(found[name or next(iter(found))]) if found else None


async def over_every_group(api: Client, namespace: str) -> BalancerSpec:
    inventory = await Inventory.read(api, namespace)
    groups = [GroupTerms(name=name, max=len(inventory.hosts)) for name in inventory.pool.groups]
    if not 0 < len(groups) <= 64:
        count = f"Namespace {namespace} has {len(groups)} MachineDeployments"
        raise SluiceError(f"{count}, and a plan takes 1 to 64. Pass --namespace or --balancer.")
    return BalancerSpec(groups=groups)
