from google.protobuf.internal import containers as _containers
from google.protobuf.internal import enum_type_wrapper as _enum_type_wrapper
from google.protobuf import descriptor as _descriptor
from google.protobuf import message as _message
from collections.abc import Iterable as _Iterable, Mapping as _Mapping
from typing import ClassVar as _ClassVar, Optional as _Optional, Union as _Union

DESCRIPTOR: _descriptor.FileDescriptor

class Empty(_message.Message):
    __slots__ = ()
    def __init__(self) -> None: ...

class WatchRequest(_message.Message):
    __slots__ = ("owner",)
    OWNER_FIELD_NUMBER: _ClassVar[int]
    owner: str
    def __init__(self, owner: _Optional[str] = ...) -> None: ...

class Update(_message.Message):
    __slots__ = ("cluster", "pods", "forgotten_pods", "continued")
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    FORGOTTEN_PODS_FIELD_NUMBER: _ClassVar[int]
    CONTINUED_FIELD_NUMBER: _ClassVar[int]
    cluster: Cluster
    pods: _containers.RepeatedCompositeFieldContainer[Pod]
    forgotten_pods: _containers.RepeatedScalarFieldContainer[str]
    continued: bool
    def __init__(self, cluster: _Optional[_Union[Cluster, _Mapping]] = ..., pods: _Optional[_Iterable[_Union[Pod, _Mapping]]] = ..., forgotten_pods: _Optional[_Iterable[str]] = ..., continued: _Optional[bool] = ...) -> None: ...

class Cluster(_message.Message):
    __slots__ = ("slurm_version", "error", "known", "nodes", "partitions", "backend", "findings")
    SLURM_VERSION_FIELD_NUMBER: _ClassVar[int]
    ERROR_FIELD_NUMBER: _ClassVar[int]
    KNOWN_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    BACKEND_FIELD_NUMBER: _ClassVar[int]
    FINDINGS_FIELD_NUMBER: _ClassVar[int]
    slurm_version: str
    error: str
    known: bool
    nodes: _containers.RepeatedCompositeFieldContainer[Node]
    partitions: _containers.RepeatedCompositeFieldContainer[Partition]
    backend: Backend
    findings: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, slurm_version: _Optional[str] = ..., error: _Optional[str] = ..., known: _Optional[bool] = ..., nodes: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., partitions: _Optional[_Iterable[_Union[Partition, _Mapping]]] = ..., backend: _Optional[_Union[Backend, _Mapping]] = ..., findings: _Optional[_Iterable[str]] = ...) -> None: ...

class Backend(_message.Message):
    __slots__ = ("name", "detail")
    NAME_FIELD_NUMBER: _ClassVar[int]
    DETAIL_FIELD_NUMBER: _ClassVar[int]
    name: str
    detail: str
    def __init__(self, name: _Optional[str] = ..., detail: _Optional[str] = ...) -> None: ...

class Node(_message.Message):
    __slots__ = ("name", "address", "states", "reason", "cpus", "memory_mib", "features", "partitions", "jobs", "gpu_types", "weight", "machine", "kernel")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STATES_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    MACHINE_FIELD_NUMBER: _ClassVar[int]
    KERNEL_FIELD_NUMBER: _ClassVar[int]
    name: str
    address: str
    states: _containers.RepeatedScalarFieldContainer[str]
    reason: str
    cpus: int
    memory_mib: int
    features: _containers.RepeatedScalarFieldContainer[str]
    partitions: _containers.RepeatedScalarFieldContainer[str]
    jobs: _containers.RepeatedCompositeFieldContainer[RunningJob]
    gpu_types: _containers.RepeatedScalarFieldContainer[str]
    weight: int
    machine: str
    kernel: str
    def __init__(self, name: _Optional[str] = ..., address: _Optional[str] = ..., states: _Optional[_Iterable[str]] = ..., reason: _Optional[str] = ..., cpus: _Optional[int] = ..., memory_mib: _Optional[int] = ..., features: _Optional[_Iterable[str]] = ..., partitions: _Optional[_Iterable[str]] = ..., jobs: _Optional[_Iterable[_Union[RunningJob, _Mapping]]] = ..., gpu_types: _Optional[_Iterable[str]] = ..., weight: _Optional[int] = ..., machine: _Optional[str] = ..., kernel: _Optional[str] = ...) -> None: ...

