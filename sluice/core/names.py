"""Every label, annotation, taint and finalizer that Sluice reads or writes."""

import re

# Holds a resource until Sluice has undone what it did for it.
FINALIZER = "sluice.dev/cleanup"

# On a virtual Node: its role (one of the values below), and the SlurmBridge that it belongs to.
NODE_ROLE_LABEL = "sluice.dev/virtual-node"
PARTITION_ROLE = "partition"
MACHINE_ROLE = "machine"
BRIDGE_LABEL = "sluice.dev/bridge"
BRIDGE_NAMESPACE_LABEL = "sluice.dev/bridge-namespace"
# On a SlurmBridge: the SHA-256 of the token of the one `sluice attach` that may carry its session.
SESSION_ANNOTATION = "sluice.dev/session"
# On a partition's Node, for pods to select.
PARTITION_LABEL = "sluice.dev/partition"
# On a partition's Node, followed by a feature or a GPU type that some node of it has: "true".
FEATURE_LABEL_PREFIX = "feature.sluice.dev/"
GPU_TYPE_LABEL_PREFIX = "gpu.sluice.dev/"
# On a virtual Node: Slurm's own name for it, which need not be a valid label value.
SLURM_NAME_ANNOTATION = "sluice.dev/slurm-name"

# On a Node, followed by a word of a profile: "true". As an annotation, by the name of a value.
PROFILE_PREFIX = "profile.sluice.dev/"
# On a Node whose profile the manager writes, so that the DaemonSet stays away.
PROFILED_LABEL = "sluice.dev/profiled-by-manager"
# On a Node whose Host is drained for an anomaly. Not a cordon, which would hide an admin's.
ANOMALY_TAINT = "sluice.dev/anomalous"
# On a Host: measure it, as one of the values below says. The manager then removes this.
PROFILE_REQUEST_ANNOTATION = "sluice.dev/profile-request"
PROFILE_NOW = "now"
PROFILE_AFRESH = "afresh"
PROFILE_NETWORK = "network"

# metrics-server's own: where it finds this Node's figures on a port that serves many Nodes.
METRICS_PATH_ANNOTATION = "metrics.k8s.io/resource-metrics-path"

# Keeps ordinary pods off virtual Nodes. The RuntimeClass tolerates the partition value alone.
VIRTUAL_NODE_TAINT = "sluice.dev/virtual-node"
# A second reason to avoid a partition's Node, so that a worker with the surplus taint is preferred.
NOT_A_WORKER_TAINT = "sluice.dev/not-a-worker"
# Steers pods that select no partition to Slurm's default one.
NON_DEFAULT_PARTITION_TAINT = "sluice.dev/non-default-partition"
# Steers pods that select no cluster away from one that has onlyWhenSelected.
UNSELECTED_TAINT = "sluice.dev/only-when-selected"
# How the names of a check's pod, and of the SlurmBridge that goes with it, begin.
CHECK_PREFIX = "sluice-check-"
# Keeps pods waiting while a partition has no node, as Slurm would refuse their jobs.
NO_NODES_TAINT = "sluice.dev/no-nodes"
# Keeps new pods off a partition that takes no jobs, or that the account can no longer use.
CLOSED_TAINT = "sluice.dev/partition-closed"

# The whole opt-in of a pod.
RUNTIME_CLASS = "slurm"
# On a namespace: "true" gives its new pods that class. On one of its pods: "false" keeps it out,
# and "true" sends an operator too.
OPT_IN_LABEL = "sluice.dev/slurm"
# On a pod of such a namespace: why it was not given the class.
STAYS_ANNOTATION = "sluice.dev/not-on-slurm"
# On a pod: the Unix account that it asks to run as. On a volume: the one that owns its folder.
ACCOUNT_ANNOTATION = "sluice.dev/account"
# In a StorageClass.
PROVISIONER = "sluice.dev/shared"
# On a volume that Sluice has made: its SlurmBridge, the volumeDir of that time, and its folder.
VOLUME_BRIDGE_ANNOTATION = "sluice.dev/volume-bridge"
VOLUME_PARENT_ANNOTATION = "sluice.dev/volume-parent"
VOLUME_PATH_ANNOTATION = "sluice.dev/volume-path"
# On a pod: the id of its Slurm job.
JOB_ID_ANNOTATION = "sluice.dev/job-id"
# On a pod: run it with no container, after loading these environment modules (there may be none).
MODULES_ANNOTATION = "sluice.dev/modules"
# On a pod: the text of an sbatch script, which it runs in place of a command.
SCRIPT_ANNOTATION = "sluice.dev/script"
# Beside it: the umask for the script and its output files, such as 027.
UMASK_ANNOTATION = "sluice.dev/umask"
# Kubernetes' own, on the pods of a Job.
JOB_NAME_LABEL = "batch.kubernetes.io/job-name"
# On a pod: with "true", it succeeds once its images are in a cache, and never runs.
PULL_ONLY_ANNOTATION = "sluice.dev/pull-only"
# On a pod or its workload: "true" makes an Indexed Job's pods one multi-node job, and "false" keeps
# a JobSet's or a PodGroup's apart.
GANG_ANNOTATION = "sluice.dev/gang"
# On a gang's pods or their workload: how srun starts MPI, as in its option --mpi.
MPI_ANNOTATION = "sluice.dev/mpi"
# scheduler-plugins' own: the PodGroup that a pod is in.
POD_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"
# On a pod or its workload, followed by the long name of an sbatch option.
SBATCH_PREFIX = "slurm.sluice.dev/"
# Other bridges' annotations, which are read too.
INTERLINK_PREFIX = "slurm-job.vk.io/"
SLINKY_PREFIX = "slurmjob.slinky.slurm.net/"
OLD_SLINKY_PREFIX = "slinky.slurm.net/"
# A pod's condition: Slurm has taken its job.
SUBMITTED_CONDITION = "sluice.dev/Submitted"

