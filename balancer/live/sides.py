"""What each side's view is made from, and what it gives."""

import collections
import dataclasses
import math

from balancer.model import Running, Side, Size, Work
from capi_provider.members import Member
from sluice.core.resources.balancers import GroupTerms
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key


@dataclasses.dataclass(frozen=True)
class LiveGroup:
    """One group of a Balancer."""

    terms: GroupTerms
    side: Side
    deployment: Json
    bootstrap: Json
    """Its bootstrap template, or nothing where that is of a kind that Sluice does not read."""
    hosts: list[Host]
    """Those that it has, and those that it would accept. Each has facts."""
    machines: dict[str, Member]
    """By Host."""
    sited: bool = False
    """The namespace has a Site, so Slurm's nodes have their site as a feature."""

    @property
    def name(self) -> str:
        return self.terms.name

    @property
    def cluster(self) -> Key:
        return Key.of(self.deployment).sibling(self.deployment["spec"]["clusterName"])


@dataclasses.dataclass
class Use:
    accepting: bool
    """Its node is healthy, and nobody but Sluice has closed it to new work."""
    used: Size = dataclasses.field(default_factory=Size)
    jobs: int = 0
    running: list[Running] = dataclasses.field(default_factory=list)
    anchored: bool = False
    free_at: float = math.inf
    avoided: bool = False


@dataclasses.dataclass
class SideState:
    offers: dict[str, dict[str, Size]] = dataclasses.field(default_factory=dict)
    """By group, and then by Host."""
    uses: dict[str, Use] = dataclasses.field(default_factory=dict)
    """By Host. One whose node has not joined has none."""
    waiting: list[Work] = dataclasses.field(default_factory=list)
    passed_over: collections.Counter[str] = dataclasses.field(default_factory=collections.Counter)
    """How much work waits for something that no Host would bring, by the cause."""
    disruptions: dict[str, int] = dataclasses.field(default_factory=dict)

    def add(self, other: "SideState") -> None:
        self.offers |= other.offers
        self.uses |= other.uses
        self.disruptions |= other.disruptions
        self.waiting += other.waiting
        self.passed_over += other.passed_over