class Partition(_message.Message):
    __slots__ = ("name", "is_default", "state")
    NAME_FIELD_NUMBER: _ClassVar[int]
    IS_DEFAULT_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    name: str
    is_default: bool
    state: str
    def __init__(self, name: _Optional[str] = ..., is_default: _Optional[bool] = ..., state: _Optional[str] = ...) -> None: ...

class PodReference(_message.Message):
    __slots__ = ("uid",)
    UID_FIELD_NUMBER: _ClassVar[int]
    uid: str
    def __init__(self, uid: _Optional[str] = ...) -> None: ...

class PodReferences(_message.Message):
    __slots__ = ("uids",)
    UIDS_FIELD_NUMBER: _ClassVar[int]
    uids: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, uids: _Optional[_Iterable[str]] = ...) -> None: ...

class CancelRequest(_message.Message):
    __slots__ = ("uid", "grace_seconds", "only_if_pending")
    UID_FIELD_NUMBER: _ClassVar[int]
    GRACE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ONLY_IF_PENDING_FIELD_NUMBER: _ClassVar[int]
    uid: str
    grace_seconds: int
    only_if_pending: bool
    def __init__(self, uid: _Optional[str] = ..., grace_seconds: _Optional[int] = ..., only_if_pending: _Optional[bool] = ...) -> None: ...

class SubmitRequest(_message.Message):
    __slots__ = ("uid", "namespace", "name", "owner", "account", "spool_dir", "partition", "cpus", "memory_mib", "workload", "bridge_address", "must_exist", "options", "stage", "stamp", "machines", "script", "umask")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    UID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    OWNER_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    SPOOL_DIR_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    WORKLOAD_FIELD_NUMBER: _ClassVar[int]
    BRIDGE_ADDRESS_FIELD_NUMBER: _ClassVar[int]
    MUST_EXIST_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    STAGE_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    MACHINES_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    UMASK_FIELD_NUMBER: _ClassVar[int]
    uid: str
    namespace: str
    name: str
    owner: str
    account: str
    spool_dir: str
    partition: str
    cpus: int
    memory_mib: int
    workload: bytes
    bridge_address: str
    must_exist: bool
    options: _containers.ScalarMap[str, str]
    stage: bool
    stamp: str
    machines: _containers.RepeatedScalarFieldContainer[str]
    script: bool
    umask: int
    def __init__(self, uid: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., owner: _Optional[str] = ..., account: _Optional[str] = ..., spool_dir: _Optional[str] = ..., partition: _Optional[str] = ..., cpus: _Optional[int] = ..., memory_mib: _Optional[int] = ..., workload: _Optional[bytes] = ..., bridge_address: _Optional[str] = ..., must_exist: _Optional[bool] = ..., options: _Optional[_Mapping[str, str]] = ..., stage: _Optional[bool] = ..., stamp: _Optional[str] = ..., machines: _Optional[_Iterable[str]] = ..., script: _Optional[bool] = ..., umask: _Optional[int] = ...) -> None: ...

class PullRequest(_message.Message):
    __slots__ = ("account", "spool_dir", "options", "order", "most_bytes", "patient")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    SPOOL_DIR_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    ORDER_FIELD_NUMBER: _ClassVar[int]
    MOST_BYTES_FIELD_NUMBER: _ClassVar[int]
    PATIENT_FIELD_NUMBER: _ClassVar[int]
    account: str
    spool_dir: str
    options: _containers.ScalarMap[str, str]
    order: bytes
    most_bytes: int
    patient: bool
    def __init__(self, account: _Optional[str] = ..., spool_dir: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., order: _Optional[bytes] = ..., most_bytes: _Optional[int] = ..., patient: _Optional[bool] = ...) -> None: ...

