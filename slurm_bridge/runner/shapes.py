"""The JSON that the runner reads and writes."""

from __future__ import annotations

from typing import Any, Literal, TypedDict

Json = dict[str, Any]
# A user name and a password.
Login = tuple[str, str]


class Value(TypedDict, total=False):
    """Has one of the first four."""

    text: str
    # Text with $(NAME) references.
    template: str
    base64: str
    # What only the compute node knows.
    fact: Literal["address", "cpu", "memory"]
    divisor: float
    # For an address: the node's, and not the pod's.
    ofNode: bool


class File(TypedDict):
    mode: int
    value: Value


class Volume(TypedDict, total=False):
    # Why the volume cannot be made or updated now.
    error: str
    # For ConfigMaps and their like: the content, by path.
    files: dict[str, File]
    # For emptyDir.
    inMemory: bool
    sizeLimit: int
    # Of a folder that the runner makes.
    mode: int
    # For the shared file system: the path, and Kubernetes' hostPath type.
    path: str
    type: str
    readOnly: bool
    # Sluice has made it for a claim, so it needs to be in no shared path.
    provisioned: bool


class SharedPath(TypedDict):
    path: str
    readOnly: bool


class _LaterGpuFields(TypedDict, total=False):
    # They are MIG slices.
    sliced: bool


class Gpus(_LaterGpuFields):
    vendor: str
    # Which of the job's GPUs, counted from zero.
    first: int
    count: int


class Security(TypedDict):
    # None leaves each to the image.
    user: int | None
    group: int | None
    groups: list[int]
    # The groups that the image gives its user count too.
    imageGroups: bool
    nonRoot: bool
    capabilities: list[str]


class _LaterContainerFields(TypedDict, total=False):
    # Without it, the container is the account.
    security: Security
    cpuLimit: float
    # It has asked for an RDMA device.
    rdma: bool


class Container(_LaterContainerFields):
    name: str
    role: Literal["init", "sidecar", "main", "ephemeral"]
    # The reason and the message for which the container cannot be created now.
    error: tuple[str, str] | None
    image: str
    # Its name in the cache.
    imageKey: str
    pullPolicy: str
    # For the image's registry, best match first.
    logins: list[Login]
    command: list[str]
    args: list[str]
    env: list[tuple[str, Value]]
    workingDir: str
    stdin: bool
    stdinOnce: bool
    tty: bool
    readOnlyRoot: bool
    memoryLimit: int
    gpus: Gpus | None
    messagePath: str
    messageFromLog: bool
    # These three are in Kubernetes' own shapes, with ports as numbers.
    mounts: list[Json]
    probes: dict[str, Json]
    hooks: dict[str, Json]


# A network, a protocol, and the first and last of some ports.
Admitted = tuple[str, str, int, int]


class Cluster(TypedDict):
    """How a pod takes part in its cluster's network."""

    # Who the pod is to the directory. The key is that ticket's secret, and signs the tickets to it.
    ticket: str
    key: str
    # Some real nodes' addresses.
    gateways: list[str]
    # Networks in which the cluster has addresses. A NetworkPolicy limits all that leaves a pod
    # that is isolated.
    ranges: list[str]
    isolated: bool
    # Whom its ingress policies let in by address alone. None, while none selects the pod.
    admitted: list[Admitted] | None
    # The cluster's name server, if the pod is to use it, and its search list.
    dns: str
    searches: list[str]
    domain: str
    # Stands for the node's name servers.
    resolver: str
    # In place of those in serviceEnv.
    serviceEnv: dict[str, str]


class Network(TypedDict):
    # Empty means the node's.
    address: str
    # The protocol and number of each that the pod declares.
    ports: list[tuple[str, int]]
    cluster: Cluster | None


