"""Site: a failure domain with a quota and, optionally, a driver that makes Hosts."""

from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.amounts import Amounts, Quota
from sluice.core.resources.base import Column
from sluice.core.resources.clouds import Ec2, OpenStack
from sluice.core.resources.hosts import KeySecretReference
from sluice.core.resources.hypervisors import Libvirt
from sluice.core.resources.instances import Failure, Identifier, ShortName
from sluice.core.resources.kinds import Kind
from sluice.core.resources.leases import Lending
from sluice.core.resources.meshes import WireGuard

Price = Annotated[float, Field(ge=0, le=1e6)]
Image = Annotated[str, Field(pattern=r"^[A-Za-z0-9][-A-Za-z0-9_.+]*$", max_length=200)]
Package = Annotated[str, Field(pattern=r"^[a-z0-9][-A-Za-z0-9_.+]*$", max_length=100)]

_ONE = "[has(self.libvirt), has(self.ec2), has(self.openstack)].filter(x, x).size() == 1"
_SAME_OWNER = "!has(oldSelf.ownerID) || !has(self.ownerID) || self.ownerID == oldSelf.ownerID"


class SecretReference(base.Model):
    name: base.ObjectName
    """Name of a Secret in the Site's namespace. Its entries depend on the driver."""


class Driver(base.Model):
    model_config = base.checked_by((_ONE, "set exactly one of libvirt, ec2 and openstack"))

    libvirt: Libvirt | None = None
    """QEMU guests on your own hypervisors."""
    ec2: Ec2 | None = Field(default=None, alias="ec2")
    """Amazon EC2."""
    openstack: OpenStack | None = None
    """An OpenStack cloud."""


class Flavor(base.Model):
    name: ShortName
    """What Hosts and leases call it."""
    cpus: Annotated[int, Field(ge=1, le=4096)]
    """Logical processors."""
    memory_mib: Annotated[int, Field(ge=128, le=2**26, alias="memoryMiB")]
    """Memory."""
    gpus: Annotated[int, Field(ge=0, le=64)] = 0
    """GPUs."""
    disk_gib: Annotated[int, Field(ge=1, le=65536)] | None = Field(default=None, alias="diskGiB")
    """The size of the root disk. By default, the image's."""
    size: Annotated[str, Field(max_length=200)] | None = None
    """A cloud's own name for it, such as m7i.large. By default, the flavor's name."""
    image: Image | None = None
    """An image in place of the Site's."""
    hourly_price: Price | None = None
    """A price in place of the Site's."""
    labels: dict[str, str] | None = None
    """More labels for its Hosts."""


class Machines(base.Model):
    image: Image
    """An image with cloud-init and systemd: an AMI, a Glance image, or a libvirt volume."""
    flavors: list[Flavor] = Field(
        min_length=1, max_length=64, json_schema_extra=base.keyed_by("name")
    )
    """The kinds of machine that may be made."""
    ssh_key_secret_ref: KeySecretReference
    """The private key that the manager logs in with."""
    labels: dict[str, str] | None = None
    """Labels for the Hosts, which a group's hostSelector must match."""
    packages: Annotated[list[Package], Field(max_length=200)] | None = None
    """What cloud-init installs in the first boot."""
    golden_image: bool = False
    """Take an image of the first configured machine, and start later ones from it."""
    when_idle: Literal["Destroy", "Suspend"] = "Destroy"
    """How a Balancer gives an idle machine back."""
    boot_timeout_seconds: Annotated[int, Field(ge=1, le=86400)] = 900
    """How long a machine may take until it answers, configured. It is then destroyed."""


class SiteSpec(base.Model):
    model_config = base.checked_by(
        ("!has(self.driver) || has(self.machines)", "a driver needs machines to make"),
        (_SAME_OWNER, "ownerID tags this Site's machines, so it cannot change"),
    )

    quota: Quota = Field(default_factory=Quota)
    """The most that Sluice makes here."""
    hourly_price: Price | None = None
    """What a machine costs here, in USD an hour."""
    credentials_secret_ref: SecretReference | None = None
    """The driver's login."""
    driver: Driver | None = None
    """What makes machines. Without it, the Site has only the Hosts that you add."""
    machines: Machines | None = None
    """What the driver makes."""
    wireguard: WireGuard | None = None
    """How its Hosts reach those of other Sites."""
    trusted_network: bool | None = None
    """Traffic to its Hosts stays in your own networks, so their public addresses need no tunnel."""
    lending: Lending | None = None
    """Who may lease machines here."""
    owner_id: Identifier | None = Field(default=None, alias="ownerID")
    """Tags this Site's machines, and survives `clusterctl move`. Sluice writes this."""


class SiteFailure(Failure):
    count: int
    """The failures in a row. Each doubles the rest."""
    generation: int
    """The Site's generation at the time. A change of the spec ends the rest."""


class SiteStatus(base.Status):
    used: Amounts | None = None
    """What its Hosts have together."""
    resting_until: base.Time | None = None
    """After a failure, no Balancer or lease asks for a machine here until then."""
    failure: SiteFailure | None = None
    """Why the last machine could not be made."""


class Site(base.Resource):
    """A machine room or a cloud. Hosts name it in spec.site, and Machines as a failure domain."""

    KIND = Kind("sluice.dev", base.VERSION, "Site")
    COLUMNS = (
        Column("Instances", ".status.used.instances", "integer"),
        Column("Quota", ".spec.quota.instances", "integer"),
        Column("Price", ".spec.hourlyPrice", "number"),
        *base.condition_columns("Ready"),
    )

    spec: SiteSpec = Field(default_factory=SiteSpec)
    """The quota, the price and the driver."""
    status: SiteStatus = Field(default_factory=SiteStatus)
    """What Sluice last saw."""

    @property
    def gives_public_addresses(self) -> bool:
        """Whether its machines are known by addresses outside their own network."""
        driver = self.spec.driver
        ec2, nova = (driver.ec2, driver.openstack) if driver else (None, None)
        return bool((ec2 and ec2.address == "Public") or (nova and nova.address == "Floating"))

    def flavor(self, name: str) -> Flavor | None:
        flavors = self.spec.machines.flavors if self.spec.machines else []
        return next((item for item in flavors if item.name == name), None)

    def price_of(self, flavor: Flavor) -> float:
        own = flavor.hourly_price
        return (self.spec.hourly_price or 0.0) if own is None else own
