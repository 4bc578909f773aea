"""Balancer: which groups share the pool, and on what terms."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.instances import ShortName
from sluice.core.resources.kinds import Kind

MAX_RULES_BYTES = 65536

Count = Annotated[int, Field(ge=0, le=100_000)]
Seconds = Annotated[int, Field(ge=0, le=31 * 86400)]


class GroupTerms(base.Model):
    name: base.ObjectName
    """A MachineDeployment in the Balancer's namespace, of Slurm nodes or Kubernetes workers."""
    min: Count = 0
    """The fewest Hosts that it has."""
    max: Count
    """The most."""
    priority: Annotated[int, Field(ge=-1000, le=1000)] = 0
    """A group may drain the busy Hosts of one with a lower priority."""
    spare: Count = 0
    """How many Hosts' worth of room it keeps free for work to come."""


class SiteTerms(base.Model):
    name: base.ObjectName
    """A Site in the Balancer's namespace."""
    flavors: Annotated[list[ShortName], Field(max_length=64)] | None = None
    """The only flavors to order. By default, any; with an empty list, none."""


class Budget(base.Model):
    at_once: Annotated[int, Field(ge=1, le=100_000)] = 16
    """How many moves may be under way."""
    per_hour: Annotated[int, Field(ge=1, le=2000)] = 60
    """How many may begin in any hour."""


class BalancerSpec(base.Model):
    groups: list[GroupTerms] = Field(
        min_length=1,
        max_length=64,
        json_schema_extra=base.keyed_by("name")
        | base.rules(("self.all(g, g.min <= g.max)", "a group's min must not be above its max")),
    )
    """The groups that share the pool."""
    mode: Literal["Act", "Recommend"] = "Act"
    """Recommend only reports what would be done."""
    idle_seconds: Seconds = 60
    """How long a Host is idle before a group of no higher priority may take it."""
    cooldown_seconds: Seconds = 60
    """How long a Host stays where it has been put."""
    power_off_seconds: Seconds | None = None
    """How long a Host is idle before it is switched off. By default, none ever is."""
    sites: list[SiteTerms] | None = Field(
        default=None, max_length=32, json_schema_extra=base.keyed_by("name")
    )
    """The Sites in which it may order machines, which may cost money, and in which rules may
    suspend, resume and migrate VMs. Among those of one price, the first is preferred."""
    give_back_seconds: Seconds = 600
    """How long a machine that it ordered is idle before it is destroyed or suspended."""
    budget: Budget = Field(default_factory=Budget)
    """Limits on moves."""
    rules: Annotated[str, Field(max_length=MAX_RULES_BYTES)] | None = None
    """CLIPS rules, which propose more."""
    time_zone: Annotated[str, Field(pattern=r"^[-A-Za-z0-9_+/]+$", max_length=64)] = "UTC"
    """The zone of the clock that rules see, such as Europe/Athens."""


class GroupStatus(base.Model):
    name: str
    """The MachineDeployment."""
    side: str
    """Slurm or Kubernetes."""
    hosts: int
    """How many Hosts it has, with those on their way in and without those on their way out."""
    idle: int
    """How many of them have no work."""
    waiting: int
    """How many jobs or pods wait for a Host that it could give them."""
    surplus: int | None = None
    """How many of its workers have the taint that steers new pods to the others."""


class GroupHistory(base.Model):
    name: str
    """The MachineDeployment."""
    at: float
    """When it was last added to, in Unix time."""
    recent: list[float] = Field(default_factory=list)
    """Its recent demand, in Hosts."""
    daily: list[float] = Field(default_factory=list)
    """Its demand by the time of day."""
    first: int = 0
    """How many Hosts it had when the history began."""


class Step(base.Model):
    action: str
    """Move, Release, Cancel, PowerOff, PowerOn, Suspend, Resume, Migrate or Destroy."""
    host: str
    """The Host."""
    to: str | None = None
    """The group that it moves to, or the hypervisor."""
    reason: str
    """The cause, as one word for programs."""
    message: str
    """The cause, for people."""
    time: base.Time | None = None
    """When it was done."""


class Note(base.Model):
    reason: str
    """The cause, as one word for programs."""
    message: str
    """What waits, and why."""


class BalancerStatus(base.Status):
    groups: list[GroupStatus] | None = None
    """Each group, as last seen."""
    decisions: list[Step] | None = None
    """The latest things done, newest first."""
    recommendations: list[Step] | None = None
    """What would be done now, in the mode Recommend."""
    waits: list[Note] | None = None
    """What is not being done, and why."""
    moves_begun: list[base.Time] | None = None
    """When each move of the last hour began, so that a restart does not renew the budget."""
    history: list[GroupHistory] | None = None
    """Past demand, from which it sizes spare room, kept here so that a restart does not lose it."""
    tainted_clusters: list[str] | None = None
    """The Clusters in which Nodes may have its taint, which it removes when it stops acting."""
    accepted_rules: str | None = None
    """The last rules that worked. They stay in force while the spec's do not."""


class Balancer(base.Resource):
    """Moves Hosts between groups to where work waits, and switches idle ones off."""

    KIND = Kind("sluice.dev", base.VERSION, "Balancer")
    COLUMNS = (
        Column("Mode", ".spec.mode"),
        *base.condition_columns("Ready"),
        Column("Latest", ".status.decisions[0].message", wide=True),
    )

    spec: BalancerSpec
    """The groups and the terms."""
    status: BalancerStatus = Field(default_factory=BalancerStatus)
    """What was decided, and why."""
