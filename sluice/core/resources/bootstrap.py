"""The bootstrap provider's resources."""

import enum
from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.kinds import Kind

GROUP = "bootstrap.cluster.x-k8s.io"

SlurmWord = Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.]*$", max_length=63)]
Network = Annotated[str, Field(max_length=43, json_schema_extra={"format": "cidr"})]
Command = Annotated[str, Field(min_length=1, max_length=16384)]


class Role(enum.StrEnum):
    COMPUTE = "Compute"
    CONTROLLER = "Controller"
    LOGIN = "Login"


class File(base.Model):
    path: base.AbsolutePath
    """Where to write the file."""
    content: Annotated[str, Field(max_length=131072)]
    """Its text, written as it stands."""
    permissions: Annotated[str, Field(pattern=r"^0?[0-7]{3}$")] = "0644"
    """Its mode, in octal."""


class HostSetup(base.Model):
    install_packages: Literal["IfMissing", "Never"] = "IfMissing"
    """Whether to install Slurm from the host's own repositories when it is not there."""
    slurm_prefix: base.AbsolutePath | None = None
    """The folder that holds Slurm's `bin` and `sbin`. By default, the usual places are searched."""
    slurm_config_dir: base.AbsolutePath | None = None
    """Where that Slurm looks for slurm.conf. By default, this is read from its programs."""
    python: base.AbsolutePath | None = None
    """The Python, 3.9 or later, for the bridge and for pods' jobs. By default python3, or if that
    is too old, the newest python3.x."""
    firewall: Literal["Auto", "Ignore"] = "Auto"
    """Auto opens firewalld to the cluster, and refuses another firewall that would keep it out."""
    cluster_networks: list[Network] = Field(default_factory=list, max_length=32)
    """The networks of the cluster's machines, for the firewall. By default, this machine's own."""
    files: list[File] = Field(default_factory=list, max_length=64)
    """Files to write first."""
    pre_commands: list[Command] = Field(default_factory=list, max_length=64)
    """Shell commands to run as root before Slurm is set up. The first failure stops the rest."""
    post_commands: list[Command] = Field(default_factory=list, max_length=64)
    """Shell commands to run as root afterwards. The first failure stops the rest."""


class Gpus(base.Model):
    count: Annotated[int, Field(ge=0, le=64)]
    """How many GPUs the node offers."""
    type: SlurmWord | None = None
    """Their type, for `--gres=gpu:TYPE:N`."""
    device_prefix: base.AbsolutePath = "/dev/nvidia"
    """The device files are this, followed by a number."""
    first_device: Annotated[int, Field(ge=0)] = 0
    """The number of the first, such as 128 with /dev/dri/renderD."""

    @property
    def gres(self) -> str:
        return ":".join(filter(None, ["gpu", self.type, str(self.count)])) if self.count else ""


class SlurmConfigSpec(HostSetup):
    role: Role = Role.COMPUTE
    """What the machine does. A SlurmControlPlane makes the Controller configs itself."""
    features: list[SlurmWord] = Field(default_factory=list, max_length=64)
    """The node's Slurm features, which partitions and `--constraint` select by."""
    cpus: Annotated[int, Field(ge=1, le=65533)] | None = None
    """CPUs that the node offers. By default, all that slurmd finds."""
    memory_mib: Annotated[int, Field(ge=1)] | None = Field(default=None, alias="memoryMiB")
    """Memory that the node offers. By default, all but a reserve for the system."""
    gpus: Gpus | None = None
    """The node's GPUs, which it offers as generic resources. By default, those that it finds."""
    confinement: Literal["Auto", "Always", "Never"] = "Auto"
    """Whether cgroups hold jobs to their cores, memory and GPUs. Auto: where the host can."""
    apptainer: Literal["Auto", "Optional"] = "Auto"
    """Auto refuses a compute node that cannot run containers, if the cluster has accounts for pods.
    """


class Initialization(base.Model):
    data_secret_created: bool | None = None
    """True once the bootstrap data exists."""


class SlurmConfigStatus(base.Status):
    initialization: Initialization | None = None
    """Progress as Cluster API reads it."""
    data_secret_name: str | None = None
    """The Secret that holds the cloud-config."""


class SlurmConfig(base.Resource):
    """Produces the cloud-config that makes a machine part of a Slurm cluster."""

    KIND = Kind(GROUP, base.VERSION, "SlurmConfig")
    COLUMNS = (base.CLUSTER_COLUMN, Column("Role", ".spec.role"), *base.condition_columns("Ready"))

    spec: SlurmConfigSpec = Field(default_factory=SlurmConfigSpec)
    """What the machine becomes."""
    status: SlurmConfigStatus = Field(default_factory=SlurmConfigStatus)
    """What Sluice last saw."""


class SlurmConfigTemplate(base.Object):
    """The pattern for the SlurmConfigs of a MachineDeployment."""

    KIND = Kind(GROUP, base.VERSION, "SlurmConfigTemplate")
    COLUMNS = (
        Column("Role", ".spec.template.spec.role"),
        Column("Features", ".spec.template.spec.features"),
    )

    spec: base.TemplateSpec[base.TemplateBody[SlurmConfigSpec]]
    """The pattern."""
