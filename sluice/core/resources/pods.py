"""The admin's policy for the pods of one Slurm cluster."""

from typing import Annotated, Literal, NamedTuple

from pydantic import Field

from sluice.core.resources import base

ANY_NAMESPACE = "*"
# By the long name of each, without its dashes.
SbatchOptions = dict[str, str | int]
Url = Annotated[
    str, Field(pattern=r"^https?://[-A-Za-z0-9.:\[\]]+(/[-A-Za-z0-9._/]*)?$", max_length=512)
]
Module = Annotated[str, Field(pattern=r"^[A-Za-z0-9_][-A-Za-z0-9_./+@]*$", max_length=128)]


class SharedPath(base.Model):
    path: base.AbsolutePath
    """A folder that all nodes share. Pods may mount it, and what is below it."""
    read_only: bool = False
    """Mount it read-only, whatever the pod asks."""
    namespaces: list[base.ObjectName] | None = None
    """The namespaces that may use it. By default, all."""
    nfs: str | None = Field(default=None, pattern=r"^[^/]+:/.*$", max_length=1024)
    """The SERVER:/EXPORT that is mounted here, so that NFS volumes can be found."""


class SbatchPolicy(base.Model):
    defaults: SbatchOptions | None = None
    """sbatch options for pods that do not set them, such as `account: physics`."""
    allow: list[str] | None = Field(default=None, max_length=1000)
    """What annotations may set: an option's name, NAME=VALUE for one value of it, "standard" for
    those that shape only the pod's own job, or "*". By default, "standard"."""
    priority_classes: dict[str, SbatchOptions] | None = None
    """The options that each PriorityClass stands for, such as a `qos`."""
    flavors: dict[str, SbatchOptions] | None = None
    """Sets of options that a pod can pick with interLink's `flavor` annotation."""
    request_tmp: bool | None = None
    """Turn ephemeral-storage into `--tmp`. Slurm refuses that unless nodes declare TmpDisk."""


class SharedImages(base.Model):
    path: base.AbsolutePath
    """A folder that all nodes share, and that every account can read."""
    account: base.UnixName
    """The ordinary account that owns the folder, and pulls for all. No pod may run as it."""


class ImagePolicy(base.Model):
    cache_gib: float | None = Field(default=None, ge=0.001, le=1 << 30, alias="cacheGiB")
    """How large each cache of images may grow. By default, 100."""
    shared: SharedImages | None = None
    """One cache for the images that need no login. By default, each account has only its own."""
    bridge_pull_mib: int | None = Field(default=None, ge=0, le=1 << 30, alias="bridgePullMiB")
    """How much the bridge downloads on its own host, before it leaves a pull to a small job.
    By default, 64. With 0 it never calls a registry."""
    job_options: SbatchOptions | None = None
    """sbatch options for the jobs that pull, such as `partition: transfer`."""
    mirrors: dict[str, list[Url]] | None = Field(default=None, max_length=100)
    """By a registry's host name, such as docker.io, the URLs to try before it."""
    proxy: Url | None = None
    """The HTTP proxy through which registries are reached."""
    no_proxy: list[str] | None = Field(default=None, max_length=100)
    """The hosts and domains that are reached without it."""
    certificate_authorities: str | None = Field(default=None, max_length=1 << 16)
    """Certificates in PEM, which are trusted for registries besides the hosts' own."""


class RuntimePolicy(base.Model):
    name: Literal["Apptainer", "Singularity", "Enroot"] | None = None
    """By default, the first of these that the compute node has."""
    modules: list[Module] | None = Field(default=None, max_length=16)
    """What to give `module load` on the compute node, so that it has the runtime."""


_NO_ENTRY = SbatchPolicy()


class SbatchRules(NamedTuple):
    """What holds in one namespace."""

    defaults: SbatchOptions
    allow: list[str] | None
    priority_classes: dict[str, SbatchOptions]
    flavors: dict[str, SbatchOptions]
    request_tmp: bool


class PodPolicy(base.Model):
    accounts: dict[str, base.UnixName] = Field(default_factory=dict, max_length=10000)
    """The Unix account that each namespace's pods run as; "*" stands for every other namespace.
    Pods of an unmapped namespace are refused, and so is root."""
    people: dict[str, list[str]] | None = Field(default=None, max_length=10000)
    """By namespace, the accounts that a pod may name in the annotation sluice.dev/account,
    or patterns such as "phys*". Whoever makes the pod must also have the right to use that one."""
    spool_dir: base.AbsolutePath | None = None
    """A folder that all nodes share, for pods' logs and images. By default, `.sluice` in each
    account's home, which must then be shared."""
    volume_dir: base.AbsolutePath | None = None
    """A folder that all nodes share, and that nothing purges, for the volumes that claims ask for.
    Without a spoolDir, the default is `.sluice` in each account's home."""
    scratch_dir: base.AbsolutePath | None = None
    """A folder on each node's own disk, which every account can write, for emptyDir volumes and
    containers' changes. By default, the job's $TMPDIR, or /tmp."""
    images: ImagePolicy | None = None
    """Where images are cached, and how they are pulled."""
    runtime: RuntimePolicy | None = None
    """What starts containers on the compute nodes."""
    host_libraries: list[base.AbsolutePath] | None = Field(default=None, max_length=64)
    """Libraries of the nodes, or folders of them, that containers load in place of their own."""
    shared_paths: list[SharedPath] = Field(default_factory=list, max_length=1000)
    """Where hostPath volumes and PersistentVolumes may lead. By default, nowhere."""
    uncontained_namespaces: list[str] = Field(default_factory=list, max_length=10000)
    """The namespaces whose pods may run with no container, or "*". Such a pod can do all that its
    account can."""
    log_limit_mib: int = Field(default=50, ge=1, le=1 << 20, alias="logLimitMiB")
    """How much of a container's log is kept. The oldest lines go first."""
    api_server: base.Endpoint | None = None
    """Where compute nodes reach the API server. By default, pods use its Service."""
    network: Literal["Pod", "Node"] | None = None
    """Whether a pod has an address of its own, as by default, or its compute node's."""
    sbatch: dict[str, SbatchPolicy] | None = Field(default=None, max_length=10000)
    """Default and allowed sbatch options, by namespace. A namespace's entry adds to that of "*",
    but its `allow` replaces the other."""
    gpu_vendors: dict[str, Literal["nvidia", "amd"]] | None = None
    """The vendor of each of Slurm's GPU types, or of "*". By default, AMD for names such as mi250,
    and otherwise NVIDIA."""
    whole_node_gpus: list[str] | None = Field(default=None, max_length=1000, alias="wholeNodeGPUs")
    """The partitions whose nodes have GPUs that Slurm does not know of. There, a pod that asks for
    GPUs gets a whole node, and its job has no `--gres`."""

    def sbatch_of(self, namespace: str) -> SbatchRules:
        entries = self.sbatch or {}
        common, own = (entries.get(name, _NO_ENTRY) for name in (ANY_NAMESPACE, namespace))
        return SbatchRules(
            (common.defaults or {}) | (own.defaults or {}),
            common.allow if own.allow is None else own.allow,
            (common.priority_classes or {}) | (own.priority_classes or {}),
            (common.flavors or {}) | (own.flavors or {}),
            bool(common.request_tmp if own.request_tmp is None else own.request_tmp),
        )

    def account_of(self, namespace: str) -> str | None:
        return self.accounts.get(namespace) or self.accounts.get(ANY_NAMESPACE)
