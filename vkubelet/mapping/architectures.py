"""The processors of a partition's nodes. Slurm names them as uname does, and Kubernetes as Go."""

from collections.abc import Collection, Iterable

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.slurm import parsing

LABEL, OS_LABEL = "kubernetes.io/arch", "kubernetes.io/os"
# The label's value for each machine.
NAMES = {
    "x86_64": "amd64",
    "aarch64": "arm64",
    "armv7l": "arm",
    "i686": "386",
    "loongarch64": "loong64",
    **{name: name for name in ("ppc64le", "riscv64", "s390x")},
}


def of(nodes: Iterable[pb.Node]) -> str:
    """A label has one value, so of several it is the first. Empty while Slurm knows none."""
    return min((NAMES[node.machine] for node in nodes if node.machine in NAMES), default="")


def unfit(cluster: pb.Cluster, partitions: str, machines: Collection[str]) -> str:
    """The nodes to leave out of a job that needs one of these machines, in Slurm's short form."""
    asked = set(partitions.split(","))
    members = (node for node in cluster.nodes if asked.intersection(node.partitions))
    others = [n for n in members if n.machine not in machines and "FUTURE" not in n.states]
    # Slurm knows nothing of a node that is off. Among nodes that all fit, it may be woken.
    mixed = any(node.machine for node in others)
    return parsing.in_order(",".join(node.name for node in others)) if mixed else ""
