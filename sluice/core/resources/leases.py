"""HostLease: machines lent to a person until a time, and the terms on which a Site lends them."""

import enum
from typing import Annotated, Literal

from pydantic import Field

from sluice.core.resources import base
from sluice.core.resources.amounts import Quota
from sluice.core.resources.base import Column
from sluice.core.resources.instances import ShortName
from sluice.core.resources.kinds import Kind
from sluice.core.resources.selectors import Selector

# No distribution, directory or sudo rule uses such a name, so none gives it more than a login.
ACCOUNT_PREFIX = "lease-"
USER_PATTERN = r"^[a-z0-9][-a-z0-9_]*$"
MAX_USER_LENGTH = 32 - len(ACCOUNT_PREFIX)
MAX_COUNT = 64
MAX_KEYS = 16
MAX_KEY_LENGTH = 4096

Seconds = Annotated[int, Field(ge=0, le=10 * 366 * 86400)]
UID = Annotated[int, Field(ge=1000, le=2**31 - 1)]


class Borrower(base.Model):
    name: base.ObjectName
    """A namespace whose HostLeases this Site serves."""
    quota: Quota
    """The most that its leases hold here together. Suspended VMs count."""


class WebhookSecret(base.Model):
    name: base.ObjectName
    """Name of a Secret in the Site's namespace."""


class Webhook(base.Model):
    model_config = base.checked_by(
        ("has(self.url) || has(self.secretRef)", "give url or secretRef")
    )

    url: Annotated[str, Field(pattern=r"^https?://[!-~]+$", max_length=2048)] | None = None
    """Where warnings are posted, as JSON."""
    secret_ref: WebhookSecret | None = None
    """Its entry `url` replaces the field above, and its entry `token` is sent as a bearer token."""


class Lending(base.Model):
    model_config = base.checked_by(
        ("self.firstUID <= self.lastUID", "firstUID must not be above lastUID")
    )

    namespaces: list[Borrower] = Field(
        default_factory=list, max_length=1000, json_schema_extra=base.keyed_by("name")
    )
    """Who may borrow, and how much."""
    max_term_seconds: Seconds = 7 * 86400
    """The longest that a lease keeps its machines, with all renewals."""
    grace_seconds: Seconds = 86400
    """How long an expired VM is kept, suspended, before it is destroyed."""
    warning_seconds: Seconds = 3600
    """How long before the end the borrower is warned."""
    flavors: Annotated[list[ShortName], Field(max_length=64)] | None = None
    """The flavors that are lent as VMs. By default, all of the Site's."""
    host_selector: Selector | None = None
    """Which of the Site's Hosts are lent whole. By default none, and with {} all."""
    sudo: Literal["Never", "VMs", "Always"] = "Never"
    """Where the borrower may become root. Root defeats cleaning, so with Always only those Hosts
    are lent whole that have `reset: Hook`, to be reimaged."""
    first_uid: UID = Field(default=2_100_000_000, alias="firstUID")
    """Accounts get a random user id from here on. Nobody else may use these, on any file server."""
    last_uid: UID = Field(default=2_100_999_999, alias="lastUID")
    """The last of those ids."""
    webhook: Webhook | None = None
    """Where warnings go, besides the lease's events."""

    def quota_of(self, namespace: str) -> Quota | None:
        return next((item.quota for item in self.namespaces if item.name == namespace), None)


def _fixed(field: str, *, optional: bool = False) -> tuple[str, str]:
    same = f"self.{field} == oldSelf.{field}"
    rule = f"has(self.{field}) == has(oldSelf.{field}) && (!has(self.{field}) || {same})"
    return rule if optional else same, f"{field} cannot be changed; create another lease"