class PullState(_message.Message):
    __slots__ = ("stage", "message")
    class Stage(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        READY: _ClassVar[PullState.Stage]
        PULLING: _ClassVar[PullState.Stage]
        FAILED: _ClassVar[PullState.Stage]
        BACKING_OFF: _ClassVar[PullState.Stage]
        ABSENT: _ClassVar[PullState.Stage]
        LEFT_TO_POD: _ClassVar[PullState.Stage]
        REFUSED: _ClassVar[PullState.Stage]
    READY: PullState.Stage
    PULLING: PullState.Stage
    FAILED: PullState.Stage
    BACKING_OFF: PullState.Stage
    ABSENT: PullState.Stage
    LEFT_TO_POD: PullState.Stage
    REFUSED: PullState.Stage
    STAGE_FIELD_NUMBER: _ClassVar[int]
    MESSAGE_FIELD_NUMBER: _ClassVar[int]
    stage: PullState.Stage
    message: str
    def __init__(self, stage: _Optional[_Union[PullState.Stage, str]] = ..., message: _Optional[str] = ...) -> None: ...

class Volume(_message.Message):
    __slots__ = ("name", "account", "parent")
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    PARENT_FIELD_NUMBER: _ClassVar[int]
    name: str
    account: str
    parent: str
    def __init__(self, name: _Optional[str] = ..., account: _Optional[str] = ..., parent: _Optional[str] = ...) -> None: ...

class VolumePath(_message.Message):
    __slots__ = ("path",)
    PATH_FIELD_NUMBER: _ClassVar[int]
    path: str
    def __init__(self, path: _Optional[str] = ...) -> None: ...

class GroupRequest(_message.Message):
    __slots__ = ("members", "title", "options", "gang")
    class OptionsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    TITLE_FIELD_NUMBER: _ClassVar[int]
    OPTIONS_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[GroupMember]
    title: str
    options: _containers.ScalarMap[str, str]
    gang: Gang
    def __init__(self, members: _Optional[_Iterable[_Union[GroupMember, _Mapping]]] = ..., title: _Optional[str] = ..., options: _Optional[_Mapping[str, str]] = ..., gang: _Optional[_Union[Gang, _Mapping]] = ...) -> None: ...

class GroupMember(_message.Message):
    __slots__ = ("uid", "host_names")
    UID_FIELD_NUMBER: _ClassVar[int]
    HOST_NAMES_FIELD_NUMBER: _ClassVar[int]
    uid: str
    host_names: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, uid: _Optional[str] = ..., host_names: _Optional[_Iterable[str]] = ...) -> None: ...

class Gang(_message.Message):
    __slots__ = ("mpi", "indivisible", "grace_seconds")
    MPI_FIELD_NUMBER: _ClassVar[int]
    INDIVISIBLE_FIELD_NUMBER: _ClassVar[int]
    GRACE_SECONDS_FIELD_NUMBER: _ClassVar[int]
    mpi: str
    indivisible: bool
    grace_seconds: int
    def __init__(self, mpi: _Optional[str] = ..., indivisible: _Optional[bool] = ..., grace_seconds: _Optional[int] = ...) -> None: ...

class PodList(_message.Message):
    __slots__ = ("pods",)
    PODS_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.RepeatedCompositeFieldContainer[Pod]
    def __init__(self, pods: _Optional[_Iterable[_Union[Pod, _Mapping]]] = ...) -> None: ...

class ReviseRequest(_message.Message):
    __slots__ = ("uid", "workload", "stamp")
    UID_FIELD_NUMBER: _ClassVar[int]
    WORKLOAD_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    uid: str
    workload: bytes
    stamp: str
    def __init__(self, uid: _Optional[str] = ..., workload: _Optional[bytes] = ..., stamp: _Optional[str] = ...) -> None: ...

class TunnelChunk(_message.Message):
    __slots__ = ("uid", "data")
    UID_FIELD_NUMBER: _ClassVar[int]
    DATA_FIELD_NUMBER: _ClassVar[int]
    uid: str
    data: bytes
    def __init__(self, uid: _Optional[str] = ..., data: _Optional[bytes] = ...) -> None: ...

class UsageReply(_message.Message):
    __slots__ = ("pods",)
    class PodsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: bytes
        def __init__(self, key: _Optional[str] = ..., value: _Optional[bytes] = ...) -> None: ...
    PODS_FIELD_NUMBER: _ClassVar[int]
    pods: _containers.ScalarMap[str, bytes]
    def __init__(self, pods: _Optional[_Mapping[str, bytes]] = ...) -> None: ...

class Period(_message.Message):
    __slots__ = ("since", "until")
    SINCE_FIELD_NUMBER: _ClassVar[int]
    UNTIL_FIELD_NUMBER: _ClassVar[int]
    since: int
    until: int
    def __init__(self, since: _Optional[int] = ..., until: _Optional[int] = ...) -> None: ...

