"""Renews, suspends and takes back each lent Host.

It goes by the Host, so a borrower gains nothing by pausing a lease or removing its finalizer.
"""

import contextlib
import time
from collections.abc import Iterator

from sluice.core import clock, names
from sluice.core.control.reconciling import intent
from sluice.core.control.runtime import Runtime
from sluice.core.kube import events
from sluice.core.kube.client import NotFound
from sluice.core.remote.logins import SshError
from sluice.core.resources import base, bodies
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease
from sluice.core.resources.sites import Site
from sluice.leases import loans, terms
from sluice.leases.loans import Lent
from sluice.leases.visits import Visits

# Timers do not follow a clock that is set, and room in a quota wakes nobody.
_RESYNC_SECONDS = 30.0


class AccountRenewer:
    def __init__(self, runtime: Runtime, visits: Visits) -> None:
        self._api, self._scope, self._visits = runtime.api, runtime.scope, visits
        self._hosts = runtime.store(Host.KIND)
        self._sites = runtime.store(Site.KIND)
        self.queue = runtime.queue("Loan", self.reconcile)
        runtime.watch(Host.KIND, self.queue, _if_lent, intent)
        runtime.watch(HostLease.KIND, self.queue, self._lent_to, intent)
        runtime.watch(Site.KIND, self.queue, self._lent_by, intent)

    async def reconcile(self, key: Key) -> float | None:
        body = await self._api.find(Host.KIND, key)
        lent = Lent.of(Host.model_validate(body)) if body else None
        if lent is None or _is_paused(lent.host) or not self._scope.covers(lent.host):
            return None
        # Before the lease is read: a renewal that was made in time is then always seen.
        now = time.time()
        lease, site = await self._find_lease(lent), self._sites.get(lent.site)
        hosts = self._hosts.models(Host, key.namespace)
        loan = terms.advance(lent, lease, Site.model_validate(site) if site else None, hosts, now)
        instance, sleep = lent.host.spec.instance, terms.should_sleep(lent.loan, loan)
        switch = instance and not loan.ended and sleep not in (None, instance.suspended)
        if loan != lent.loan or switch:
            spec = {"instance": {"suspended": sleep}} if switch else None
            lent = await lent.rewrite(self._api, loan, spec)
        if loan.ended:
            await self._take_back(lent)
            return None
        due = terms.destroy_at(loan) or clock.parse_time(loan.until)
        return min(max(due - time.time(), 0.0), _RESYNC_SECONDS)

    async def _find_lease(self, lent: Lent) -> HostLease | None:
        body = await self._api.find(HostLease.KIND, lent.lease) if all(lent.lease) else None
        lease = HostLease.model_validate(body) if body else None
        return None if lease is None or _is_paused(lease) else lease

    async def _take_back(self, lent: Lent) -> None:
        host = lent.host
        if lent.is_vm:
            # First, or a crash could leave a borrower's VM free, to be cleaned and used.
            await self._api.delete(Host.KIND, host.key, uid=host.metadata.uid)
        elif not lent.claim.released:
            try:
                await self._visits.lock(lent)
            except SshError as error:
                message = f"{error} Cleaning removes the account."
                metadata = host.metadata.to_json()
                await events.post(
                    self._api, Host.KIND, metadata, "NotLocked", message, warning=True
                )
        with contextlib.suppress(NotFound):
            latest = Host.model_validate(await self._api.get(Host.KIND, host.key))
            if latest.spec.claim and latest.spec.claim.id == lent.claim.id:
                metadata = {"annotations": {names.LOAN_ANNOTATION: None}}
                patch = {"metadata": metadata, "spec": {"claim": {"released": True}}}
                await self._api.patch(Host.KIND, host.key, bodies.if_unchanged(latest, patch))

    def _lent_to(self, lease: Json) -> Iterator[Key]:
        name = str(Key.of(lease))
        return (Key.of(body) for body in self._hosts.all() if loans.lease_of(body) == name)

    def _lent_by(self, site: Json) -> Iterator[Key]:
        return (Key.of(b) for b in self._hosts.all(Key.of(site).namespace) if loans.lease_of(b))


def _if_lent(host: Json) -> list[Key]:
    return [Key.of(host)] if loans.lease_of(host) else []


def _is_paused(resource: base.Object) -> bool:
    marks = {names.PAUSED_ANNOTATION, names.DELETE_FOR_MOVE_ANNOTATION}
    return not marks.isdisjoint(resource.metadata.annotations)
