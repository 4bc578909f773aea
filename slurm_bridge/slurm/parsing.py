"""Reads the output of Slurm's commands."""

from __future__ import annotations

import dataclasses
import itertools
import math
import re
from collections.abc import Iterator, Mapping, Sequence

from ClusterShell.NodeSet import RESOLVER_NOGROUP, NodeSet, NodeSetException

from slurm_bridge.protocol import bridge_pb2 as pb

_HOST_LIST = re.compile(r"([^\[\]]|\[[-,0-9]+\])+")
_MOST_HOSTS = 1 << 18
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
# JobArrayID names one task of an array. Its JobID may be the array's own, which means every task.
_JOB_FIELDS = (
    *("JobArrayID", "UserName", "State", "Reason", "NodeList", "EndTime", "Name", "Partition"),
    *("StartTime", "RestartCnt", "tres-alloc"),
)
# What slurmstepd adds to the output of a job that it ends.
_LAST_WORDS = re.compile(
    r"\*\*\* JOB \d+ ON \S+ CANCELLED AT \S+(?: DUE (?:TO|to) ([A-Za-z ]+?))?(,.*)? \*\*\*"
)
_CAUSES = {
    "TIME LIMIT": "TIMEOUT",
    "PREEMPTION": "PREEMPTED",
    "JOB REQUEUE": "REQUEUED",
    "NODE FAILURE": "NODE_FAIL",
}
_LAUNCH_HOLD = re.compile("launch.fail.*held|JobHoldMaxRequeue")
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
    starts_at: int = 0
    requeues: int = 0
    resources: str = ""
    # In Slurm's short form.
    node_list: str = ""

    @property
    def ended(self) -> bool:
        return self.state in ENDED

    @property
    def held_after_launch(self) -> bool:
        """Slurm's own hold, for a job that a node could not launch. A person's has another name."""
        return not self.ended and bool(_LAUNCH_HOLD.match(self.reason))


@dataclasses.dataclass(frozen=True)
class Details:
    name: str
    state: str
    user: str = ""
    work_dir: str = ""
    # The path of its file.
    output: str = ""


def job_format(separator: str) -> str:
    """Users choose job names, so the separator must be one that they cannot guess."""
    return ",".join(f"{field}:{separator}" for field in _JOB_FIELDS)


def jobs(text: str, separator: str) -> list[Job]:
    *fields, rest = text.split(separator)
    width = len(_JOB_FIELDS)
    if len(fields) % width or rest.strip():
        raise ValueError("squeue's output is cut short")
    found = []
    for start in range(0, len(fields), width):
        *texts, name, partition, begin, requeues, resources = fields[start : start + width]
        id_, user, state, reason, hosts, end = texts
        facts = (expand(hosts), number(end), name, tuple(_names(partition)))
        more = (number(begin), int(requeues), resources, in_order(hosts))
        found.append(Job(plain_id(id_.strip()), user, state, reason, *facts, *more))
    return found


def plain_id(id_: str) -> str:
    """Slurm may write an array's waiting tasks with a stride and a throttle, as 7_[1-9:4%2]."""
    array, bracket, tasks = id_.partition("_[")
    if not bracket:
        return id_
    tasks = tasks.rstrip("]").partition("%")[0]
    return f"{array}_[{','.join(map(str, indices(tasks))) if ':' in tasks else tasks}]"


def job_number(id_: str) -> str:
    """Of the whole array, or of the whole heterogeneous job."""
    return id_.partition("_")[0].partition("+")[0]


def task_ids(id_: str) -> list[str]:
    """7_[1-2,5] stands for 7_1, 7_2 and 7_5, and a first component, 7+0, for all of job 7."""
    array, bracket, tasks = plain_id(id_.removesuffix("+0")).partition("_[")
    return [f"{array}_{index}" for index in indices(tasks[:-1])] if bracket else [array]


def recorded_states(text: str, ids: Sequence[str] = ()) -> dict[tuple[str, str], str]:
    """Parse sacct's JobID, State and JobName into the state of each ended job, by id and name."""
    rows = [line.split("|", 2) for line in text.splitlines() if line.count("|") > 1]
    states = {
        (task, name): state.partition(" ")[0] for id_, state, name in rows for task in task_ids(id_)
    }
    gaps = set(ids) - {task for task, _ in states}
    # A waiting task that is cancelled leaves nothing behind but a gap in its array.
    for array, name in {(id_.partition("_")[0], name) for id_, _, name in rows if "_" in id_}:
        states |= {(task, name): "CANCELLED" for task in gaps if task.startswith(f"{array}_")}
    return {job: state for job, state in states.items() if state in ENDED}


