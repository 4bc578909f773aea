"""Reconciles HostLeases: has them granted, keeps their accounts open, reports and warns."""

import asyncio
import dataclasses
import time
from collections.abc import Iterator, Sequence
from typing import NoReturn

from sluice.core import clock, names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting, intent
from sluice.core.control.runtime import Runtime
from sluice.core.remote.logins import SshError
from sluice.core.resources import bodies
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease, LeasedMachine, LeasedState, LeasePhase
from sluice.core.resources.sites import Site
from sluice.leases import keys, loans, terms
from sluice.leases.granting import RETRY_SECONDS, Granter
from sluice.leases.loans import Lent
from sluice.leases.visits import Visits, last_day
from sluice.leases.warning import Warner

LOOK_SECONDS = 60


@dataclasses.dataclass
class _Seen:
    """What was last found on one machine. After a restart, nothing counts as idle."""

    last_day: str | None = None
    failure: str | None = None
    next_try: float = 0
    next_look: float = 0
    idle_since: str | None = None
    wake: str | None = None


class LeaseReconciler(Reconciler[HostLease]):
    model = HostLease

    def __init__(self, runtime: Runtime, visits: Visits) -> None:
        super().__init__(runtime)
        self._visits = visits
        self._hosts = runtime.store(Host.KIND)
        self._sites = runtime.store(Site.KIND)
        self._granter = Granter(runtime, visits)
        self._warner = Warner(self.api, self.publish)
        # By lease, then by claim.
        self._seen: dict[Key, dict[str, _Seen]] = {}
        runtime.watch(Host.KIND, self.queue, self._concerned_by, _host_state)
        runtime.watch(Site.KIND, self.queue, self._served_by, _site_state)

    async def reconcile(self, lease: HostLease) -> float | None:
        taken = loans.taken_by(lease, self._hosts)
        if not any(lent.loan.granted for lent in taken):
            await self._start(lease, taken)
            self._seen[lease.key] = {lent.claim.id: _Seen(last_day(lent)) for lent in taken}
            taken = loans.taken_by(lease, self._hosts)
        uids = {lent.loan.uid for lent in taken if lent.loan.granted}
        await self._granter.give_back([lent for lent in taken if lent.loan.uid not in uids])
        taken = [lent for lent in taken if lent.loan.uid in uids]
        await self._granter.mark([lent for lent in taken if not lent.loan.granted], granted=True)
        if taken and names.GRANTED_ANNOTATION not in lease.metadata.annotations:
            await self.update(lease, {"metadata": {"annotations": {names.GRANTED_ANNOTATION: ""}}})
        return await self._serve(lease, taken) if taken else 0

    async def finalize(self, lease: HostLease) -> None:
        for body in await self.api.items(Host.KIND, self.runtime.scope.namespace):
            self._hosts.put(body)
        if not all(lent.claim.released for lent in loans.lent_to(lease.key, self._hosts)):
            raise Waiting("Releasing", "The machines are being taken back.", retry=RETRY_SECONDS)

    async def forget(self, key: Key) -> None:
        self._seen.pop(key, None)
        self._granter.forget(key)

    async def _start(self, lease: HostLease, taken: Sequence[Lent]) -> None:
        status, wanted = lease.status, terms.wanted_end(lease)
        passed = wanted is not None and wanted <= time.time()
        if status.started_at or status.phase is LeasePhase.ENDED or passed:
            await self._granter.give_back(taken)
            await self._end(lease)
        status.phase = LeasePhase.PENDING
        if names.GRANTED_ANNOTATION in lease.metadata.annotations and not taken:
            message = (
                "The lease was granted in another management cluster, and waits for its Hosts. "
                f"For new machines, remove the annotation {names.GRANTED_ANNOTATION}."
            )
            raise Waiting("WaitingForHosts", message, retry=LOOK_SECONDS)
        status.site = taken[0].site.name if taken else None
        status.machines = [lent.report() for lent in taken]
        if wanted is None:
            await self._granter.give_back(taken)
            message = f"There is no such time as {lease.spec.until}. Correct spec.until."
            raise Problem("InvalidTime", message)
        for index, key in enumerate(lease.spec.ssh_keys):
            try:
                keys.parse(key)
            except keys.InvalidKey as error:
                message = f"spec.sshKeys[{index}]: {error} Delete this lease, and create another."
                raise Problem("InvalidKey", message) from None
        await self._granter.grant(lease, taken)

    async def _end(self, lease: HostLease) -> NoReturn:
        status = lease.status
        cause = "Its machines were taken back." if status.started_at else "It never began."
        message = f"The lease has ended. {cause} Create another."
        if status.phase is not LeasePhase.ENDED:
            await self.event(lease, "Ended", message)
        status.phase, status.machines = LeasePhase.ENDED, []
        status.renewable_until = status.destroy_at = None
        status.conditions = [item for item in status.conditions if item.type != "Renewed"]
        await self.forget(lease.key)
        raise Waiting("Ended", message)

    async def _serve(self, lease: HostLease, taken: Sequence[Lent]) -> float:
        first = min(taken, key=lambda lent: lent.loan.until)
        site = Site.model_validate(body) if (body := self._sites.get(first.site)) else None
        await self._report_term(lease, first, site)
        await self._report_renewal(lease, taken, site)
        # Before the visits, so that a machine that hangs cannot hold the warning up.
        due = await self._warner.warn(lease, first, site)
        before = self._seen.get(lease.key, {})
        seen = self._seen[lease.key] = {t.claim.id: before.get(t.claim.id, _Seen()) for t in taken}
        visiting = (self._visit(lease, lent, seen[lent.claim.id]) for lent in taken)
        lease.status.machines = list(await asyncio.gather(*visiting))
        reason, message = _verdict(lease, taken, list(seen.values()))
        news = lease.set_condition("Ready", reason == "Lent", reason, message)
        if news and reason in ("Unreachable", "MachineLost"):
            await self.event(lease, reason, message, warning=True)
        now = time.time()
        planned = [at for item in seen.values() for at in (item.next_try, item.next_look) if at]
        return max(min(due or now + LOOK_SECONDS, now + LOOK_SECONDS, *planned) - now, 0.0)

    async def _report_term(self, lease: HostLease, lent: Lent, site: Site | None) -> None:
        status, loan = lease.status, lent.loan
        latest, destroy_at = terms.latest_end(lent, site), terms.destroy_at(loan)
        phase = LeasePhase.EXPIRED if destroy_at else LeasePhase.ACTIVE
        status.destroy_at = clock.format_time(destroy_at) if destroy_at else None
        if status.started_at is None:
            await self.event(lease, "Granted", f"Site {lent.site.name} lends until {loan.until}.")
        elif status.until != loan.until:
            await self.event(lease, "Renewed", f"The lease now ends at {loan.until}.")
        if destroy_at and status.phase is not phase:
            await self.event(lease, "Expired", _expired(lease), warning=True)
        status.phase, status.site = phase, lent.site.name
        status.started_at, status.until = loan.since, loan.until
        status.renewable_until = clock.format_time(latest) if latest else None

    async def _report_renewal(
        self, lease: HostLease, taken: Sequence[Lent], site: Site | None
    ) -> None:
        hosts = self._hosts.models(Host, taken[0].site.namespace)
        behind = [lent for lent in taken if lent.loan.until != lease.spec.until]
        found = (terms.objection(lent, lease, site, hosts, time.time()) for lent in behind)
        if objection := next(filter(None, found), None):
            if lease.set_condition("Renewed", False, *objection):
                await self.event(lease, "RenewalRefused", objection[1], warning=True)
        elif behind:
            lease.set_condition("Renewed", None, "Renewing")
        else:
            lease.set_condition("Renewed", True, "AsAsked")

    async def _visit(self, lease: HostLease, lent: Lent, seen: _Seen) -> LeasedMachine:
        shown, now = lent.report(lease.spec.account), time.time()
        if shown.state is not LeasedState.RUNNING or seen.wake != lent.loan.wake:
            seen.idle_since, seen.failure, seen.wake = None, None, lent.loan.wake
            seen.next_try = seen.next_look = 0
        if shown.state is not LeasedState.RUNNING:
            return shown
        if seen.last_day == last_day(lent):
            seen.failure, seen.next_try = None, 0
        elif now >= seen.next_try:
            try:
                await self._visits.open(lent, lease.spec)
                seen.last_day, seen.failure, seen.next_try = last_day(lent), None, 0
            except SshError as error:
                seen.failure = f"Host {lent.host.key.name}: {error}"
                seen.next_try = time.time() + RETRY_SECONDS
        if lent.is_vm and not seen.next_look:
            # Whoever has just got or woken it needs a moment to log in.
            seen.next_look = now + LOOK_SECONDS
        elif lent.is_vm and now >= seen.next_look:
            idle = await self._visits.is_idle(lent)
            seen.idle_since = (seen.idle_since or clock.now()) if idle else None
            seen.next_look = time.time() + LOOK_SECONDS
        shown.idle_since = seen.idle_since
        shown.state = LeasedState.UNREACHABLE if seen.failure else shown.state
        return shown

    def _concerned_by(self, host: Json) -> Iterator[Key]:
        if lease := loans.lease_of(host):
            namespace, _, name = lease.partition("/")
            yield from [Key(namespace, name)] if namespace and name else []
        elif "claim" not in host["spec"] and "site" in host["spec"]:
            pending = (b for b in self.store.all() if b.get("status", {}).get("phase") == "Pending")
            yield from map(Key.of, pending)

    def _served_by(self, site: Json) -> Iterator[Key]:
        for borrower in site.get("spec", {}).get("lending", {}).get("namespaces", []):
            yield from map(Key.of, self.store.all(borrower["name"]))