# On a mirror of one of Slurm's own jobs: its owner. Annotations with the prefix have the rest.
MIRROR_LABEL = "sluice.dev/mirror-of-user"
MIRROR_ANNOTATION_PREFIX = "job.sluice.dev/"
# Kubernetes' own: the pod only stands for something, so it gets no token, and drains pass it by.
MIRROR_POD_ANNOTATION = "kubernetes.io/config.mirror"

# On a Slurm Machine. Deleting a Cluster skips pre-drain hooks, but never pre-terminate ones.
SLURM_DRAIN_HOOK = "pre-terminate.delete.hook.machine.cluster.x-k8s.io/sluice-slurm"

# On a SlurmBridge: the name of the control plane that keeps it, or nothing once that has gone.
PLANE_ANNOTATION = "sluice.dev/control-plane"
# On a control plane: what the admin has set on its SlurmBridge, as JSON, for `clusterctl move`.
BRIDGE_SETTINGS_ANNOTATION = "sluice.dev/bridge-settings"
# On a control plane's SlurmBridge: the control plane itself is going, so it may wind down.
CLOSING_ANNOTATION = "sluice.dev/closing"

# On a controller Machine: when it was first made. `clusterctl move` gives it a new creation time.
CREATED_ANNOTATION = "sluice.dev/created"
# On a Machine whose bootstrap also writes the settings that X11 forwarding needs.
X11_READY_ANNOTATION = "sluice.dev/x11-ready"

# On a Slurm Machine: whether it is empty, and if not, what it waits for.
DRAINED_CONDITION = "SlurmDrained"
# On a Slurm Machine: True while its node is missing or out of service, which needs a person.
NODE_FAULT_CONDITION = "SlurmNodeFault"
# On a Slurm Machine that is draining: when the jobs that still run are requeued (RFC 3339).
DRAIN_DEADLINE_ANNOTATION = "sluice.dev/drain-deadline"
# On a Machine that a move is draining: the deadline that an admin had given it before.
EARLIER_DEADLINE_ANNOTATION = "sluice.dev/drain-deadline-before-move"
# On a Machine: the id of the move that is draining it.
DRAIN_ANNOTATION = "sluice.dev/drain-for-move"
# On that Machine's real Node. Not a cordon, which would hide an admin's.
MOVING_TAINT = "sluice.dev/moving"
# Steers new pods away from a worker that a Balancer wants empty. Its value is that Balancer.
SURPLUS_TAINT = "sluice.dev/surplus"
# On a MachineDeployment: a size to set once, in place of `replicas`, and the last that was set.
SIZE_ANNOTATION = "sluice.dev/initial-replicas"
SIZED_ANNOTATION = "sluice.dev/initial-replicas-applied"
# On a Machine that a SluiceRemediation reboots. While that is wanted, its node leaves Slurm, and
# the condition above then has the reason below. While it is under way, the node takes no job.
REBOOT_ANNOTATION = "sluice.dev/reboot"
REBOOT_WANTED = "wanted"
REBOOT_UNDER_WAY = "under-way"
LEFT_FOR_REBOOT = "LeftForReboot"
# On a MachineDeployment, followed by a move's id: its replicas have been changed for that move.
SCALED_ANNOTATION_PREFIX = "moves.sluice.dev/"
# On a virtual Node: its jobs' ids, and when their time limits will have ended them all.
JOBS_ANNOTATION = "sluice.dev/jobs"
FREE_AT_ANNOTATION = "sluice.dev/free-at"