class Charges(_message.Message):
    __slots__ = ("charges", "counts_gpus")
    CHARGES_FIELD_NUMBER: _ClassVar[int]
    COUNTS_GPUS_FIELD_NUMBER: _ClassVar[int]
    charges: _containers.RepeatedCompositeFieldContainer[Charge]
    counts_gpus: bool
    def __init__(self, charges: _Optional[_Iterable[_Union[Charge, _Mapping]]] = ..., counts_gpus: _Optional[bool] = ...) -> None: ...

class Charge(_message.Message):
    __slots__ = ("user", "namespace", "pods", "cpu_seconds", "gpu_seconds")
    USER_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    PODS_FIELD_NUMBER: _ClassVar[int]
    CPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    GPU_SECONDS_FIELD_NUMBER: _ClassVar[int]
    user: str
    namespace: str
    pods: bool
    cpu_seconds: int
    gpu_seconds: int
    def __init__(self, user: _Optional[str] = ..., namespace: _Optional[str] = ..., pods: _Optional[bool] = ..., cpu_seconds: _Optional[int] = ..., gpu_seconds: _Optional[int] = ...) -> None: ...

class Pod(_message.Message):
    __slots__ = ("uid", "namespace", "name", "account", "job", "report", "stamp")
    UID_FIELD_NUMBER: _ClassVar[int]
    NAMESPACE_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    ACCOUNT_FIELD_NUMBER: _ClassVar[int]
    JOB_FIELD_NUMBER: _ClassVar[int]
    REPORT_FIELD_NUMBER: _ClassVar[int]
    STAMP_FIELD_NUMBER: _ClassVar[int]
    uid: str
    namespace: str
    name: str
    account: str
    job: Job
    report: bytes
    stamp: str
    def __init__(self, uid: _Optional[str] = ..., namespace: _Optional[str] = ..., name: _Optional[str] = ..., account: _Optional[str] = ..., job: _Optional[_Union[Job, _Mapping]] = ..., report: _Optional[bytes] = ..., stamp: _Optional[str] = ...) -> None: ...

class Job(_message.Message):
    __slots__ = ("id", "state", "ended", "reason", "node", "output", "address", "starts_at", "gang", "script", "requeued")
    ID_FIELD_NUMBER: _ClassVar[int]
    STATE_FIELD_NUMBER: _ClassVar[int]
    ENDED_FIELD_NUMBER: _ClassVar[int]
    REASON_FIELD_NUMBER: _ClassVar[int]
    NODE_FIELD_NUMBER: _ClassVar[int]
    OUTPUT_FIELD_NUMBER: _ClassVar[int]
    ADDRESS_FIELD_NUMBER: _ClassVar[int]
    STARTS_AT_FIELD_NUMBER: _ClassVar[int]
    GANG_FIELD_NUMBER: _ClassVar[int]
    SCRIPT_FIELD_NUMBER: _ClassVar[int]
    REQUEUED_FIELD_NUMBER: _ClassVar[int]
    id: str
    state: str
    ended: bool
    reason: str
    node: str
    output: str
    address: str
    starts_at: int
    gang: bool
    script: bool
    requeued: bool
    def __init__(self, id: _Optional[str] = ..., state: _Optional[str] = ..., ended: _Optional[bool] = ..., reason: _Optional[str] = ..., node: _Optional[str] = ..., output: _Optional[str] = ..., address: _Optional[str] = ..., starts_at: _Optional[int] = ..., gang: _Optional[bool] = ..., script: _Optional[bool] = ..., requeued: _Optional[bool] = ...) -> None: ...

class JobList(_message.Message):
    __slots__ = ("jobs",)
    JOBS_FIELD_NUMBER: _ClassVar[int]
    jobs: _containers.RepeatedCompositeFieldContainer[ListedJob]
    def __init__(self, jobs: _Optional[_Iterable[_Union[ListedJob, _Mapping]]] = ...) -> None: ...

class ListedJob(_message.Message):
    __slots__ = ("job", "name", "user", "partition", "nodes", "resources", "ends_at")
    JOB_FIELD_NUMBER: _ClassVar[int]
    NAME_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PARTITION_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    RESOURCES_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_FIELD_NUMBER: _ClassVar[int]
    job: Job
    name: str
    user: str
    partition: str
    nodes: str
    resources: str
    ends_at: int
    def __init__(self, job: _Optional[_Union[Job, _Mapping]] = ..., name: _Optional[str] = ..., user: _Optional[str] = ..., partition: _Optional[str] = ..., nodes: _Optional[str] = ..., resources: _Optional[str] = ..., ends_at: _Optional[int] = ...) -> None: ...

