"""The record of a loan, which is kept on the Host, out of the borrower's reach.

Whose a Host is, and until when, is read only from here, and never from a lease.
"""

import dataclasses
import hashlib
import json
from collections.abc import Iterable
from typing import Literal

import pydantic

from capi_provider.hosts import ordering
from sluice.core import names
from sluice.core.control.caching import Store
from sluice.core.kube.client import Client
from sluice.core.resources import base, bodies
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Claim, Host, HostPhase
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease, HostLeaseSpec, LeasedMachine, LeasedState
from sluice.core.resources.sites import Site


class Loan(base.Model):
    version: Literal[1] = 1
    request: str
    """Tells the lease from a later one of its name. Unlike a UID, it survives clusterctl move."""
    since: base.Time
    until: base.Time
    grace_seconds: int
    uid: int
    sudo: bool
    amounts: Amounts
    """What it counts for in the quota, as a borrower with root could change the Host's facts."""
    wake: str | None = None
    """The lease's last spec.wake that was obeyed."""
    granted: bool = False
    """All the lease's machines have come up."""
    expired_at: base.Time | None = None
    """When the grace period began."""
    ended: bool = False
    """It is being taken back, which nothing calls off."""

    def but(self, **changes: object) -> "Loan":
        return self.model_copy(update=changes)

    def as_annotation(self) -> dict[str, str]:
        return {names.LOAN_ANNOTATION: json.dumps(self.to_json())}


@dataclasses.dataclass(frozen=True)
class Lent:
    host: Host
    claim: Claim
    loan: Loan

    @classmethod
    def of(cls, host: Host) -> "Lent | None":
        """None also for a record that this release cannot read. Such a Host is left alone."""
        claim = host.spec.claim
        if claim is None or claim.lease is None:
            return None
        try:
            loan = Loan.model_validate_json(
                host.metadata.annotations.get(names.LOAN_ANNOTATION, "")
            )
        except pydantic.ValidationError:
            return None
        return cls(host, claim, loan)

    @property
    def lease(self) -> Key:
        namespace, _, name = (self.claim.lease or "").partition("/")
        return Key(namespace, name)

    @property
    def site(self) -> Key:
        return self.host.key.sibling(self.host.spec.site or "")

    @property
    def is_vm(self) -> bool:
        return self.host.spec.instance is not None

    @property
    def over(self) -> bool:
        return self.loan.ended or self.claim.released

    @property
    def state(self) -> LeasedState:
        host = self.host
        if host.spec.instance and host.spec.instance.suspended:
            return LeasedState.SUSPENDED
        if host.status.phase is HostPhase.SET_ASIDE:
            return LeasedState.UNREACHABLE
        if host.status.phase is not HostPhase.CLAIMED:
            return LeasedState.STARTING
        return LeasedState.RUNNING if host.status.is_true("Ready") else LeasedState.UNREACHABLE

    @property
    def trouble(self) -> str:
        name, ready = self.host.key.name, self.host.status.condition("Ready")
        if self.host.deleting and not self.loan.granted:
            return f"Host {name} is being removed."
        return f"Host {name}: {ready.message if ready else 'It has not been checked yet.'}"

    def report(self, account: str | None = None) -> LeasedMachine:
        """For a borrower, who may not read Hosts. Without the account, it has no login yet."""
        host = self.host
        shown = LeasedMachine(host=host.key.name, namespace=host.key.namespace)
        if account:
            shown.state, shown.account = self.state, account
            shown.address, shown.port = host.spec.address or None, host.spec.port
            shown.host_key = host.spec.host_key
        return shown

    async def rewrite(self, api: Client, loan: Loan, spec: Json | None = None) -> "Lent":
        """Fails if the Host has changed since it was read."""
        patch = {"metadata": {"annotations": loan.as_annotation()}, "spec": spec or {}}
        body = await api.patch(Host.KIND, self.host.key, bodies.if_unchanged(self.host, patch))
        return dataclasses.replace(self, host=Host.model_validate(body), loan=loan)


def digest(spec: HostLeaseSpec) -> str:
    fixed = [spec.type, spec.count, spec.flavor, spec.site, spec.user, spec.ssh_keys]
    return hashlib.sha256(json.dumps(fixed).encode()).hexdigest()[:16]


def lease_of(host: Json) -> str | None:
    lease: str | None = host["spec"].get("claim", {}).get("lease")
    return lease


def lent_to(lease: Key, hosts: Store) -> list[Lent]:
    found = sorted((body for body in hosts.all() if lease_of(body) == str(lease)), key=Key.of)
    return [lent for body in found if (lent := Lent.of(Host.model_validate(body)))]


def taken_by(lease: HostLease, hosts: Store) -> list[Lent]:
    request, found = digest(lease.spec), lent_to(lease.key, hosts)
    return [lent for lent in found if lent.loan.request == request and not lent.over]


def held(namespace: str, site: Site, hosts: Iterable[Host]) -> Amounts:
    """Also what is still being cleaned, or one borrower could quarantine Host after Host."""
    total = Amounts()
    for host in hosts:
        lease = host.spec.claim.lease if host.spec.claim else None
        if lease and lease.startswith(f"{namespace}/") and host.spec.site == site.key.name:
            lent = Lent.of(host)
            total += lent.loan.amounts if lent else ordering.amounts_of(site, host)
    return total
