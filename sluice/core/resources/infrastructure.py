"""The infrastructure provider's resources."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Kind
from sluice.core.resources.profiles import Requirements
from sluice.core.resources.selectors import Selector

GROUP = "infrastructure.cluster.x-k8s.io"

# The reason of a machine that has matching Hosts, all of them taken.
NO_FREE_HOST = "NoFreeHost"
# The reason of a machine that will never be provisioned.
BOOTSTRAP_FAILED = "BootstrapFailed"
# The most that Cluster API's contract allows.
MAX_FAILURE_DOMAINS = 100

SiteName = Annotated[str, Field(min_length=1, max_length=63)]


class Initialization(base.Model):
    provisioned: bool | None = None
    """True once the first provisioning has finished. It never goes back."""


class SluiceClusterSpec(base.Model):
    control_plane_endpoint: base.Endpoint | None = None
    """Where the control plane answers. A SlurmControlPlane supplies its own."""
    control_plane_sites: Annotated[list[SiteName], Field(max_length=16)] | None = None
    """The sites over which a provider such as kubeadm's spreads new control-plane Machines. Without
    any, and for a SlurmControlPlane, only the template's hostSelector decides."""


class FailureDomain(base.Model):
    name: Annotated[str, Field(min_length=1, max_length=256)]
    """The site."""
    control_plane: bool = False
    """Whether spec.controlPlaneSites names it."""
    attributes: dict[str, str] | None = None
    """Its `driver`, if it has one."""


class SluiceClusterStatus(base.Status):
    initialization: Initialization | None = None
    """Progress as Cluster API reads it."""
    failure_domains: list[FailureDomain] | None = Field(
        default=None,
        min_length=1,
        max_length=MAX_FAILURE_DOMAINS,
        json_schema_extra=base.keyed_by("name"),
    )
    """The Sites of the namespace."""


class SluiceCluster(base.Resource):
    """The infrastructure of a Cluster that is built from the Hosts of its namespace."""

    KIND = Kind(GROUP, base.VERSION, "SluiceCluster")
    COLUMNS = (base.CLUSTER_COLUMN, *base.condition_columns("Ready"))

    spec: SluiceClusterSpec = Field(default_factory=SluiceClusterSpec)
    """What the Cluster needs."""
    status: SluiceClusterStatus = Field(default_factory=SluiceClusterStatus)
    """What Sluice last saw."""


class SluiceClusterTemplate(base.Object):
    """The pattern for the SluiceClusters of a ClusterClass."""

    KIND = Kind(GROUP, base.VERSION, "SluiceClusterTemplate")

    spec: base.TemplateSpec[base.TemplateBody[SluiceClusterSpec]]
    """The pattern."""


class MachineSettings(base.Model):
    host_selector: Selector = Field(default_factory=Selector)
    """Which Hosts of the namespace may be claimed. Empty means any."""
    host_requirements: Requirements | None = None
    """What their profiles must show. Of the Hosts that fit, the cheapest is claimed."""
    bootstrap_timeout_seconds: Annotated[int, Field(ge=1, le=86400)] = 1800
    """How long the bootstrap data may run before it is stopped and counted as failed."""
    bootstrap_roles: base.RoleNames | None = None
    """Ansible roles in the manager's --roles-dir, to run on the Host before the bootstrap data."""
    cleaning_roles: base.RoleNames | None = None
    """Ansible roles in that folder, to run once the Host is cleaned. If one fails, the Host is
    quarantined."""

    def shortfall(self, host: Host) -> str | None:
        wanted = self.host_requirements
        return wanted.shortfall(host.status.profile) if wanted else None

    def accepts(self, host: Host) -> bool:
        return self.host_selector.matches(host.metadata.labels) and not self.shortfall(host)


class HostReference(base.Model):
    name: base.ObjectName
    """Name of the Host."""
    claim_id: str = Field(alias="claimID")
    """The claim that this machine has, or is about to take, on the Host."""


class SluiceMachineSpec(MachineSettings):
    host: HostReference | None = None
    """The Host that was chosen. Sluice writes this."""
    provider_id: Annotated[str, Field(min_length=1, max_length=512)] | None = Field(
        default=None, alias="providerID"
    )
    """Ties the machine to its Node, and is new for each claim. Sluice writes this."""


class MachineAddress(base.Model):
    type: Literal["Hostname", "InternalIP", "ExternalIP", "InternalDNS", "ExternalDNS"]
    """What kind of address this is."""
    address: str
    """The name or IP address."""


class SluiceMachineStatus(base.Status):
    initialization: Initialization | None = None
    """Progress as Cluster API reads it."""
    addresses: list[MachineAddress] | None = None
    """The Host's name and addresses."""
    failure_domain: str | None = None
    """The Host's site."""


class SluiceMachine(base.Resource):
    """Claims a Host, applies a Machine's cloud-config to it once, and has it cleaned afterwards."""

    KIND = Kind(GROUP, base.VERSION, "SluiceMachine")
    COLUMNS = (
        base.CLUSTER_COLUMN,
        Column("Host", ".spec.host.name"),
        *base.condition_columns("Ready"),
        Column("ProviderID", ".spec.providerID", wide=True),
    )

    spec: SluiceMachineSpec = Field(default_factory=SluiceMachineSpec)
    """Which Host to take, and which was taken."""
    status: SluiceMachineStatus = Field(default_factory=SluiceMachineStatus)
    """What Sluice last saw."""


class NodeInfo(base.Model):
    architecture: str | None = None
    """The processor architecture, if the Hosts agree."""
    operating_system: str = "linux"
    """The operating system."""


class TemplateStatus(base.Model):
    capacity: dict[str, str] | None = None
    """What every Host that fits has at least. The cluster autoscaler scales from zero by it."""
    node_info: NodeInfo | None = None
    """What a Node on one of them would be."""


class SluiceMachineTemplate(base.Object):
    """The pattern for the SluiceMachines of a MachineDeployment or a control plane."""

    KIND = Kind(GROUP, base.VERSION, "SluiceMachineTemplate")
    COLUMNS = (Column("Selector", ".spec.template.spec.hostSelector.matchLabels"),)

    spec: base.TemplateSpec[base.TemplateBody[MachineSettings]]
    """The pattern."""
    status: TemplateStatus | None = None
    """What its machines would have."""