class LogsRequest(_message.Message):
    __slots__ = ("uid", "container", "attempt", "follow", "timestamps", "tail_lines", "since")
    UID_FIELD_NUMBER: _ClassVar[int]
    CONTAINER_FIELD_NUMBER: _ClassVar[int]
    ATTEMPT_FIELD_NUMBER: _ClassVar[int]
    FOLLOW_FIELD_NUMBER: _ClassVar[int]
    TIMESTAMPS_FIELD_NUMBER: _ClassVar[int]
    TAIL_LINES_FIELD_NUMBER: _ClassVar[int]
    SINCE_FIELD_NUMBER: _ClassVar[int]
    uid: str
    container: str
    attempt: int
    follow: bool
    timestamps: bool
    tail_lines: int
    since: str
    def __init__(self, uid: _Optional[str] = ..., container: _Optional[str] = ..., attempt: _Optional[int] = ..., follow: _Optional[bool] = ..., timestamps: _Optional[bool] = ..., tail_lines: _Optional[int] = ..., since: _Optional[str] = ...) -> None: ...

class LogChunk(_message.Message):
    __slots__ = ("data",)
    DATA_FIELD_NUMBER: _ClassVar[int]
    data: bytes
    def __init__(self, data: _Optional[bytes] = ...) -> None: ...

class ConfigureRequest(_message.Message):
    __slots__ = ("files", "local_database", "has_state")
    class FilesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: str
        def __init__(self, key: _Optional[str] = ..., value: _Optional[str] = ...) -> None: ...
    FILES_FIELD_NUMBER: _ClassVar[int]
    LOCAL_DATABASE_FIELD_NUMBER: _ClassVar[int]
    HAS_STATE_FIELD_NUMBER: _ClassVar[int]
    files: _containers.ScalarMap[str, str]
    local_database: bool
    has_state: bool
    def __init__(self, files: _Optional[_Mapping[str, str]] = ..., local_database: _Optional[bool] = ..., has_state: _Optional[bool] = ...) -> None: ...

class SyncNodesRequest(_message.Message):
    __slots__ = ("members", "spares", "expecting")
    MEMBERS_FIELD_NUMBER: _ClassVar[int]
    SPARES_FIELD_NUMBER: _ClassVar[int]
    EXPECTING_FIELD_NUMBER: _ClassVar[int]
    members: _containers.RepeatedCompositeFieldContainer[Member]
    spares: _containers.RepeatedCompositeFieldContainer[Spare]
    expecting: bool
    def __init__(self, members: _Optional[_Iterable[_Union[Member, _Mapping]]] = ..., spares: _Optional[_Iterable[_Union[Spare, _Mapping]]] = ..., expecting: _Optional[bool] = ...) -> None: ...

class Member(_message.Message):
    __slots__ = ("node", "intent", "evict", "features", "weight")
    class Intent(int, metaclass=_enum_type_wrapper.EnumTypeWrapper):
        __slots__ = ()
        SERVE: _ClassVar[Member.Intent]
        CORDON: _ClassVar[Member.Intent]
        DRAIN: _ClassVar[Member.Intent]
        LEAVE: _ClassVar[Member.Intent]
    SERVE: Member.Intent
    CORDON: Member.Intent
    DRAIN: Member.Intent
    LEAVE: Member.Intent
    NODE_FIELD_NUMBER: _ClassVar[int]
    INTENT_FIELD_NUMBER: _ClassVar[int]
    EVICT_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    WEIGHT_FIELD_NUMBER: _ClassVar[int]
    node: str
    intent: Member.Intent
    evict: bool
    features: _containers.RepeatedScalarFieldContainer[str]
    weight: int
    def __init__(self, node: _Optional[str] = ..., intent: _Optional[_Union[Member.Intent, str]] = ..., evict: _Optional[bool] = ..., features: _Optional[_Iterable[str]] = ..., weight: _Optional[int] = ...) -> None: ...

