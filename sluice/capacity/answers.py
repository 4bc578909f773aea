"""What the planner finds. Times are seconds, and waits are corrected by the record."""

import dataclasses
from typing import Any

VERSION = 1


@dataclasses.dataclass(frozen=True)
class Waits:
    count: int
    unplaced: int
    """These found no room, and count as waiting until the end."""
    mean_s: float
    p95_s: float


@dataclasses.dataclass(frozen=True)
class Course:
    """One way to run the pool. A side is named slurm or kubernetes, and is there if it has work."""

    nodes: dict[str, int]
    """By side, at first."""
    mean_wait_s: float
    waits: dict[str, Waits]
    partitions: dict[str, float]
    """Their mean waits."""
    moves: int
    pod_restarts: int


@dataclasses.dataclass(frozen=True)
class Purchase:
    """The smallest pool that was found to meet the targets."""

    nodes: int
    """To buy, or below zero, to spare."""
    kinds: dict[str, int]
    """The same, by a description of the node."""
    course: Course


@dataclasses.dataclass(frozen=True)
class Check:
    """Today's pool against the record, for one partition or for the pods."""

    side: str
    partition: str
    count: int
    recorded_s: float
    simulated_s: float
    factor: float
    added_s: float
    """Simulated waits are multiplied by the factor, and then this is added."""


@dataclasses.dataclass(frozen=True)
class Answer:
    never_ran: list[dict[str, Any]]
    """Work that fits none of today's nodes, by cause. It is in no figure."""
    never_ran_share: float
    """Of all the CPU time asked for."""
    skipped: dict[str, int]
    days: float
    first_day: str | None
    today: Course
    best_split: Course | None
    """This and the other figures with Sluice are None unless both sides have work."""
    with_sluice: Course | None
    targets_s: dict[str, float]
    floors_s: dict[str, float]
    """The mean waits that stay in a pool several times as large."""
    partition_floors_s: dict[str, float]
    offer: str | None
    """The only kind of node that may be bought, if there is one."""
    buy_without_sluice: Purchase | None
    """None if no purchase meets the targets."""
    buy_with_sluice: Purchase | None
    checks: list[Check]
    doubts: list[str]
    """What the inputs lack, where that could change the answer."""
    assumptions: list[str]
    simulations: int