class ImageSettings(TypedDict, total=False):
    """Those of spec.pods.images that a pull needs."""

    cacheGiB: float
    # A path and an account.
    shared: dict[str, str]
    jobOptions: Json
    mirrors: dict[str, list[str]]
    proxy: str
    noProxy: list[str]
    certificateAuthorities: str


class Pull(TypedDict):
    image: str
    # As Container.imageKey.
    key: str
    logins: list[Login]
    # An earlier answer of the registry will not do.
    freshSince: float
    # The pull policy is Never.
    never: bool
    # As uname gives them.
    machines: list[str]
    settings: ImageSettings


class RuntimeSettings(TypedDict, total=False):
    name: str
    modules: list[str]


class Script(TypedDict):
    """A user's sbatch script, which the pod's one container runs with its args."""

    text: str
    umask: int


class _LaterFields(TypedDict, total=False):
    runtime: RuntimeSettings
    images: ImageSettings
    network: Network
    hostIPC: bool
    sysctls: dict[str, str]
    # The admin's. Empty means the spool.
    volumeDir: str
    # Where the account has volumes, also from an earlier volumeDir.
    volumeHomes: list[str]
    hostLibraries: list[str]
    # The partitions whose GPUs Slurm does not know of.
    wholeNodeGPUs: list[str]
    script: Script


class Workload(_LaterFields):
    version: int
    createdAt: float
    # Empty means the node's own.
    hostname: str
    # The pod's names in /etc/hosts, and the other lines there.
    hostNames: list[str]
    hostAliases: list[str]
    # Kubernetes' dnsConfig, and whether it adds to the node's resolv.conf or replaces it.
    dns: Json
    inheritDns: bool
    restartPolicy: str
    graceSeconds: int
    deadlineSeconds: int | None
    shareProcesses: bool
    # For a pod that runs with no container: the environment modules to load.
    modules: list[str] | None
    serviceEnv: dict[str, str]
    volumes: dict[str, Volume]
    containers: list[Container]
    # The admin's policy.
    sharedPaths: list[SharedPath]
    scratchDir: str
    logLimit: int


class Member(TypedDict):
    name: str
    hostNames: list[str]


class Gang(TypedDict):
    version: int
    # By rank.
    members: list[Member]
    podsPerNode: int
    # No pod succeeds unless all do.
    indivisible: bool
    # The longest of the pods'.
    graceSeconds: int


class ContainerReport(TypedDict):
    # Both in the shape of Kubernetes' ContainerState.
    state: Json
    lastState: Json
    restartCount: int
    started: bool
    ready: bool
    imageID: str


class Event(TypedDict):
    container: str
    reason: str
    message: str
    warning: bool
    count: int
    lastAt: str


# Stopped means that Slurm's signal ended the pod, and Slurm knows why it was sent.
Outcome = Literal["Succeeded", "Failed", "Stopped"]


class NetworkReport(TypedDict):
    # The pod takes lines at this port of the node.
    port: int
    # It has its own address, or at least one at which no other pod answers its ports.
    own: bool
    addressed: bool
    # It wants a line to the directory, through the bridge.
    calling: bool


class Report(TypedDict):
    version: int
    node: str
    # The job's own number, which an array's task has too.
    jobId: str
    # The length of each container's finished logs, and since when, by the log's name.
    logs: dict[str, tuple[int, float]]
    startedAt: str
    # How often Slurm had requeued the job when the pod started.
    requeues: int
    # The pod's volumes are ready.
    prepared: bool
    # None until it is known.
    network: NetworkReport | None
    outcome: Outcome | None
    # Why the pod failed, where no container's exit says it.
    reason: str
    message: str
    containers: dict[str, ContainerReport]
    events: list[Event]


class ContainerUsage(TypedDict):
    startedAt: float
    cpuSeconds: float
    cores: float
    memoryBytes: int


class Usage(TypedDict):
    version: int
    time: float
    # Of all runs of all containers, so that it never falls.
    cpuSeconds: float
    containers: dict[str, ContainerUsage]
