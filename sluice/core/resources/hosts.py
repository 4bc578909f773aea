"""Host: one machine of the pool."""

import enum
from typing import Annotated, Literal

from pydantic import Field

from sluice.core import names
from sluice.core.resources import base
from sluice.core.resources.base import Column
from sluice.core.resources.instances import Instance, InstanceStatus, Record
from sluice.core.resources.kinds import Json, Kind
from sluice.core.resources.meshes import MeshStatus
from sluice.core.resources.power import Power, PowerStatus
from sluice.core.resources.profiles import Profile

_SAME_MACHINE = (
    "has(self.instance) == has(oldSelf.instance) && (!has(self.instance) || "
    "self.site == oldSelf.site && self.instance.id == oldSelf.instance.id && "
    "self.instance.flavor == oldSelf.instance.flavor)"
)


class KeySecretReference(base.Model):
    name: base.ObjectName
    """Name of a Secret in the Host's namespace."""
    key: str = "ssh-privatekey"
    """The entry that holds the private key, which must have no passphrase."""


class Claim(base.Model):
    id: Annotated[str, Field(pattern=r"^[a-z0-9]{8,32}$")]
    """Identifies this claim on the machine itself. Unlike a UID, it survives `clusterctl move`."""
    machine: base.ObjectName
    """The SluiceMachine that holds the Host."""
    cluster: str = ""
    """The Cluster that the machine belongs to."""
    lease: Annotated[str, Field(max_length=320)] | None = None
    """The HostLease that holds the Host instead, as namespace/name."""
    encrypt_public: bool | None = None
    """The cluster's traffic to and from public addresses goes through WireGuard."""
    cleaning_roles: base.RoleNames | None = None
    """The machine's cleaningRoles, which must succeed before the claim ends."""
    released: bool = False
    """The machine has let go. The claim ends once the Host is verified clean."""
    quarantine: str | None = None
    """Why cleaning failed. Remove this field to clean again."""
    force: bool | None = None
    """End the claim even if the Host cannot be verified clean."""
    reset_from: str | None = None
    """The boot in which the Host was verified clean. The claim ends in the next one."""


POOL = "the pool"


class Move(base.Model):
    id: Annotated[str, Field(pattern=r"^[a-z0-9]{8,32}$")]
    """Identifies this request, so that each side is scaled for it exactly once."""
    to: base.ObjectName | None = None
    """The MachineDeployment to move to. Without it, the Host goes back to the pool."""
    by: base.ObjectName | None = None
    """The Balancer that asked for it, which may call it off."""
    evict: bool = True
    """Whether pods are evicted. If not, they are waited for, as Slurm's jobs are."""
    deadline: base.Time | None = None
    """When Slurm jobs that still run are requeued. Without it, they are waited for."""
    committed: bool = False
    """Draining is over, so the move can no longer be cancelled. Sluice writes this."""
    source: base.ObjectName | None = None
    """The MachineDeployment that gives the Host up. Sluice writes this."""
    machine: base.ObjectName | None = None
    """The Machine that gives the Host up. Sluice writes this."""

    @property
    def destination(self) -> str:
        return self.to or POOL


class Profiling(base.Model):
    enabled: bool = True
    """Whether the manager profiles the Host."""
    hourly_price: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """What the Host truly costs, in USD an hour. By default, that is estimated."""
    on_anomaly: Literal["Report", "Drain"] = "Report"
    """Drain gives an anomalous Host no new work until it recovers. It ends no running work."""


