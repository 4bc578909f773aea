"""How a site has set up its Slurm. Defaults are Slurm's own, and times are seconds."""

import dataclasses
import enum
import math
from collections.abc import Mapping
from typing import NamedTuple

DAY = 86400.0


class Limits(NamedTuple):
    """The most that running jobs may hold together. Amounts are in a Node's units."""

    jobs: float = math.inf
    cpu: float = math.inf
    memory: float = math.inf
    gpus: float = math.inf
    nodes: float = math.inf


class Preemption(enum.IntEnum):
    """What becomes of a job that is preempted."""

    OFF = 0
    REQUEUE = 1
    CANCEL = 2


@dataclasses.dataclass(frozen=True)
class Partition:
    tier: int = 1
    job_factor: int = 1
    qos: str = ""
    billing: tuple[float, float, float] = (1, 0, 0)
    """What a CPU, a MiB and a GPU count for in fair share."""
    preemption: Preemption = Preemption.OFF


@dataclasses.dataclass(frozen=True)
class Qos:
    priority: int = 0
    usage_factor: float = 1.0
    group: Limits = dataclasses.field(default_factory=Limits)
    per_user: Limits = dataclasses.field(default_factory=Limits)
    per_account: Limits = dataclasses.field(default_factory=Limits)
    overrides_partition: bool = False
    preempts: frozenset[str] = frozenset()
    preemption: Preemption = Preemption.OFF


@dataclasses.dataclass(frozen=True)
class Association:
    """An account, or with a user, that user's part of one."""

    account: str
    user: str = ""
    partition: str = ""
    parent: str = "root"
    """Of an account."""
    shares: float | None = 1.0
    """None if it stands as its parent does."""
    priority: int | None = None
    default_qos: str = ""
    group: Limits = dataclasses.field(default_factory=Limits)
    max_jobs: float = math.inf
    """For each user at or below it."""


@dataclasses.dataclass(frozen=True)
class Priority:
    """The weights of multifactor priority. With none, jobs queue by submission."""

    age: float = 0
    fair_share: float = 0
    size: float = 0
    partition: float = 0
    qos: float = 0
    association: float = 0
    cpu: float = 0
    memory: float = 0
    gpus: float = 0
    max_age: float = 7 * DAY
    half_life: float = 7 * DAY
    period: float = 300
    favours_small: bool = False
    fair_tree: bool = True
    bills_greatest: bool = False
    """Whether only the resource that counts most is billed."""


@dataclasses.dataclass(frozen=True)
class Backfill:
    interval: float = 30
    depth: int = 500
    """How many jobs a pass tries. None are tried without the backfill scheduler."""
    per_user: int = 0
    per_partition: int = 0
    window: float = DAY
    resolution: float = 60


@dataclasses.dataclass(frozen=True)
class Slurm:
    partitions: Mapping[str, Partition] = dataclasses.field(default_factory=dict)
    qos: Mapping[str, Qos] = dataclasses.field(default_factory=dict)
    associations: tuple[Association, ...] = ()
    priority: Priority = dataclasses.field(default_factory=Priority)
    backfill: Backfill = dataclasses.field(default_factory=Backfill)
    queue_depth: int = 100
    """How far the scheduler looks when a job arrives or ends,"""
    interval: float = 60
    """and how often it goes through the whole queue."""
    preempts_by: str = ""
    """Either partition or qos, or nothing."""
    ignored: tuple[str, ...] = ()
    """A sentence for each thing that the files set, that matters, and that is not modelled."""
