"""What the virtual Nodes of one Slurm cluster should look like."""

import collections
import dataclasses
import hashlib
import re
from collections.abc import Collection

from sluice.core import clock, names
from sluice.core.resources.bootstrap import Role
from sluice.core.resources.bridges import BridgedMachine, SlurmBridge
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from vkubelet.mapping import architectures, selections
from vkubelet.nodes.conditions import condition
from vkubelet.translation import gpus

# Queueing is Slurm's job, so the scheduler must never find a partition full.
# cluster-proportional-autoscaler adds up cores in 32 bits, where these come to none.
_UNBOUNDED = {"cpu": str(2**32), "memory": "1Ei", "ephemeral-storage": "1Ei", "pods": "100k"}
# Cluster API calls a Node healthy only if it has all of these.
_PRESSURES = ("MemoryPressure", "DiskPressure", "PIDPressure")
_CLOSED = ("INACTIVE", "DRAIN")
CLOSED = {"key": names.CLOSED_TAINT, "effect": "NoSchedule"}
OWN_TAINTS = (
    names.VIRTUAL_NODE_TAINT,
    names.NOT_A_WORKER_TAINT,
    names.NON_DEFAULT_PARTITION_TAINT,
    names.NO_NODES_TAINT,
    names.UNSELECTED_TAINT,
    names.CLOSED_TAINT,
)
# Of a partition's Node. On a machine's, the profile's labels are the manager's.
PARTITION_PREFIXES = (
    names.FEATURE_LABEL_PREFIX,
    names.GPU_TYPE_LABEL_PREFIX,
    names.PROFILE_PREFIX,
    names.SITE_LABEL_PREFIX,
)


@dataclasses.dataclass
class VirtualNode:
    name: str
    annotations: dict[str, str]
    labels: dict[str, str]
    taints: list[Json]
    capacity: dict[str, str]
    allocatable: dict[str, str]
    conditions: list[Json]
    provider_id: str = ""
    # Of status.nodeInfo. What Slurm does not know at present is empty, and stays as it was.
    info: dict[str, str] = dataclasses.field(default_factory=dict)


def bridge_of(node: Json) -> Key | None:
    labels = node["metadata"].get("labels", {})
    if names.BRIDGE_LABEL not in labels or names.BRIDGE_NAMESPACE_LABEL not in labels:
        return None
    return Key(labels[names.BRIDGE_NAMESPACE_LABEL], labels[names.BRIDGE_LABEL])


def partition_of(node: Json) -> str | None:
    """Empty where the site chooses the partition, and None for a machine's Node."""
    if node["metadata"].get("labels", {}).get(names.NODE_ROLE_LABEL) != names.PARTITION_ROLE:
        return None
    name: str | None = node["metadata"].get("annotations", {}).get(names.SLURM_NAME_ANNOTATION)
    return name


def node_name(bridge: Key, role: str, slurm_name: str) -> str:
    """Node names span all namespaces, so a bridge outside `default` adds its own."""
    infix = "partition" if role == names.PARTITION_ROLE else "node"
    suffix = "" if bridge.namespace == "default" else f".{bridge.namespace}"
    own = f"{infix}-{dns_label(slurm_name)}" if slurm_name else f"any-{infix}"
    return f"{bridge.name}-{own}{suffix}"


def desired(
    bridge: SlurmBridge, cluster: pb.Cluster, outage: str, rdma: Collection[str] = ()
) -> list[VirtualNode]:
    """`rdma` has the names by which pods ask for RDMA devices."""
    machines = {machine.name: machine for machine in bridge.spec.machines}
    members = collections.defaultdict(list)
    for item in cluster.nodes:
        for name in item.partitions:
            members[name].append(item)
    alone = len(cluster.partitions) == 1
    # The default one is made first, or a waiting pod would take whichever is there before it.
    partitions = sorted(cluster.partitions, key=lambda item: not item.is_default)
    found = [_partition(bridge, item, members[item.name], rdma, alone=alone) for item in partitions]
    # Only Cluster API needs these, and every Node takes one of the cluster's few pod CIDRs.
    computes = [] if bridge.spec.ssh else present(cluster)
    found += [_compute(bridge.key, node, machines.get(node.name)) for node in computes]
    others = (machine for machine in machines.values() if machine.role is Role.CONTROLLER)
    found += [_service(bridge.key, machine) for machine in others]
    for node in found:
        node.conditions += [condition(type_, False, "NotMeasured") for type_ in _PRESSURES]
        node.conditions.append(reachability(outage))
    return found


def present(cluster: pb.Cluster) -> list[pb.Node]:
    """Placeholders stand for no machine, so they get no Node."""
    return [node for node in cluster.nodes if node.name and "FUTURE" not in node.states]


def reachability(outage: str) -> Json:
    """Apart from Ready, so that an outage evicts no pod and sets off no health check."""
    return condition("SlurmReachable", not outage, "NoAnswer" if outage else "Answers", outage)


