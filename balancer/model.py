"""What a decision is made from, and what it is made of, in a live pool or a simulated one."""

import dataclasses
import enum
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

# By group: the hosts whose labels, features, taints and partitions suit some work, were they in it.
Where = Mapping[str, frozenset[str]]


class Size(NamedTuple):
    cpu: float = 0
    """Millicores."""
    memory: float = 0
    """MiB."""
    gpus: float = 0
    pods: float = 0

    def plus(self, other: "Size", times: float = 1) -> "Size":
        a, b = self, other
        return Size(
            a[0] + b[0] * times, a[1] + b[1] * times, a[2] + b[2] * times, a[3] + b[3] * times
        )

    def holds(self, need: "Size", most: int) -> int:
        """How many times the need fits in this, up to `most`."""
        for have, wanted in zip(self, need, strict=True):
            if wanted > 0 and have < wanted * most:
                most = max(0, int(have // wanted))
        return most


class Side(enum.StrEnum):
    SLURM = "Slurm"
    KUBERNETES = "Kubernetes"


class State(enum.StrEnum):
    FREE = "free"
    OFF = "off"
    SERVING = "serving"
    DRAINING = "draining"
    """The balancer has asked for its move, which waits for work to end and can be called off."""
    MOVING = "moving"
    """On its way to its target, perhaps through a boot."""
    UNAVAILABLE = "unavailable"
    """Takes no work and is left alone: broken, cordoned, switching, or in an unknown state."""


class VmState(enum.StrEnum):
    UNMADE = "unmade"
    """Room in a Site, shown as a host that is off. To move it is to order it."""
    RUNNING = "running"
    SUSPENDED = "suspended"
    CHANGING = "changing"
    """Starting, suspending, migrating or being destroyed."""
    FAILED = "failed"
    """It will never serve, and nothing has a claim on it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Vm:
    """What a host has besides, if a Site's driver makes it."""

    state: VmState
    flavor: str = ""
    own: bool = False
    """This balancer ordered it, or would."""
    hypervisor: str = ""
    destination: str = ""
    """The hypervisor that it is migrating to."""
    live: bool = True
    """It keeps running while it migrates."""
    unused_since: float = math.inf
    """Since when its borrower has left it idle, if it is leased."""
    failure: str = ""


@dataclasses.dataclass(frozen=True, slots=True)
class Host:
    name: str
    state: State
    group: str | None = None
    """The group that has it."""
    target: str | None = None
    """Where a draining or moving host goes; None is back to the pool. An unavailable host has one
    if its move is stuck, or is a person's and still draining."""
    used: Size = dataclasses.field(default_factory=Size)
    jobs: int = 0
    """How many jobs or pods it has, without those that every Node has."""
    free_at: float = math.inf
    """When the time limits of its Slurm jobs will have ended them all."""
    idle_since: float = -math.inf
    moved_at: float = -math.inf
    """When it last joined a group, woke, or had a move called off."""
    fixed: bool = False
    anchored: bool = False
    """It has a pod that must not be evicted."""
    switchable: bool = False
    """Its power can be switched."""
    price: float = 0.0
    """For each hour that it is on."""
    facts: Mapping[str, float | str] = dataclasses.field(default_factory=dict)
    """Its profile's numbers and texts by name, and its site."""
    labels: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """Its own labels, and its profile's as a Node has them."""
    site: str = ""
    takes: Size = Size()  # noqa: RUF009
    """What it counts for in its Site's quota and on its hypervisor, once it is made."""
    vm: Vm | None = None
    lease: str = ""
    """The lease that holds it, as namespace/name."""
    avoided: bool = False
    """Its Node has the balancer's taint, which steers new pods to other workers."""

    @property
    def unmade(self) -> bool:
        return self.vm is not None and self.vm.state is VmState.UNMADE


@dataclasses.dataclass(frozen=True, slots=True)
class Site:
    """One that the balancer may use."""

    name: str
    machines: float = math.inf
    """This and the next three are its quota, in the units of a Size."""
    cpu: float = math.inf
    memory: float = math.inf
    gpus: float = math.inf
    suspends: bool = False
    """An idle machine is suspended, and not destroyed."""
    closed: str = ""
    """Why no machine may be ordered or resumed for work now."""


@dataclasses.dataclass(frozen=True, slots=True)
class Hypervisor:
    name: str
    """No two of one Site are the same."""
    site: str
    room: Size
    """For all its guests together."""
    host: str = ""
    """The host that it is, if the pool has it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Lease:
    name: str
    """As namespace/name."""
    user: str = ""
    until: float = math.inf
    active: bool = True
    """It has begun, and has not expired."""


@dataclasses.dataclass(frozen=True, slots=True)
class Group:
    name: str
    side: Side
    offers: Mapping[str, Size]
    """Each host that it has or would accept, with the room that the host has there when empty."""
    minimum: int = 0
    maximum: int = 0
    priority: int = 0
    spare: int = 0
    """How many hosts' worth of room is kept free."""
    unfilled: int = 0
    """Its Machines that still wait for a host."""


@dataclasses.dataclass(frozen=True, slots=True)
class Work:
    """A job or a pod that lacks only resources."""

    name: str
    """Such as `job 12` or `pod web/shop-1`. No two are the same."""
    side: Side
    size: Size
    """Of each task."""
    where: Where
    """Like work should share one object, which saves time."""
    tasks: int = 1
    per_host: int = 1
    """How many of its tasks may share a host."""
    exclusive: bool = False
    """It takes whole hosts."""
    apart: str = ""
    """Work with the same word here cannot share a host."""
    user: str = ""
    """A Unix account, or a namespace."""
    since: float = 0.0
    duration: float = math.inf
    """Its time limit."""
    one_site: bool = False
    """All its hosts must be in one site. Those that have none count as one."""


@dataclasses.dataclass(frozen=True, slots=True)
class Running:
    """A pod, or one host's share of a job."""

    name: str
    size: Size
    user: str = ""
    ends_at: float = math.inf
    where: Where | None = None
    """Where a pod could start again. None for what cannot."""
    endless: bool = False
    """It never ends by itself, and a controller would replace it. A Job's pod is not endless."""
    budget: str = ""
    """The PodDisruptionBudget that covers it, as a key of the snapshot's `disruptions`."""
    apart: str = ""
    """As for Work."""


@dataclasses.dataclass(frozen=True, slots=True)
class History:
    """A group's past demand, in hosts. Only `forecasting` gives the numbers a meaning."""

    at: float
    """When it was last added to."""
    recent: tuple[float, ...] = ()
    daily: tuple[float, ...] = ()
    first: int = 0
    """How many hosts the group had when it began."""


@dataclasses.dataclass(frozen=True, slots=True)
class Policy:
    idle_seconds: float = 120
    """How long a host is idle before a group of no higher priority may take it."""
    cooldown_seconds: float = 300
    """How long a host stays where it has been put."""
    power_off_seconds: float | None = None
    """How long a host is idle before it is switched off. None is never."""
    moves_at_once: int = 16
    moves_per_hour: int = 60
    give_back_seconds: float = 600
    """How long a machine that the balancer ordered is idle before it is given back."""


@dataclasses.dataclass(frozen=True, slots=True)
class Snapshot:
    now: float
    """Unix time, as are all times here."""
    groups: Sequence[Group]
    hosts: Sequence[Host]
    waiting: Sequence[Work] = ()
    """Each side's in the order of its queue."""
    running: Mapping[str, Sequence[Running]] = dataclasses.field(default_factory=dict)
    """By host. A decision reads it only to pack."""
    policy: Policy = dataclasses.field(default_factory=Policy)
    recent_moves: int = 0
    """How many moves began in the last hour."""
    time_zone: str = "UTC"
    standstill: str = ""
    """Why nothing may be done now."""
    sites: Sequence[Site] = ()
    """Among those of one price, the first is preferred."""
    hypervisors: Sequence[Hypervisor] = ()
    """Those of every Site, also of one that may not be used."""
    leases: Sequence[Lease] = ()
    """Those that hold some of the hosts."""
    disruptions: Mapping[str, int] = dataclasses.field(default_factory=dict)
    """By PodDisruptionBudget: how many evictions it allows now. One that is missing allows none."""
    history: Mapping[str, History] = dataclasses.field(default_factory=dict)
    """By group, as `forecasting.recorded` last returned it."""


class ProposalKind(enum.StrEnum):
    KEEP = "keep"
    """`group` should have `count` of `hosts`."""
    CAP = "cap"
    """`group` should have no more than `count` hosts."""
    PACK = "pack"
    """`group` should give up hosts whose pods fit on its others."""
    HOLD = "hold"
    """`hosts` should stay as they are."""
    POWER_OFF = "power-off"
    """`hosts` should be switched off as soon as they are idle."""
    POWER_ON = "power-on"
    """`hosts` should be on."""
    IGNORE = "ignore"
    """No host should move for `work`."""
    SUSPEND = "suspend"
    """The VMs among `hosts` should be suspended as soon as they are idle."""
    RESUME = "resume"
    """The VMs among `hosts` should run."""
    MIGRATE = "migrate"
    """The VMs among `hosts` should run on `hypervisor`."""


@dataclasses.dataclass(frozen=True, slots=True)
class Proposal:
    """What a rule asks for. It may be anything: the decision checks it."""

    wish: ProposalKind
    rule: str
    group: str = ""
    count: int = 0
    hosts: frozenset[str] | None = None
    """None is any host."""
    work: str = ""
    hypervisor: str = ""


class Verb(enum.StrEnum):
    MOVE = "Move"
    """To a group, from wherever it is. A host that is off is woken first, or made."""
    RELEASE = "Release"
    """Back to the pool."""
    CANCEL = "Cancel"
    """Call off the move of a host that is draining."""
    POWER_OFF = "PowerOff"
    POWER_ON = "PowerOn"
    SUSPEND = "Suspend"
    RESUME = "Resume"
    MIGRATE = "Migrate"
    """To a hypervisor."""
    DESTROY = "Destroy"


@dataclasses.dataclass(frozen=True, slots=True)
class Action:
    verb: Verb
    host: str
    reason: str
    """One word, for programs."""
    message: str
    """A sentence, for people."""
    to: str | None = None
    evicts: bool = False
    """Its pods may be evicted. Slurm's jobs are always waited for."""
    work: str = ""
    """The waiting work that it is for. Actions with the same are worth taking only together."""


@dataclasses.dataclass(frozen=True, slots=True)
class Wait:
    """A decision to do nothing yet. Its text changes only when its cause does."""

    reason: str
    message: str


@dataclasses.dataclass(frozen=True, slots=True)
class Decision:
    actions: Sequence[Action] = ()
    waits: Sequence[Wait] = ()
    avoided: frozenset[str] = frozenset()
    """All the workers that new pods should avoid. Any other loses the balancer's taint."""