class Spare(_message.Message):
    __slots__ = ("node", "cpus", "memory_mib", "features", "gres")
    NODE_FIELD_NUMBER: _ClassVar[int]
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    FEATURES_FIELD_NUMBER: _ClassVar[int]
    GRES_FIELD_NUMBER: _ClassVar[int]
    node: str
    cpus: int
    memory_mib: int
    features: _containers.RepeatedScalarFieldContainer[str]
    gres: str
    def __init__(self, node: _Optional[str] = ..., cpus: _Optional[int] = ..., memory_mib: _Optional[int] = ..., features: _Optional[_Iterable[str]] = ..., gres: _Optional[str] = ...) -> None: ...

class SyncNodesReply(_message.Message):
    __slots__ = ("departures", "cluster", "evictions", "strays", "lost_features")
    DEPARTURES_FIELD_NUMBER: _ClassVar[int]
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    EVICTIONS_FIELD_NUMBER: _ClassVar[int]
    STRAYS_FIELD_NUMBER: _ClassVar[int]
    LOST_FEATURES_FIELD_NUMBER: _ClassVar[int]
    departures: _containers.RepeatedCompositeFieldContainer[Departure]
    cluster: Cluster
    evictions: _containers.RepeatedCompositeFieldContainer[Eviction]
    strays: _containers.RepeatedCompositeFieldContainer[Node]
    lost_features: _containers.RepeatedScalarFieldContainer[str]
    def __init__(self, departures: _Optional[_Iterable[_Union[Departure, _Mapping]]] = ..., cluster: _Optional[_Union[Cluster, _Mapping]] = ..., evictions: _Optional[_Iterable[_Union[Eviction, _Mapping]]] = ..., strays: _Optional[_Iterable[_Union[Node, _Mapping]]] = ..., lost_features: _Optional[_Iterable[str]] = ...) -> None: ...

class Departure(_message.Message):
    __slots__ = ("node", "jobs", "obstacle")
    NODE_FIELD_NUMBER: _ClassVar[int]
    JOBS_FIELD_NUMBER: _ClassVar[int]
    OBSTACLE_FIELD_NUMBER: _ClassVar[int]
    node: str
    jobs: _containers.RepeatedCompositeFieldContainer[RunningJob]
    obstacle: str
    def __init__(self, node: _Optional[str] = ..., jobs: _Optional[_Iterable[_Union[RunningJob, _Mapping]]] = ..., obstacle: _Optional[str] = ...) -> None: ...

class Eviction(_message.Message):
    __slots__ = ("node", "job_id", "requeued")
    NODE_FIELD_NUMBER: _ClassVar[int]
    JOB_ID_FIELD_NUMBER: _ClassVar[int]
    REQUEUED_FIELD_NUMBER: _ClassVar[int]
    node: str
    job_id: str
    requeued: bool
    def __init__(self, node: _Optional[str] = ..., job_id: _Optional[str] = ..., requeued: _Optional[bool] = ...) -> None: ...

class RunningJob(_message.Message):
    __slots__ = ("id", "user", "ends_at")
    ID_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    ENDS_AT_FIELD_NUMBER: _ClassVar[int]
    id: str
    user: str
    ends_at: int
    def __init__(self, id: _Optional[str] = ..., user: _Optional[str] = ..., ends_at: _Optional[int] = ...) -> None: ...

class Load(_message.Message):
    __slots__ = ("cluster", "waiting", "other_reasons", "running", "uses")
    class OtherReasonsEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: int
        def __init__(self, key: _Optional[str] = ..., value: _Optional[int] = ...) -> None: ...
    class UsesEntry(_message.Message):
        __slots__ = ("key", "value")
        KEY_FIELD_NUMBER: _ClassVar[int]
        VALUE_FIELD_NUMBER: _ClassVar[int]
        key: str
        value: Amounts
        def __init__(self, key: _Optional[str] = ..., value: _Optional[_Union[Amounts, _Mapping]] = ...) -> None: ...
    CLUSTER_FIELD_NUMBER: _ClassVar[int]
    WAITING_FIELD_NUMBER: _ClassVar[int]
    OTHER_REASONS_FIELD_NUMBER: _ClassVar[int]
    RUNNING_FIELD_NUMBER: _ClassVar[int]
    USES_FIELD_NUMBER: _ClassVar[int]
    cluster: Cluster
    waiting: _containers.RepeatedCompositeFieldContainer[WaitingJob]
    other_reasons: _containers.ScalarMap[str, int]
    running: _containers.RepeatedCompositeFieldContainer[StartedJob]
    uses: _containers.MessageMap[str, Amounts]
    def __init__(self, cluster: _Optional[_Union[Cluster, _Mapping]] = ..., waiting: _Optional[_Iterable[_Union[WaitingJob, _Mapping]]] = ..., other_reasons: _Optional[_Mapping[str, int]] = ..., running: _Optional[_Iterable[_Union[StartedJob, _Mapping]]] = ..., uses: _Optional[_Mapping[str, Amounts]] = ...) -> None: ...