# On a Host that `sluice host` is adding or removing: no machine may claim it.
HOLD_ANNOTATION = "sluice.dev/hold"
# On a Host, with any value but "false": no Balancer moves it or switches it.
FIXED_LABEL = "sluice.dev/fixed"
# On a Host that is set aside: try to boot it again. The manager then removes this.
BOOT_RETRY_ANNOTATION = "sluice.dev/retry-boot"
# On a Host, followed by each Ansible group that it was discovered in: "true".
GROUP_LABEL_PREFIX = "group.sluice.dev/"
# On an invitation's ServiceAccount: when its token ends, and the Secret of the key that it offers.
INVITATION_ENDS_ANNOTATION = "sluice.dev/invitation-ends"
INVITATION_KEY_ANNOTATION = "sluice.dev/invitation-key"

# On a Host that a Site's driver makes: its flavor.
FLAVOR_LABEL = "sluice.dev/flavor"
# On a Machine's Node: its Host's site.
SITE_LABEL = "sluice.dev/site"
# On a partition's Node, followed by a site that some node of it is in: "true".
SITE_LABEL_PREFIX = "site.sluice.dev/"
# On a Host with a lease's claim: its terms, as JSON.
LOAN_ANNOTATION = "sluice.dev/loan"
# On a HostLease that has got its machines. Unlike its status, this survives `clusterctl move`.
GRANTED_ANNOTATION = "sluice.dev/granted"
# On a Host behind NAT: where the other Sites reach its WireGuard port, as IP or IP:PORT.
WIREGUARD_ENDPOINT_ANNOTATION = "sluice.dev/wireguard-endpoint"
# On a Site that may have golden images. It is written before the first is taken.
GOLDEN_IMAGES_ANNOTATION = "sluice.dev/has-golden-images"
# On a Site: the ids of machines without a Host that are to be destroyed. Sluice then removes this.
DESTROY_GUESTS_ANNOTATION = "sluice.dev/destroy-guests"
# On a Host that a Balancer has ordered from a Site: the Balancer. It destroys no other.
MADE_BY_LABEL = "sluice.dev/made-by-balancer"
# On a Host that a Site names as a hypervisor: that Site. No cluster or lease may claim the Host.
HYPERVISOR_ANNOTATION = "sluice.dev/hypervisor-of"

# On what a simulation makes in a cluster: its name. Also the taint of its emulated Nodes.
SIMULATION_LABEL = "sluice.dev/simulation"
# On an emulated Node and its pods, followed by a resource that Kubernetes has no name for.
SIMULATED_RESOURCE_PREFIX = "simulated.sluice.dev/"

# Cluster API's own names.
CLUSTER_NAME_LABEL = "cluster.x-k8s.io/cluster-name"
CONTROL_PLANE_LABEL = "cluster.x-k8s.io/control-plane"
CONTROL_PLANE_NAME_LABEL = "cluster.x-k8s.io/control-plane-name"
DEPLOYMENT_NAME_LABEL = "cluster.x-k8s.io/deployment-name"
WATCH_FILTER_LABEL = "cluster.x-k8s.io/watch-filter"
CONTRACT_LABEL = "cluster.x-k8s.io/v1beta2"
PAUSED_ANNOTATION = "cluster.x-k8s.io/paused"
MANAGED_BY_ANNOTATION = "cluster.x-k8s.io/managed-by"
CLONED_FROM_NAME_ANNOTATION = "cluster.x-k8s.io/cloned-from-name"
CLONED_FROM_KIND_ANNOTATION = "cluster.x-k8s.io/cloned-from-groupkind"
DELETE_FOR_MOVE_ANNOTATION = "clusterctl.cluster.x-k8s.io/delete-for-move"
MOVE_LABEL = "clusterctl.cluster.x-k8s.io/move"
MOVE_HIERARCHY_LABEL = "clusterctl.cluster.x-k8s.io/move-hierarchy"
CLUSTER_SECRET_TYPE = "cluster.x-k8s.io/secret"
DELETE_MACHINE_ANNOTATION = "cluster.x-k8s.io/delete-machine"
DRAIN_LABEL = "cluster.x-k8s.io/drain"
TOPOLOGY_OWNED_LABEL = "topology.cluster.x-k8s.io/owned"

# On a virtual Node. By these the cluster autoscaler leaves it out of its limits, and Kubernetes out
# of its judgement of whether a zone has failed.
VIRTUAL_NODE_LABELS = {"type": "virtual-kubelet", "node.kubernetes.io/exclude-disruption": ""}

# The cluster autoscaler's own: whether a pod may be evicted, and what a group's Nodes will have.
SAFE_TO_EVICT_ANNOTATION = "cluster-autoscaler.kubernetes.io/safe-to-evict"
NODE_LABELS_ANNOTATION = "capacity.cluster-autoscaler.kubernetes.io/labels"
NODE_TAINTS_ANNOTATION = "capacity.cluster-autoscaler.kubernetes.io/taints"
# Kueue's own: on a pod that had to wait in its queue, as its replacement would.
KUEUE_MANAGED_LABEL = "kueue.x-k8s.io/managed"


def is_label_text(text: str) -> bool:
    """Whether it can be a label's value, or its name after the prefix."""
    return bool(re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", text, re.ASCII))