def _partition(
    bridge: SlurmBridge,
    partition: pb.Partition,
    members: list[pb.Node],
    rdma: Collection[str],
    *,
    alone: bool,
) -> VirtualNode:
    state = f"The partition is {partition.state}." if partition.name else "The site chooses."
    ready = condition("Ready", True, "PartitionExists", state)
    # The site's own choice may lack what only some nodes have. A pod that needs that goes to a
    # partition that has it, if there is one to name.
    offering = members if partition.name or alone else []
    types = {type_ for item in offering for type_ in item.gpu_types}
    if (whole := bridge.spec.pods.whole_node_gpus) and (partition.name in whole or alone):
        types.add("")
    devices = [*gpus.resources_of(types, bridge.spec.pods.gpu_vendors), *rdma]
    room = _UNBOUNDED | dict.fromkeys(devices, "1M")
    node = _node(bridge.key, names.PARTITION_ROLE, partition.name, room, [ready])
    node.capacity = room | _size([item for item in members if "FUTURE" not in item.states])
    features = {feature for item in offering for feature in item.features}
    keys = [*map(selections.label_of, features), *(names.GPU_TYPE_LABEL_PREFIX + t for t in types)]
    node.labels |= {key: "true" for key in keys if names.is_label_text(key.partition("/")[2])}
    node.labels |= {names.PARTITION_LABEL: label_value(partition.name)} if partition.name else {}
    # Not on a machine's Node, where only DaemonSets would heed it, and make a pod for each.
    node.labels[architectures.OS_LABEL] = "linux"
    # The writer never removes it, so pods that select it can wait in Slurm for a node to come up.
    mixed = len({item.machine for item in members} - {""}) > 1
    if architecture := architectures.of(offering if mixed else members):
        node.labels[architectures.LABEL] = node.info["architecture"] = architecture
    # The scheduler prefers the emptiest Node, also for a pod that tolerates all NoSchedule taints.
    node.taints.append({**node.taints[0], "effect": "PreferNoSchedule"})
    node.taints.append({"key": names.NOT_A_WORKER_TAINT, "effect": "PreferNoSchedule"})
    if bridge.key.name.startswith(names.CHECK_PREFIX):  # Any other pod would be lost with it.
        node.taints.append({"key": names.UNSELECTED_TAINT, "effect": "NoSchedule"})
    elif bridge.spec.only_when_selected:
        node.taints.append({"key": names.UNSELECTED_TAINT, "effect": "PreferNoSchedule"})
    if not partition.is_default:
        node.taints.append({"key": names.NON_DEFAULT_PARTITION_TAINT, "effect": "PreferNoSchedule"})
    # Pods wait for the default one, as another may cost more.
    if bridge.spec.ssh and partition.state in _CLOSED and not partition.is_default:
        node.taints.append(CLOSED)
    if not members:
        node.taints.append({"key": names.NO_NODES_TAINT, "effect": "NoSchedule"})
    return node


def _compute(bridge: Key, node: pb.Node, machine: BridgedMachine | None) -> VirtualNode:
    flags = {
        "SlurmDown": "DOWN" in node.states,
        "SlurmNotResponding": "NOT_RESPONDING" in node.states,
        "SlurmDrain": "DRAIN" in node.states,
    }
    # A drain is a decision, not a fault. And every node is briefly "not responding" after a
    # resume or a restart of slurmctld; Slurm sets it down if that lasts for SlurmdTimeout.
    down = flags["SlurmDown"]
    ready = condition(
        "Ready", not down, "SlurmDown" if down else "SlurmUp", node.reason if down else ""
    )
    conditions = [
        condition(type_, value, "ReportedBySlurm", node.reason if value else "")
        for type_, value in flags.items()
    ]
    room = _size([node]) | {"pods": "0"}
    virtual = _node(bridge, names.MACHINE_ROLE, node.name, room, [ready, *conditions])
    virtual.provider_id = machine.provider_id if machine else ""
    virtual.info = {"architecture": architectures.of([node]), "kernelVersion": node.kernel}
    ends = [job.ends_at for job in node.jobs]
    virtual.annotations |= {
        names.JOBS_ANNOTATION: ",".join(job.id for job in node.jobs),
        names.FREE_AT_ANNOTATION: clock.format_time(max(ends)) if ends and all(ends) else "",
    }
    return virtual


def _size(nodes: list[pb.Node]) -> dict[str, str]:
    memory = sum(node.memory_mib for node in nodes)
    return {"cpu": str(sum(node.cpus for node in nodes)), "memory": f"{memory}Mi"}


def _service(bridge: Key, machine: BridgedMachine) -> VirtualNode:
    ready = condition("Ready", True, "Provisioned", f"This is a {machine.role} machine.")
    node = _node(bridge, names.MACHINE_ROLE, machine.name, {"pods": "0"}, [ready])
    node.provider_id = machine.provider_id
    return node


def _node(
    bridge: Key, role: str, slurm_name: str, room: dict[str, str], conditions: list[Json]
) -> VirtualNode:
    name = node_name(bridge, role, slurm_name)
    labels = {
        names.NODE_ROLE_LABEL: role,
        names.BRIDGE_LABEL: bridge.name,
        names.BRIDGE_NAMESPACE_LABEL: bridge.namespace,
        "kubernetes.io/hostname": label_value(name),
        "node.kubernetes.io/exclude-from-external-load-balancers": "",
        **names.VIRTUAL_NODE_LABELS,
    }
    taint = {"key": names.VIRTUAL_NODE_TAINT, "value": role, "effect": "NoSchedule"}
    annotations = {
        names.SLURM_NAME_ANNOTATION: slurm_name,
        names.METRICS_PATH_ANNOTATION: f"/nodes/{name}/metrics/resource",
    }
    return VirtualNode(name, annotations, labels, [taint], room, room, conditions)


def label_value(text: str) -> str:
    return text if names.is_label_text(text) else dns_label(text)


def dns_label(text: str) -> str:
    """A digest keeps names apart that differ only in what had to be dropped."""
    plain = re.sub(r"[^a-z0-9]+", "-", text.lower()).strip("-")
    if plain == text and 0 < len(text) <= 63:
        return text
    return f"{plain[:54]}-{hashlib.sha256(text.encode()).hexdigest()[:8]}".lstrip("-")
