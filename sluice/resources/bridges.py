"""SlurmBridge: one Slurm cluster as Kubernetes sees it."""

from pydantic import Field

from sluice.resources import base
from sluice.resources.base import Column
from sluice.resources.bootstrap import Role
from sluice.resources.kinds import Kind
from sluice.resources.pods import PodPolicy

# The name becomes a label value and part of each virtual Node's name.
SHORT_NAME = base.rules(("size(self.metadata.name) <= 50", "use a name of at most 50 characters"))


class SecretReference(base.Model):
    name: base.ObjectName
    """Name of a Secret in the same namespace."""


class BridgedMachine(base.Model):
    name: str
    """The machine's host name, which is its name in Slurm."""
    provider_id: str = Field(alias="providerID")
    """The providerID that its virtual Node carries."""
    role: Role
    """What the machine does."""


class SlurmBridgeSpec(base.Model):
    endpoints: list[base.Endpoint] = Field(min_length=1, max_length=4)
    """Where the bridge may answer. The first that does is used."""
    tls_secret_ref: SecretReference
    """A Secret with ca.crt, tls.crt and tls.key, for mutual TLS."""
    pods: PodPolicy = Field(default_factory=PodPolicy)
    """Who may run pods, and as whom."""
    machines: list[BridgedMachine] = Field(default_factory=list)
    """The Cluster API Machines behind this cluster. A SlurmControlPlane writes this."""


class SlurmBridgeStatus(base.Status):
    slurm_version: str | None = None
    """The Slurm release that the bridge found."""
    nodes: int | None = None
    """How many compute nodes Slurm has."""


class SlurmBridge(base.Resource):
    """How to reach one Slurm cluster, and who may run pods on it."""

    KIND = Kind("sluice.dev", base.VERSION, "SlurmBridge")
    COLUMNS = (
        Column("Slurm", ".status.slurmVersion"),
        Column("Nodes", ".status.nodes", "integer"),
        *base.condition_columns("Ready"),
    )
    model_config = {"json_schema_extra": SHORT_NAME}  # noqa: RUF012

    spec: SlurmBridgeSpec
    """The connection and the policy."""
    status: SlurmBridgeStatus = Field(default_factory=SlurmBridgeStatus)
    """What Sluice last saw."""
