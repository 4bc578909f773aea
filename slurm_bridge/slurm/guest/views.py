"""What an ordinary account can see and use of a cluster, which may be very little."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol.wellknown import ANY_PARTITION
from slurm_bridge.slurm import parsing, units
from slurm_bridge.slurm.guest.associations import Association

# The fields of a partition or of the configuration, as scontrol shows them.
Fields = Mapping[str, str]
_NAMED = 8


class Guest(NamedTuple):
    groups: Collection[str]
    # Empty where there is no accounting, or it does not answer.
    associations: Sequence[Association]
    # The login node's, as uname -m gives it.
    machine: str


def of(
    nodes: Sequence[pb.Node], partitions: Sequence[Fields], settings: Fields, guest: Guest
) -> pb.Cluster:
    """`nodes` and `partitions` are empty where the site keeps them private."""
    enforced = "associations" in settings.get("AccountingStorageEnforce", "")
    guest = guest if enforced else guest._replace(associations=())
    why = {item["PartitionName"]: _obstacle(item, guest) for item in partitions}
    usable = [item for item in partitions if not why[item["PartitionName"]]]
    cluster = pb.Cluster(nodes=nodes, partitions=map(parsing.partition, usable))
    if not nodes:
        populated = (item for item in usable if parsing.number(item.get("TotalNodes", "")))
        cluster.nodes.extend(_stand_in(item, settings, guest) for item in populated)
    if left_out := [f"{name} ({reason})" for name, reason in why.items() if reason]:
        more = f", and {len(left_out) - _NAMED} more" if len(left_out) > _NAMED else ""
        cluster.findings.append(
            f"These partitions have no Node: {', '.join(left_out[:_NAMED])}{more}."
        )
    if settings.get("JobSubmitPlugins") or not any(p.is_default for p in cluster.partitions):
        _leave_choice_to_site(cluster)
    if not partitions and not nodes:
        cluster.nodes.append(_stand_in({"PartitionName": ANY_PARTITION}, settings, guest))
    return cluster


def memory_given(cpus: int, partition: Fields, settings: Fields) -> float:
    """How many MiB a job with so many CPUs gets on a node, when it asks for none."""
    whole = partition.get("OverSubscribe") == "EXCLUSIVE"
    whole |= settings.get("SelectType") == "select/linear"
    for level in (partition, settings):
        if amount := parsing.number(level.get("DefMemPerNode", "")):
            return amount
        if amount := parsing.number(level.get("DefMemPerCPU", "")):
            return float("inf") if whole else amount * cpus
    return float("inf")


def _obstacle(partition: Fields, guest: Guest) -> str:
    """Slurm would take a job for most of these, and then leave it queued for ever."""
    if partition.get("RootOnly") == "YES" or not _admits(partition, "Groups", guest.groups):
        return "for other groups"
    if guest.associations and not any(_opens(item, partition) for item in guest.associations):
        return "for other accounts"
    hidden = partition.get("Hidden") == "YES" and partition.get("Default") != "YES"
    return "hidden" if hidden else ""


def _opens(association: Association, partition: Fields) -> bool:
    if association.barred or association.partition not in ("", partition["PartitionName"]):
        return False
    accounts = {association.account, *association.parents}
    qualities = association.qos
    return _admits(partition, "Accounts", accounts) and (
        not qualities or any(_admits(partition, "Qos", [name]) for name in qualities)
    )


def _admits(partition: Fields, what: str, names: Collection[str]) -> bool:
    allowed = set(partition.get(f"Allow{what}", "").split(","))
    denied = set(partition.get(f"Deny{what}", "").split(","))
    if allowed in ({"ALL"}, {""}):
        return denied.isdisjoint(names)
    return not allowed.isdisjoint(names)


def _leave_choice_to_site(cluster: pb.Cluster) -> None:
    named = {item.name for item in cluster.partitions if item.state != "INACTIVE"}
    for node in cluster.nodes:
        if not named or not named.isdisjoint(node.partitions):
            node.partitions.append(ANY_PARTITION)
    for item in cluster.partitions:
        item.is_default = False
    cluster.partitions.add(name=ANY_PARTITION, is_default=True, state="UP")


def _stand_in(partition: Fields, settings: Fields, guest: Guest) -> pb.Node:
    """The login node's architecture is a guess, which a job that relies on it checks."""
    totals = dict(re.findall(r"([^,=]+)=([^,]+)", partition.get("TRES", "")))
    types = [name.partition(":")[2] for name in totals if name.startswith("gres/gpu:")]
    # A partition shows its GPUs only where accounting counts them.
    counted = totals and "gres/gpu" in settings.get("AccountingStorageTRES", "").split(",")
    exist = "gres/gpu" in totals if counted else "gpu" in settings.get("GresTypes", "").split(",")
    return pb.Node(
        cpus=parsing.number(partition.get("TotalCPUs", "")),
        memory_mib=int(units.mebibytes(totals.get("mem", "0"))),
        partitions=[partition["PartitionName"]],
        gpu_types=types or ([""] if exist else []),
        machine=guest.machine,
    )