class HostSpec(base.Model):
    model_config = base.checked_by(
        ("has(self.address) || has(self.instance)", "address is required"),
        ("!has(self.instance) || has(self.site)", "an instance needs a site"),
        ("!has(self.instance) || !has(self.power)", "an instance is suspended, not switched"),
        (_SAME_MACHINE, "an instance's site, id and flavor are fixed; make another Host"),
    )

    address: base.Address = Field(default_factory=str, exclude_if=lambda text: not text)
    """Host name or IP address, which the manager and the other hosts can reach. For an instance,
    Sluice writes this."""
    port: base.Port = 22
    """SSH port."""
    user: base.UnixName = "root"
    """SSH account. Any account but root needs sudo without a password."""
    ssh_key_secret_ref: KeySecretReference
    """The private key to log in with."""
    host_key: Annotated[str, Field(max_length=4096)] | None = None
    """The public host key, as `ssh-ed25519 AAAA...`. If unset, it is pinned on first contact."""
    python: Annotated[str, Field(pattern=r"^[\w/][-\w./+]*$", max_length=256)] | None = None
    """The Python that Sluice runs there as root. By default it is python3 or, if that is older
    than 3.9, the newest python3.x on root's PATH."""
    site: Annotated[str, Field(max_length=63)] | None = None
    """The failure domain that the Host stands in."""
    reset: Literal["Reboot", "Hook"] | None = None
    """What follows cleaning: a reboot, or the manager's --reset-hook, which may reimage."""
    profiling: Profiling | None = None
    """How the Host is profiled, and what follows from that. Without it, an instance is only
    described by its flavor."""
    power: Power | None = None
    """How the machine is switched on and off, and which it should be."""
    instance: Instance | None = None
    """The machine that the Site's driver makes for this Host, and destroys with it."""
    claim: Claim | None = None
    """Who holds the Host. Sluice writes this."""
    move: Move | None = None
    """A request to move the Host. Removing it cancels the move; Sluice removes it at the end."""


class HostPhase(enum.StrEnum):
    UNAVAILABLE = "Unavailable"
    AVAILABLE = "Available"
    CLAIMED = "Claimed"
    CLEANING = "Cleaning"
    QUARANTINED = "Quarantined"
    POWERING_OFF = "PoweringOff"
    OFF = "Off"
    POWERING_ON = "PoweringOn"
    SET_ASIDE = "SetAside"


# In these, Sluice has switched the machine off, and has not seen it come back.
DOWN = (HostPhase.POWERING_OFF, HostPhase.OFF, HostPhase.POWERING_ON, HostPhase.SET_ASIDE)


class PhaseTimes(base.Model):
    phase: HostPhase
    """A phase that the Host has been in."""
    start: base.Time
    """When the Host last entered it."""
    end: base.Time | None = None
    """When the Host left it."""


class Facts(base.Model):
    hostname: str
    """The machine's own short name, which Slurm uses."""
    full_hostname: str | None = None
    """Its name as the kernel has it, which may hold a domain. A kubelet uses this one."""
    addresses: list[str] = Field(default_factory=list)
    """The IP address that the machine was reached at."""
    os: str
    """Distribution and release."""
    architecture: str
    """Processor architecture, in Kubernetes' spelling."""
    cpus: int
    """Logical processors."""
    memory_mib: int = Field(alias="memoryMiB")
    """Memory."""
    python: str
    """Version of the Python that Sluice runs there."""
    claim_id: str | None = Field(default=None, alias="claimID")
    """The claim that the machine itself has on record."""
    system_uuid: str | None = Field(default=None, alias="systemUUID")
    """The firmware's UUID, or else the machine id. The machine's BMC is known by it."""

    @property
    def kubelet_name(self) -> str:
        return (self.full_hostname or self.hostname).lower()


class MovePhase(enum.StrEnum):
    WAITING = "Waiting"
    DRAINING = "Draining"
    RELEASING = "Releasing"
    CLEANING = "Cleaning"
    JOINING = "Joining"
    DONE = "Done"
    CANCELLED = "Cancelled"
    FAILED = "Failed"

    @property
    def final(self) -> bool:
        return self in (MovePhase.DONE, MovePhase.CANCELLED, MovePhase.FAILED)


class MoveStatus(base.Model):
    id: str
    """The request that this describes."""
    to: str
    """Its MachineDeployment, or empty for the pool."""
    phase: MovePhase
    """How far it has come."""
    message: str = ""
    """What it waits for, or how it ended."""


