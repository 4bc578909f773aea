"""The control-plane provider's resources."""

from typing import Annotated

from pydantic import Field

from sluice.core.resources import base, bridges
from sluice.core.resources.base import Column
from sluice.core.resources.bootstrap import HostSetup, SlurmWord
from sluice.core.resources.kinds import Kind
from sluice.core.resources.pods import PodPolicy

GROUP = "controlplane.cluster.x-k8s.io"

Settings = Annotated[dict[str, int | str], Field(max_length=256)]
Script = Annotated[str, Field(min_length=1, max_length=65536)]
Seconds = Annotated[int, Field(ge=0)]


class InfrastructureReference(base.Model):
    api_group: str
    """API group of the template."""
    kind: Annotated[str, Field(pattern=r"^[A-Za-z0-9]+Template$")]
    """Kind of the template, such as SluiceMachineTemplate."""
    name: base.ObjectName
    """Name of the template."""


class MachineDeletion(base.Model):
    node_drain_timeout_seconds: Seconds | None = None
    """How long Cluster API may spend on evicting pods. It does not limit the wait for jobs."""
    node_volume_detach_timeout_seconds: Seconds | None = None
    """How long Cluster API may wait for volumes to detach."""
    node_deletion_timeout_seconds: Seconds | None = None
    """How long Cluster API may try to delete the Node."""


class MachineTemplateSpec(base.Model):
    infrastructure_ref: InfrastructureReference
    """Any infrastructure provider's machine template."""
    deletion: MachineDeletion | None = None
    """Timeouts for the Machines' deletion."""


class MachineTemplate(base.Model):
    metadata: base.TemplateMetadata | None = None
    """Metadata of each controller Machine."""
    spec: MachineTemplateSpec
    """Spec of each controller Machine."""


class Partition(base.Model):
    name: SlurmWord
    """Name of the partition."""
    default: bool = False
    """Whether jobs and pods that name no partition go here. If none says so, the first is."""
    feature: SlurmWord | None = None
    """Take only the nodes with this feature. By default, take all."""
    settings: Settings = Field(default_factory=dict)
    """Further partition settings of slurm.conf, such as MaxTime."""


class Mount(base.Model):
    path: base.AbsolutePath
    """Where the file system appears on every machine."""
    source: Annotated[str, Field(pattern=r"^[-A-Za-z0-9_.:/@,=+\[\]]+$", max_length=1024)]
    """What to mount, such as `nfs.example.org:/export/home`."""
    type: Annotated[str, Field(pattern=r"^[a-z0-9_.]+$", max_length=32)] = "nfs"
    """File system type."""
    options: Annotated[str, Field(pattern=r"^[-A-Za-z0-9_.:/@,=+]+$", max_length=1024)] = "defaults"
    """Mount options."""


class ExternalDatabase(base.Model):
    host: base.Address
    """The MariaDB or MySQL server."""
    port: base.Port = 3306
    """Its port."""
    name: Annotated[str, Field(pattern=r"^\w+$", max_length=64)] = "slurm_acct_db"
    """The database. It must exist, and the user needs every privilege on it."""
    credentials_secret_ref: bridges.SecretReference
    """A Secret with `username` and `password`."""


class Accounting(base.Model):
    external_database: ExternalDatabase | None = None
    """By default, the controller runs a MariaDB of its own, beside Slurm's state."""


_SPEC_RULES = base.checked_by(
    ("self.replicas == 1 || has(self.stateDir)", "a backup controller needs a shared stateDir"),
    (
        "self.replicas == 1 || !has(self.accounting) || has(self.accounting.externalDatabase)",
        "with a backup controller, accounting needs an externalDatabase",
    ),
    (
        "has(self.stateDir) == has(oldSelf.stateDir)"
        " && (!has(self.stateDir) || self.stateDir == oldSelf.stateDir)",
        "stateDir cannot change, as the queue would be lost; build a new cluster",
    ),
)