class Amounts(_message.Message):
    __slots__ = ("cpus", "memory_mib", "gpus")
    CPUS_FIELD_NUMBER: _ClassVar[int]
    MEMORY_MIB_FIELD_NUMBER: _ClassVar[int]
    GPUS_FIELD_NUMBER: _ClassVar[int]
    cpus: int
    memory_mib: int
    gpus: int
    def __init__(self, cpus: _Optional[int] = ..., memory_mib: _Optional[int] = ..., gpus: _Optional[int] = ...) -> None: ...

class WaitingJob(_message.Message):
    __slots__ = ("ids", "user", "partitions", "total", "gpu_type", "nodes", "nodes_estimated", "tasks", "tasks_per_node", "exclusive", "constraint", "required_nodes", "excluded_nodes", "submitted_at", "time_limit_seconds")
    IDS_FIELD_NUMBER: _ClassVar[int]
    USER_FIELD_NUMBER: _ClassVar[int]
    PARTITIONS_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    GPU_TYPE_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    NODES_ESTIMATED_FIELD_NUMBER: _ClassVar[int]
    TASKS_FIELD_NUMBER: _ClassVar[int]
    TASKS_PER_NODE_FIELD_NUMBER: _ClassVar[int]
    EXCLUSIVE_FIELD_NUMBER: _ClassVar[int]
    CONSTRAINT_FIELD_NUMBER: _ClassVar[int]
    REQUIRED_NODES_FIELD_NUMBER: _ClassVar[int]
    EXCLUDED_NODES_FIELD_NUMBER: _ClassVar[int]
    SUBMITTED_AT_FIELD_NUMBER: _ClassVar[int]
    TIME_LIMIT_SECONDS_FIELD_NUMBER: _ClassVar[int]
    ids: _containers.RepeatedScalarFieldContainer[str]
    user: str
    partitions: _containers.RepeatedScalarFieldContainer[str]
    total: Amounts
    gpu_type: str
    nodes: int
    nodes_estimated: bool
    tasks: int
    tasks_per_node: int
    exclusive: bool
    constraint: str
    required_nodes: _containers.RepeatedScalarFieldContainer[str]
    excluded_nodes: _containers.RepeatedScalarFieldContainer[str]
    submitted_at: int
    time_limit_seconds: int
    def __init__(self, ids: _Optional[_Iterable[str]] = ..., user: _Optional[str] = ..., partitions: _Optional[_Iterable[str]] = ..., total: _Optional[_Union[Amounts, _Mapping]] = ..., gpu_type: _Optional[str] = ..., nodes: _Optional[int] = ..., nodes_estimated: _Optional[bool] = ..., tasks: _Optional[int] = ..., tasks_per_node: _Optional[int] = ..., exclusive: _Optional[bool] = ..., constraint: _Optional[str] = ..., required_nodes: _Optional[_Iterable[str]] = ..., excluded_nodes: _Optional[_Iterable[str]] = ..., submitted_at: _Optional[int] = ..., time_limit_seconds: _Optional[int] = ...) -> None: ...

class StartedJob(_message.Message):
    __slots__ = ("job", "nodes", "total")
    JOB_FIELD_NUMBER: _ClassVar[int]
    NODES_FIELD_NUMBER: _ClassVar[int]
    TOTAL_FIELD_NUMBER: _ClassVar[int]
    job: RunningJob
    nodes: _containers.RepeatedScalarFieldContainer[str]
    total: Amounts
    def __init__(self, job: _Optional[_Union[RunningJob, _Mapping]] = ..., nodes: _Optional[_Iterable[str]] = ..., total: _Optional[_Union[Amounts, _Mapping]] = ...) -> None: ...
