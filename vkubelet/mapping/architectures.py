"""The processors of a partition's nodes. Slurm names them as uname does, and Kubernetes as Go."""

from collections.abc import Collection, Iterable

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.runner.images.names import ARCHITECTURES
from slurm_bridge.slurm import parsing

LABEL, OS_LABEL = "kubernetes.io/arch", "kubernetes.io/os"


def of(nodes: Iterable[pb.Node]) -> str:
    """A label has one value, so of several it is the first. Empty while Slurm knows none."""
    return min(filter(None, (ARCHITECTURES.get(node.machine) for node in nodes)), default="")


def machines(cluster: pb.Cluster, partitions: str) -> list[str]:
    asked = set(partitions.split(","))
    members = (node for node in cluster.nodes if asked.intersection(node.partitions))
    return sorted({node.machine for node in members} & ARCHITECTURES.keys())


def unfit(cluster: pb.Cluster, partitions: str, machines: Collection[str]) -> str:
    """The nodes to leave out of a job that needs one of these machines, in Slurm's short form."""
    asked = set(partitions.split(","))
    members = (node for node in cluster.nodes if asked.intersection(node.partitions))
    others = [n for n in members if n.machine not in machines and "FUTURE" not in n.states]
    # Slurm knows nothing of a node that is off. Among nodes that all fit, it may be woken.
    mixed = any(node.machine for node in others)
    return parsing.in_order(",".join(node.name for node in others)) if mixed else ""