class SlurmSettings(base.Model):
    state_dir: base.AbsolutePath | None = None
    """A folder on a shared file system, where root may write, for the queue. Without it the
    queue is on the controller's own disk, and the controller cannot be replaced."""
    accounting: Accounting | None = None
    """Runs slurmdbd. Use `{}` for the defaults."""
    prolog: Script | None = None
    """A script that root runs on each node before a job. If it fails, Slurm drains the node."""
    epilog: Script | None = None
    """A script that root runs on each node after a job. If it fails, Slurm drains the node."""
    controller: HostSetup = Field(default_factory=HostSetup)
    """Files and commands for the controller Machines."""
    partitions: list[Partition] = Field(
        default_factory=list, max_length=128, json_schema_extra=base.keyed_by("name")
    )
    """The partitions. By default, one named `batch` holds every node."""
    settings: Settings = Field(default_factory=dict)
    """Further settings of slurm.conf. They apply in place; those that Slurm rejects are rolled
    back and reported in the Configured condition."""
    mounts: list[Mount] = Field(
        default_factory=list, max_length=32, json_schema_extra=base.keyed_by("path")
    )
    """Shared file systems, which each machine mounts when it is bootstrapped."""
    pods: PodPolicy = Field(default_factory=PodPolicy)
    """Who may run pods on this cluster, and as whom."""


class SlurmControlPlaneSpec(SlurmSettings):
    model_config = _SPEC_RULES

    replicas: Annotated[int, Field(ge=1, le=2)] = 1
    """How many controller Machines to run. The second is a backup."""
    machine_template: MachineTemplate
    """The controller Machines."""
    version: Annotated[str, Field(min_length=1, max_length=256)] | None = None
    """The version that a Cluster's topology must have. It selects nothing, as Slurm comes from
    the machines' own packages, and a change replaces no controller."""
    control_plane_endpoint: base.Endpoint | None = None
    """Where slurmctld answers. Sluice writes this."""


class Initialization(base.Model):
    control_plane_initialized: bool | None = None
    """True once slurmctld has answered. It never goes back."""


class Version(base.Model):
    version: str
    """The spec's version, once Slurm has answered under it."""


class SlurmControlPlaneStatus(base.Status):
    initialization: Initialization | None = None
    """Progress as Cluster API reads it."""
    external_managed_control_plane: bool | None = None
    """Always true: without it, Cluster API leaves the Nodes of deleted Machines behind."""
    selector: str | None = None
    """Selects the controller Machines."""
    replicas: int | None = None
    """Controller Machines that exist."""
    ready_replicas: int | None = None
    """Controller Machines that are Ready."""
    available_replicas: int | None = None
    """Controller Machines that are Available."""
    up_to_date_replicas: int | None = None
    """Controller Machines that match the spec."""
    controllers: list[base.Endpoint] | None = None
    """The controllers that are serving, the primary first."""
    slurm_version: str | None = None
    """The controller's Slurm release."""
    versions: list[Version] | None = None
    """As Cluster API reads it, to know when the other Machines may follow."""


class SlurmControlPlane(base.Resource):
    """A Slurm cluster's controller Machines, keys and slurm.conf."""

    KIND = Kind(GROUP, base.VERSION, "SlurmControlPlane")
    COLUMNS = (
        base.CLUSTER_COLUMN,
        Column("Slurm", ".status.slurmVersion"),
        Column("Controllers", ".status.readyReplicas", "integer"),
        Column("Configured", '.status.conditions[?(@.type=="Configured")].status'),
        *base.condition_columns("Available"),
    )
    model_config = bridges.SHORT_NAME

    spec: SlurmControlPlaneSpec
    """The cluster that is wanted."""
    status: SlurmControlPlaneStatus = Field(default_factory=SlurmControlPlaneStatus)
    """What Sluice last saw."""


class ControlPlaneTemplateBody(base.Model):
    metadata: base.TemplateMetadata | None = None
    """Metadata of each SlurmControlPlane."""
    spec: SlurmSettings = Field(default_factory=SlurmSettings)
    """Spec of each SlurmControlPlane, without what the Cluster's topology gives."""


class SlurmControlPlaneTemplate(base.Object):
    """The pattern for the SlurmControlPlanes of a ClusterClass."""

    KIND = Kind(GROUP, base.VERSION, "SlurmControlPlaneTemplate")

    spec: base.TemplateSpec[ControlPlaneTemplateBody]
    """The pattern."""
