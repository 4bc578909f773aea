"""Reads the output of Slurm's commands."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Iterator

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet

from slurm_bridge.v1 import bridge_pb2 as pb

# Any other state, a future one included, counts as not ended.
ENDED = frozenset(
    {
        "BOOT_FAIL",
        "CANCELLED",
        "COMPLETED",
        "DEADLINE",
        "FAILED",
        "NODE_FAIL",
        "OUT_OF_MEMORY",
        "PREEMPTED",
        "TIMEOUT",
    }
)
# %i names one task of an array. Its %A may be the array's own id, which means every task.
_JOB_FIELDS = ("%i", "%u", "%T", "%r", "%N", "%e", "%j", "%P")
# These hold free text, up to the end of their line.
_TEXT_FIELDS = ("Reason", "Comment", "Extra", "OS")
_REASON_STAMP = re.compile(r" \[[^\[\]]*@[^\[\]]*\]$")


@dataclasses.dataclass(frozen=True)
class Job:
    id: str
    user: str
    state: str
    reason: str
    nodes: tuple[str, ...]
    ends_at: int
    name: str
    partitions: tuple[str, ...] = ()

    @property
    def ended(self) -> bool:
        return self.state in ENDED


def job_format(separator: str) -> str:
    """Users choose job names, so the separator must be one that they cannot guess."""
    return "".join(field + separator for field in _JOB_FIELDS)


def jobs(text: str, separator: str) -> list[Job]:
    *fields, rest = text.split(separator)
    width = len(_JOB_FIELDS)
    if len(fields) % width or rest.strip():
        raise ValueError("squeue's output is cut short")
    found = []
    for start in range(0, len(fields), width):
        id_, user, state, reason, hosts, end, name, partition = fields[start : start + width]
        ends_at = int(end) if end.isdecimal() else 0
        places = tuple(_names(partition))
        found.append(Job(id_.strip(), user, state, reason, _expand(hosts), ends_at, name, places))
    return found


def nodes(text: str) -> list[pb.Node]:
    """Parse `scontrol show nodes`. Unlike sinfo, it lists nodes that are in no partition."""
    return [
        pb.Node(
            name=fields["NodeName"],
            address=fields.get("NodeAddr", ""),
            states=fields["State"].replace("*", "+NOT_RESPONDING").split("+"),
            reason=_REASON_STAMP.sub("", fields.get("Reason", "")),
            cpus=int(fields["CPUTot"]),
            memory_mib=int(fields["RealMemory"]),
            features=_names(fields.get("AvailableFeatures", "")),
            partitions=_names(fields.get("Partitions", "")),
        )
        for fields in _records(text, "NodeName")
    ]


def partitions(text: str) -> list[pb.Partition]:
    return [
        pb.Partition(
            name=fields["PartitionName"],
            is_default=fields.get("Default") == "YES",
            state=fields.get("State", ""),
        )
        for fields in _records(text, "PartitionName")
    ]


def _records(text: str, first_field: str) -> Iterator[dict[str, str]]:
    for block in re.split(rf"^(?={first_field}=)", text, flags=re.MULTILINE)[1:]:
        fields: dict[str, str] = {}
        for line in block.split("\n"):
            name, _, value = line.lstrip(" ").partition("=")
            if name in _TEXT_FIELDS:
                fields.setdefault(name, value.rstrip())
            elif "Reason" not in fields:
                for word in line.split():
                    name, _, value = word.partition("=")
                    fields.setdefault(name, value)
        yield fields


def _names(text: str) -> list[str]:
    return [] if text in ("", "(null)") else text.split(",")


def _expand(hosts: str) -> tuple[str, ...]:
    if "[" not in hosts:
        return tuple(_names(hosts))
    return tuple(NodeSet(hosts, resolver=RESOLVER_NOGROUP))