class Cleaning(base.Model):
    claim_id: str = Field(alias="claimID")
    """The claim that was cleaned up after."""
    removed: list[str] = Field(default_factory=list)
    """What was tied to the claim, and was removed or put back as it had been."""
    left: list[str] = Field(default_factory=list)
    """What is new since the claim began, but was left because nothing ties it to the claim."""
    removed_count: int = 0
    """How many things were removed, listed or not."""
    left_count: int = 0
    """How many things were left, listed or not."""


class HostStatus(base.Status):
    cleaning: Cleaning | None = None
    """What the last cleaning did. Each list ends after 100 items."""
    move: MoveStatus | None = None
    """The move that is under way, or else the last one."""
    phase: HostPhase | None = None
    """Where the Host is in its life cycle. Only an Available Host can be claimed."""
    phase_times: Annotated[list[PhaseTimes], Field(max_length=len(HostPhase))] | None = None
    """The last stay in each phase, oldest first."""
    facts: Facts | None = None
    """What the last successful check found."""
    profile: Profile | None = None
    """What the machine has, and how fast, frugal, dear and trustworthy it is."""
    power: PowerStatus | None = None
    """Whether the machine is on, and how long it takes to boot."""
    instance: InstanceStatus | None = None
    """What the Site's driver shows of the machine."""
    mesh: MeshStatus | None = None
    """Its place in the WireGuard network between Sites."""


class Host(base.Resource):
    """A machine that Sluice can reach by SSH and lend to one cluster at a time."""

    KIND = Kind("sluice.dev", base.VERSION, "Host")
    COLUMNS = (
        Column("Address", ".spec.address"),
        Column("Phase", ".status.phase"),
        Column("Cluster", ".spec.claim.cluster"),
        Column("Machine", ".spec.claim.machine"),
        Column("Moving to", ".spec.move.to"),
        *base.condition_columns("Ready"),
        Column("Power", ".status.power.state", wide=True),
        Column("OS", ".status.facts.os", wide=True),
        Column("GFLOPS", ".status.profile.values.gflops.value", "number", wide=True),
        Column("Cost", ".status.profile.values.costTier.value", wide=True),
    )

    spec: HostSpec
    """How to reach the machine, and who holds it."""
    status: HostStatus = Field(default_factory=HostStatus)
    """What Sluice last saw."""

    @property
    def held(self) -> bool:
        return names.HOLD_ANNOTATION in self.metadata.annotations

    @property
    def fixed(self) -> bool:
        """No Balancer may move it or switch it."""
        return self.metadata.labels.get(names.FIXED_LABEL, "false").lower() != "false"

    @property
    def online(self) -> bool:
        """The wish that the machine be on."""
        if self.spec.instance:
            return not self.spec.instance.suspended
        return self.spec.power is None or self.spec.power.online

    def wish(self, *, online: bool) -> Json:
        """The change to the spec that switches the machine, or resumes or suspends it."""
        if self.spec.instance:
            return {"instance": {"suspended": not online}}
        return {"power": {"online": online}}

    @property
    def record(self) -> Record | None:
        return self.spec.instance.record if self.spec.instance else None

    @property
    def leased(self) -> bool:
        return bool(self.spec.claim and self.spec.claim.lease)

    @property
    def is_hypervisor(self) -> bool:
        return names.HYPERVISOR_ANNOTATION in self.metadata.annotations

    @property
    def down(self) -> bool:
        return self.status.phase in DOWN

    @property
    def wakeable(self) -> bool:
        """Whether waking it would add a free Host to the pool."""
        sound = (HostPhase.AVAILABLE, HostPhase.POWERING_OFF, HostPhase.OFF, HostPhase.POWERING_ON)
        asleep = not self.online and self.status.phase in sound
        spoken_for = self.spec.claim or self.spec.move or self.held or self.deleting
        return asleep and not (spoken_for or self.is_hypervisor or self.status.is_true("Paused"))

    @property
    def is_profiled(self) -> bool:
        """An instance has its flavor's profile, unless it asks for more and is not lent."""
        if self.spec.instance and (self.spec.profiling is None or self.leased):
            return False
        return self.spec.profiling is None or self.spec.profiling.enabled
