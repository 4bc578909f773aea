"""A Slurm Cluster's Machines, as the Slurm providers see them."""

import dataclasses
import re

from sluice.core import clock, names
from sluice.core.control.caching import Store
from sluice.core.control.reconciling import intent
from sluice.core.kube.client import Client
from sluice.core.resources import base, bodies, kinds
from sluice.core.resources.bootstrap import Role, SlurmConfig
from sluice.core.resources.kinds import Json, Key

# A name or address from an infrastructure provider goes into slurm.conf and onto command lines.
_SAFE = re.compile(r"[A-Za-z0-9:][-\w.:]*", re.ASCII)


@dataclasses.dataclass(frozen=True)
class Member:
    body: Json

    @property
    def key(self) -> Key:
        return Key.of(self.body)

    @property
    def cluster(self) -> Key:
        return self.key.sibling(self.body["spec"]["clusterName"])

    @property
    def node(self) -> str:
        """The name of the Machine's Node in Kubernetes, once it has one."""
        return str(self.body.get("status", {}).get("nodeRef", {}).get("name", ""))

    @property
    def annotations(self) -> dict[str, str]:
        found: dict[str, str] = self.body["metadata"].get("annotations", {})
        return found

    @property
    def created(self) -> str:
        """The oldest controller is the primary, so this must not change in `clusterctl move`."""
        here: str = self.body["metadata"]["creationTimestamp"]
        return self.annotations.get(names.CREATED_ANNOTATION, here)

    @property
    def asked_to_drain(self) -> bool:
        return names.DRAIN_ANNOTATION in self.annotations

    @property
    def reboot(self) -> str | None:
        return self.annotations.get(names.REBOOT_ANNOTATION)

    @property
    def is_slurm_worker(self) -> bool:
        """Also if someone has removed its drain hook."""
        kind = self.body["spec"].get("bootstrap", {}).get("configRef", {}).get("kind")
        return (self.held or kind == SlurmConfig.KIND.name) and self.role is not Role.CONTROLLER

    @property
    def role(self) -> Role:
        """The drain hook's value. Unlike the SlurmConfig, it lasts as long as it is needed."""
        value = self.annotations.get(names.SLURM_DRAIN_HOOK)
        if names.CONTROL_PLANE_LABEL in self.body["metadata"].get("labels", {}):
            return Role.CONTROLLER
        return Role(value) if value in list(Role) else Role.COMPUTE

    @property
    def held(self) -> bool:
        """Whether Cluster API still waits for Sluice before it takes the machine away."""
        return names.SLURM_DRAIN_HOOK in self.annotations

    @property
    def lacks_x11(self) -> bool:
        """The annotation comes with the hook, so one that has no bootstrap data yet lacks both."""
        return self.held and names.X11_READY_ANNOTATION not in self.annotations

    @property
    def deleting(self) -> bool:
        return "deletionTimestamp" in self.body["metadata"]

    @property
    def provider_id(self) -> str:
        return str(self.body["spec"].get("providerID", ""))

    @property
    def node_name(self) -> str:
        return self._address("Hostname", "InternalDNS").split(".")[0]

    @property
    def address(self) -> str:
        return self._address("InternalIP", "InternalDNS", "ExternalIP", "ExternalDNS")

    @property
    def provisioned(self) -> bool:
        return bool(self.provider_id and self.node_name and self.address)

    def condition(self, type_: str) -> Json:
        return bodies.condition(self.body, type_)

    def is_true(self, type_: str) -> bool:
        return bodies.is_true(self.body, type_)

    def _address(self, *types: str) -> str:
        addresses = self.body.get("status", {}).get("addresses", [])
        found = (item["address"] for type_ in types for item in addresses if item["type"] == type_)
        return next(filter(_SAFE.fullmatch, found), "")


def of_cluster(machines: Store, cluster: Key) -> list[Member]:
    """The Machines that are, or are to be, part of Slurm, oldest first."""
    found = [
        Member(body)
        for body in machines.all(cluster.namespace)
        if body["spec"]["clusterName"] == cluster.name
    ]
    ours = [member for member in found if member.held or member.role is Role.CONTROLLER]
    return sorted(ours, key=lambda m: (m.created, m.key.name))


def what_matters(machine: Json) -> list[object]:
    member = Member(machine)
    states = [member.is_true(type_) for type_ in ("Ready", "Available", "HealthCheckSucceeded")]
    waits_for = member.condition("InfrastructureReady").get("message")
    return [*intent(machine), member.node_name, member.address, *states, waits_for]


async def let_go(api: Client, member: Member) -> None:
    metadata = {
        "uid": member.body["metadata"]["uid"],
        "annotations": {names.SLURM_DRAIN_HOOK: None},
    }
    await api.patch(kinds.MACHINE, member.key, {"metadata": metadata})


async def set_condition(
    api: Client, member: Member, type_: str, value: bool, reason: str, message: str = ""
) -> bool:
    """Set one condition on a Machine, and leave Cluster API's own. Return whether it changed."""
    old = member.condition(type_)
    new = {"type": type_, "status": base.truth(value), "reason": reason, "message": message}
    if new.items() <= old.items():
        return False
    steady = old.get("status") == new["status"]
    new["lastTransitionTime"] = old["lastTransitionTime"] if steady else clock.now()
    body = {"metadata": member.key._asdict(), "status": {"conditions": [new]}}
    await api.apply(kinds.MACHINE, body, subresource="status", manager=f"sluice-{type_}")
    return True
