"""SlurmBridge: one Slurm cluster as Kubernetes sees it."""

from pydantic import Field

from sluice.resources import base
from sluice.resources.base import Column
from sluice.resources.bootstrap import Role
from sluice.resources.kinds import Kind

ANY_NAMESPACE = "*"

# The name becomes a label value and part of each virtual Node's name.
SHORT_NAME = base.rules(("size(self.metadata.name) <= 50", "use a name of at most 50 characters"))


class SharedPath(base.Model):
    path: base.AbsolutePath
    """A folder that all nodes share. Pods may mount it, and what is below it."""
    read_only: bool = False
    """Mount it read-only, whatever the pod asks."""
    namespaces: list[base.ObjectName] | None = None
    """The namespaces that may use it. By default, all."""
    nfs: str | None = Field(default=None, pattern=r"^[^/]+:/.*$", max_length=1024)
    """The SERVER:/EXPORT that is mounted here, so that NFS volumes can be found."""


class PodPolicy(base.Model):
    accounts: dict[str, base.UnixName] = Field(default_factory=dict, max_length=10000)
    """The Unix account that each namespace's pods run as; "*" stands for every other namespace.
    Pods of an unmapped namespace are refused, and so is root."""
    spool_dir: base.AbsolutePath | None = None
    """A folder that all nodes share, for pods' logs and images. By default, `.sluice` in each
    account's home, which must then be shared."""
    scratch_dir: base.AbsolutePath | None = None
    """A folder on each node's own disk, which every account can write, for emptyDir volumes and
    containers' changes. By default, the job's $TMPDIR, or /tmp."""
    shared_paths: list[SharedPath] = Field(default_factory=list, max_length=1000)
    """Where hostPath volumes and PersistentVolumes may lead. By default, nowhere."""
    uncontained_namespaces: list[str] = Field(default_factory=list, max_length=10000)
    """The namespaces whose pods may run with no container, or "*". Such a pod can do all that its
    account can."""
    log_limit_mib: int = Field(default=50, ge=1, le=1 << 20, alias="logLimitMiB")
    """How much of a container's log is kept. The oldest lines go first."""
    api_server: base.Endpoint | None = None
    """Where compute nodes reach the API server. By default, at the address that it advertises."""

    def account_of(self, namespace: str) -> str | None:
        return self.accounts.get(namespace) or self.accounts.get(ANY_NAMESPACE)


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