def settings(text: str) -> dict[str, str]:
    """Parse `scontrol show config`. What is not set is empty."""
    found = re.findall(r"^(\w+) *= (.*)$", text, re.MULTILINE)
    return {name: "" if value == "(null)" else value for name, value in found}


def details(text: str) -> Details | None:
    """Parse `scontrol show job`."""
    fields = (
        r"JobName=(.*)",
        r"JobState=(\w+)",
        r"UserId=([^(\s]*)",
        "WorkDir=(.*)",
        "StdOut=(.*)",
    )
    matches = (re.search(rf"\s{field}", text) for field in fields)
    found = Details(*(match[1].rstrip() if match else "" for match in matches))
    return found if found.state else None


def state_in_output(output: str) -> str | None:
    """How a job ended, where Slurm has said so in its output."""
    found = _LAST_WORDS.search(output)
    return _CAUSES.get(found[1], "CANCELLED") if found else None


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
            gpu_types=gpu_types(fields.get("Gres", "")),
            weight=number(fields.get("Weight", "")),
            machine=fields.get("Arch", ""),
            kernel=kernel(fields.get("OS", "")),
        )
        for fields in records(text, "NodeName")
    ]


def kernel(system: str) -> str:
    """From a node's operating system, such as Linux 6.1.0-9-amd64 #1 SMP."""
    return "".join(system.split()[1:2])


def inactive_features(node: dict[str, str]) -> set[str]:
    return set(_names(node["AvailableFeatures"])) - set(_names(node["ActiveFeatures"]))


def gpu_types(gres: str) -> list[str]:
    """From a node's resources, such as gpu:a100:2(S:0,1),shard:8."""
    items = (item.split(":") for item in re.sub(r"\([^)]*\)", "", gres).split(","))
    found = (parts[1:-1] for parts in items if parts[0] == "gpu" and parts[-1] != "0")
    return sorted({"".join(words[:1]).replace("no_consume", "") for words in found})


def partition(fields: Mapping[str, str]) -> pb.Partition:
    usual, state = fields.get("Default") == "YES", fields.get("State", "")
    return pb.Partition(name=fields["PartitionName"], is_default=usual, state=state)


def records(text: str, first_field: str) -> Iterator[dict[str, str]]:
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


def indices(tasks: str) -> Iterator[int]:
    for part in tasks.split(","):
        span, _, stride = part.partition(":")
        first, _, last = span.partition("-")
        yield from range(int(first), int(last or first) + 1, int(stride or 1))


def number(text: str) -> int:
    return int(text) if text.isdecimal() else 0


def _names(text: str) -> list[str]:
    return [] if text in ("", "(null)") else text.split(",")


def expand(hosts: str) -> tuple[str, ...]:
    """By Slurm's rule, which ClusterShell lacks: n[08-100] pads to the width of 08."""
    if "[" not in hosts:
        return tuple(_names(hosts))
    if not _HOST_LIST.fullmatch(hosts):
        raise ValueError(f"{hosts[:80]!r} is not a list of hosts")
    names: list[str] = []
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", hosts):
        parts = re.split(r"[\[\]]", pattern)
        choices = [_padded(part) if n % 2 else [part] for n, part in enumerate(parts)]
        if len(names) + math.prod(map(len, choices)) > _MOST_HOSTS:
            raise ValueError(f"{hosts[:80]!r} names more than {_MOST_HOSTS} hosts")
        names += map("".join, itertools.product(*choices))
    return tuple(names)


def _padded(spans: str) -> list[str]:
    widths = ((span, len(span.partition("-")[0])) for span in spans.split(","))
    padded = (f"{number:0{width}}" for span, width in widths for number in indices(span))
    return list(itertools.islice(padded, _MOST_HOSTS + 1))


def in_order(hosts: str) -> str:
    """slurmctld lists nodes in the order in which they joined, as in n[4,3]."""
    try:
        return str(NodeSet(hosts, resolver=RESOLVER_NOGROUP)) if "," in hosts else hosts
    except NodeSetException:
        return hosts