def _verdict(lease: HostLease, taken: Sequence[Lent], seen: Sequence[_Seen]) -> tuple[str, str]:
    states = [machine.state for machine in lease.status.machines]
    if lease.status.phase is LeasePhase.EXPIRED:
        return "Expired", _expired(lease)
    if any(lent.is_vm and lent.loan.wake != lease.spec.wake for lent in taken):
        return "Starting", "The machines are being woken."
    if LeasedState.UNREACHABLE in states:
        index = states.index(LeasedState.UNREACHABLE)
        return "Unreachable", seen[index].failure or taken[index].trouble
    if LeasedState.SUSPENDED in states:
        namespace, name = lease.key
        command = f"sluice lease wake {name} -n {namespace}"
        return "Suspended", f"A rule or an admin has suspended a VM. Run `{command}`."
    if (up := states.count(LeasedState.RUNNING)) < len(states):
        return "Starting", f"{up} of {len(states)} machines are up."
    if (lost := lease.spec.count - len(taken)) > 0:
        return "MachineLost", f"{lost} of the machines were taken back, and are not replaced."
    return "Lent", ""


def _expired(lease: HostLease) -> str:
    return f"The VMs are suspended. Renew before {lease.status.destroy_at}, or they are destroyed."


def _host_state(host: Json) -> list[object]:
    return [*intent(host), host.get("status", {}).get("phase"), bodies.condition(host, "Ready")]


def _site_state(site: Json) -> list[object]:
    return [*intent(site), site.get("status")]
