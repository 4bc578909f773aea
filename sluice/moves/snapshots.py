"""The objects of one namespace that say who holds each Host."""

import asyncio
import dataclasses
import functools

from capi_provider.members import Member
from sluice.core import names
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import Client
from sluice.core.resources import kinds
from sluice.core.resources.bootstrap import SlurmConfig, SlurmConfigTemplate
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachine, SluiceMachineTemplate
from sluice.core.resources.kinds import Json, Key

KINDS = (
    Host.KIND,
    kinds.MACHINE,
    kinds.MACHINE_DEPLOYMENT,
    SluiceMachineTemplate.KIND,
    kinds.CLUSTER,
)
_AUTOSCALER = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size"


def is_slurm(machine_spec: Json) -> bool:
    kind = machine_spec["bootstrap"].get("configRef", {}).get("kind")
    return kind in (SlurmConfig.KIND.name, SlurmConfigTemplate.KIND.name)


def group_of(machine: Member) -> str | None:
    name: str | None = machine.body["metadata"].get("labels", {}).get(names.DEPLOYMENT_NAME_LABEL)
    return name


def sized_by_another(group: Json | None) -> str | None:
    """Why a change of a MachineDeployment's replicas would not last."""
    metadata = (group or {}).get("metadata", {})
    if names.TOPOLOGY_OWNED_LABEL in metadata.get("labels", {}):
        return f"{metadata['name']} is sized by its Cluster's topology. Change the replicas there."
    if _AUTOSCALER in metadata.get("annotations", {}):
        return f"{metadata['name']} is sized by the cluster autoscaler, which would undo that."
    return None


@dataclasses.dataclass(frozen=True)
class Snapshot:
    """Each field holds the objects of one of KINDS, by name."""

    hosts: dict[str, Json]
    machines: dict[str, Json]
    groups: dict[str, Json]
    templates: dict[str, Json]
    clusters: dict[str, Json]

    @classmethod
    async def read(cls, api: Client, namespace: str) -> "Snapshot":
        lists = await asyncio.gather(*(api.items(kind, namespace) for kind in KINDS))
        return cls(*map(by_name, lists))

    @classmethod
    def cached(cls, runtime: Runtime, namespace: str) -> "Snapshot":
        return cls(*(by_name(runtime.store(kind).all(namespace)) for kind in KINDS))

    def holder(self, host: Host) -> Member | None:
        """The Machine that has the Host, unless it has let go."""
        claim = host.spec.claim
        if claim is None or claim.released or claim.lease:
            return None
        body = self._by_infrastructure.get(claim.machine)
        return Member(body) if body else None

    def objection(self, host: Host, to: str | None) -> str | None:
        """Why a Host can never move to a group, or back to the pool, as things are."""
        holder, name = self.holder(host), host.key.name
        if to and (refusal := self.objection_to_group(to)):
            return refusal
        claim = host.spec.claim
        if claim and claim.lease and (host.spec.instance or not claim.released):
            return f"{name} is lent to lease {claim.lease}. See `sluice lease list`."
        if holder and not holder.deleting:
            source = group_of(holder)
            if source is None:
                return f"{name} is Machine {holder.key.name}, of no MachineDeployment."
            if source == to:
                return f"{name} is in {to} already."
            if refusal := sized_by_another(self.groups.get(source)):
                return refusal
        return self.misfit(host, to) if to else None

    def misfit(self, host: Host, to: str) -> str | None:
        """Why a group that takes Hosts would not take this one."""
        name, template = host.key.name, SluiceMachineTemplate.model_validate(self._template(to))
        if host.is_hypervisor:
            return f"{name} is a Site's hypervisor. Take it out of that Site first."
        if not template.spec.template.spec.host_selector.matches(host.metadata.labels):
            return f"{name} does not match the hostSelector of {template.key.name}. Label it first."
        if shortfall := template.spec.template.spec.shortfall(host):
            return f"{name} does not meet the hostRequirements of {template.key.name}: {shortfall}."
        if host.status.profile and host.status.profile.drained:
            return f"{name} is drained for an anomaly. See `sluice profile {name}`."
        site = self.groups[to]["spec"]["template"]["spec"].get("failureDomain")
        if site not in (None, host.spec.site):
            return f"{to} takes only Hosts of site {site}, and {name} is not one."
        return f"{name} is being deleted." if host.deleting else None

    def objection_to_group(self, to: str) -> str | None:
        if to not in self.groups or self.groups[to]["metadata"].get("deletionTimestamp"):
            known = ", ".join(sorted(self.groups)) or "none"
            return f"There is no MachineDeployment {to}. There are: {known}."
        if self._template(to) is None:
            return f"{to} takes no Hosts, as it has no SluiceMachineTemplate."
        return sized_by_another(self.groups[to])

    def delay(self, group: str | None) -> str | None:
        """Why a group cannot be scaled just now."""
        body = self.groups.get(group or "")
        if body is None:
            return None
        cluster = self.clusters.get(body["spec"]["clusterName"], {})
        annotated = names.PAUSED_ANNOTATION in body["metadata"].get("annotations", {})
        if annotated or body["spec"].get("paused") or cluster.get("spec", {}).get("paused"):
            return f"{group} is paused."
        # Cluster API might take the replica from another MachineSet, and so another Host.
        if Member(body).is_true("RollingOut"):
            return f"{group} is rolling out."
        return None

    def _template(self, group: str) -> Json | None:
        reference = self.groups[group]["spec"]["template"]["spec"]["infrastructureRef"]
        ours = reference["kind"] == SluiceMachineTemplate.KIND.name
        return self.templates.get(reference["name"]) if ours else None

    @functools.cached_property
    def _by_infrastructure(self) -> dict[str, Json]:
        references = ((body["spec"]["infrastructureRef"], body) for body in self.machines.values())
        return {
            ref["name"]: body for ref, body in references if ref["kind"] == SluiceMachine.KIND.name
        }


def by_name(bodies: list[Json]) -> dict[str, Json]:
    return {Key.of(body).name: body for body in bodies}
