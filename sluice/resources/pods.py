"""The admin's policy for the pods of one Slurm cluster."""

from pydantic import Field

from sluice.resources import base

ANY_NAMESPACE = "*"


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