class HostLeaseSpec(base.Model):
    model_config = base.checked_by(
        *map(_fixed, ("type", "count", "user", "sshKeys")),
        *(_fixed(field, optional=True) for field in ("flavor", "site")),
        ("self.type == 'VM' || !has(self.flavor)", "only a VM has a flavor"),
    )

    type: Literal["VM", "Host"] = "VM"
    """Virtual machines that are made for the lease, or whole Hosts of the pool."""
    count: Annotated[int, Field(ge=1, le=MAX_COUNT)] = 1
    """How many. They come from one Site, all or none."""
    flavor: ShortName | None = None
    """The size of each VM. By default, the cheapest that is lent."""
    site: Annotated[str, Field(pattern=r"^[a-z0-9][-a-z0-9.]*$", max_length=63)] | None = None
    """The only Site to ask. By default, the cheapest that lends to this namespace and has room."""
    user: Annotated[str, Field(pattern=USER_PATTERN, max_length=MAX_USER_LENGTH)]
    """The person. The account is this name after `lease-`."""
    ssh_keys: list[Annotated[str, Field(max_length=MAX_KEY_LENGTH)]] = Field(
        min_length=1, max_length=MAX_KEYS
    )
    """Public keys, each as in a .pub file."""
    until: base.Time
    """When the lease ends, in UTC. Change it to renew. status.until is what has been granted."""
    contact: Annotated[str, Field(max_length=254)] | None = None
    """Passed to the Site's webhook, so that it can reach the person."""
    wake: Annotated[str, Field(max_length=64)] | None = None
    """Set this to any new value, such as the time, to wake VMs that a rule has suspended."""

    @property
    def account(self) -> str:
        return ACCOUNT_PREFIX + self.user


class LeasePhase(enum.StrEnum):
    PENDING = "Pending"
    ACTIVE = "Active"
    EXPIRED = "Expired"
    ENDED = "Ended"


class LeasedState(enum.StrEnum):
    STARTING = "Starting"
    RUNNING = "Running"
    SUSPENDED = "Suspended"
    UNREACHABLE = "Unreachable"


class LeasedMachine(base.Model):
    host: str
    """The Host's name."""
    namespace: str
    """The Host's namespace."""
    state: LeasedState = LeasedState.STARTING
    """Only a Running machine can be logged in to."""
    address: str | None = None
    """Where to log in."""
    port: int | None = None
    """SSH port."""
    account: str | None = None
    """Whom to log in as."""
    host_key: str | None = None
    """The machine's public key, for known_hosts."""
    idle_since: base.Time | None = None
    """Since when a running VM has been seen with no login and a low load."""


class Notice(base.Model):
    until: base.Time
    """The end that the borrower has been warned of."""
    attempts: int = 0
    """How often the webhook has been called for it."""
    retry_at: base.Time | None = None
    """When it is called next. Absent once it has answered, or has been given up."""


class HostLeaseStatus(base.Status):
    phase: LeasePhase | None = None
    """An Expired lease's VMs are suspended, and a renewal resumes them. Ended is final."""
    site: str | None = None
    """The Site that lends."""
    started_at: base.Time | None = None
    """When the term began."""
    until: base.Time | None = None
    """The end that has been granted."""
    renewable_until: base.Time | None = None
    """The latest end that a renewal may ask for."""
    destroy_at: base.Time | None = None
    """When an expired lease's VMs are destroyed."""
    machines: list[LeasedMachine] = Field(default_factory=list)
    """What is lent. This is only a report: a Host's own claim says whose it is."""
    warning: Notice | None = None
    """The last warning."""


class HostLease(base.Resource):
    """Lends a person machines, with their SSH key, until a time."""

    KIND = Kind("sluice.dev", base.VERSION, "HostLease")
    COLUMNS = (
        Column("Type", ".spec.type"),
        Column("Count", ".spec.count", "integer"),
        Column("User", ".spec.user"),
        Column("Phase", ".status.phase"),
        Column("Until", ".status.until"),
        Column("Address", ".status.machines[0].address"),
        *base.condition_columns("Ready"),
    )

    spec: HostLeaseSpec
    """What is lent, to whom, and until when."""
    status: HostLeaseStatus = Field(default_factory=HostLeaseStatus)
    """What has been granted, and how to log in."""
