"""Gets a lease its machines, all or none."""

import asyncio
import collections
import dataclasses
import secrets
import time
from collections.abc import Sequence
from typing import NoReturn

from capi_provider.hosts import ordering
from capi_provider.infrastructure import choosing
from sluice.core import clock
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import ApiError, Conflict
from sluice.core.remote.logins import SshError
from sluice.core.resources import bodies
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Claim, Host, HostPhase
from sluice.core.resources.kinds import Key
from sluice.core.resources.leases import HostLease, LeasedState
from sluice.core.resources.sites import Site
from sluice.leases import loans, offers
from sluice.leases.loans import Lent, Loan
from sluice.leases.visits import REFUSED, Visits

RETRY_SECONDS = 10
_PATIENCE_SECONDS = 300
_AVOID_SECONDS, _MOST_DOUBLINGS = 300, 4


@dataclasses.dataclass
class _Memory:
    # By Site or Host: until when it is avoided, and why.
    failures: dict[Key, tuple[float, str]] = dataclasses.field(default_factory=dict)
    strikes: collections.Counter[Key] = dataclasses.field(default_factory=collections.Counter)
    troubled_since: float | None = None

    def avoid(self, culprit: Key, cause: str) -> None:
        """Ever longer, as each attempt may make and pay for all the machines but one."""
        seconds = _AVOID_SECONDS * 2 ** min(self.strikes[culprit], _MOST_DOUBLINGS)
        self.strikes[culprit] += 1
        self.failures[culprit] = (time.time() + seconds, cause)


class Granter:
    def __init__(self, runtime: Runtime, visits: Visits) -> None:
        self._api, self._scope, self._visits = runtime.api, runtime.scope, visits
        self._hosts = runtime.store(Host.KIND)
        self._sites = runtime.store(Site.KIND)
        # Only one manager leads, so this is what keeps two leases from passing a quota together.
        self._taking = asyncio.Lock()
        self._memories: dict[Key, _Memory] = {}

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)

    async def grant(self, lease: HostLease, taken: Sequence[Lent]) -> None:
        """Return once every account is open. `taken` is what the lease has so far."""
        memory = self._memories.setdefault(lease.key, _Memory())
        if not taken:
            memory.troubled_since = None
            await self._take(lease, memory)
            raise _starting(lease, 0, retry=0)
        if len(taken) != lease.spec.count or len({lent.loan.uid for lent in taken}) > 1:
            await self.give_back(taken)
            raise _starting(lease, 0, retry=0)
        for lent in taken:
            if lent.host.status.phase is HostPhase.SET_ASIDE or lent.host.deleting:
                await self._fail(memory, taken, lent, lent.trouble)
        states = [lent.state for lent in taken]
        if LeasedState.UNREACHABLE in states:
            lent = taken[states.index(LeasedState.UNREACHABLE)]
            await self._bear(memory, taken, lent, lent.trouble)
        if (up := states.count(LeasedState.RUNNING)) < len(taken):
            raise _starting(lease, up, retry=RETRY_SECONDS)
        opening = (self._visits.open(lent, lease.spec) for lent in taken)
        outcomes = await asyncio.gather(*opening, return_exceptions=True)
        for lent, outcome in zip(taken, outcomes, strict=True):
            if isinstance(outcome, SshError):
                settle = self._fail if outcome.reason == REFUSED else self._bear
                await settle(memory, taken, lent, f"Host {lent.host.key.name}: {outcome}")
            elif outcome:
                raise outcome
        # The first that is marked decides it: after a crash, the others follow.
        await self.mark(taken, granted=True)
        self.forget(lease.key)

    async def give_back(self, taken: Sequence[Lent]) -> None:
        await self.mark(taken, ended=True)

    async def mark(self, taken: Sequence[Lent], **changes: bool) -> None:
        for lent in taken:
            body = await self._api.find(Host.KIND, lent.host.key)
            latest = Lent.of(Host.model_validate(body)) if body else None
            if latest is None or latest.claim.id != lent.claim.id:
                continue
            await latest.rewrite(self._api, latest.loan.but(**changes))

    async def _bear(
        self, memory: _Memory, taken: Sequence[Lent], lent: Lent, cause: str
    ) -> NoReturn:
        memory.troubled_since = memory.troubled_since or time.time()
        if time.time() - memory.troubled_since > _PATIENCE_SECONDS:
            await self._fail(memory, taken, lent, cause)
        raise Waiting("Starting", f"{cause} It is being tried again.", retry=RETRY_SECONDS / 2)

    async def _fail(
        self, memory: _Memory, taken: Sequence[Lent], lent: Lent, cause: str
    ) -> NoReturn:
        memory.avoid(lent.site if lent.is_vm else lent.host.key, cause)
        await self.give_back(taken)
        raise Problem("Failed", f"{cause} All was given back.", retry=0)

    async def _take(self, lease: HostLease, memory: _Memory) -> None:
        # From the cache first, so that a lease that must wait costs no list.
        self._choose(lease, memory, time.time())
        async with self._taking:
            # A write whose answer was lost may not have reached the cache.
            for namespace in {site.key.namespace for site in self._lenders(lease)}:
                for body in await self._api.items(Host.KIND, namespace):
                    self._hosts.put(body)
            if loans.taken_by(lease, self._hosts):
                return
            now = time.time()
            offer = self._choose(lease, memory, now)
            await self._wake(offer.hosts)
            try:
                await self._accept(lease, offer, now)
            except Conflict:
                raise
            except ApiError as error:
                if not 400 <= error.status < 500 or error.status == 429:
                    raise
                for culprit in [host.key for host in offer.hosts] or [offer.stock.site.key]:
                    memory.avoid(culprit, f"{error}.")

    def _lenders(self, lease: HostLease) -> list[Site]:
        namespaces = {Key.of(body).namespace for body in self._sites.all()}
        sites = [site for name in namespaces for site in self._sites.models(Site, name)]
        return [
            site
            for site in sites
            if offers.lends_to(site, lease)
            and self._scope.covers(site)
            and not site.status.is_true("Paused")
        ]

    def _choose(self, lease: HostLease, memory: _Memory, now: float) -> offers.Offer:
        stocks = [
            offers.Stock(site, site.spec.lending, self._hosts.models(Host, site.key.namespace))
            for site in self._lenders(lease)
            if site.spec.lending
        ]
        failed = {key: cause for key, (until, cause) in memory.failures.items() if until > now}
        try:
            return offers.best(lease, stocks, failed, now)
        except Problem as problem:
            problem.retry = RETRY_SECONDS
            raise

    async def _wake(self, hosts: Sequence[Host]) -> None:
        for host in hosts:
            if not host.online:
                patch = bodies.if_unchanged(host, {"spec": host.wish(online=True)})
                await self._api.patch(Host.KIND, host.key, patch)
        if not all(map(choosing.is_free, hosts)):
            raise Waiting("Starting", "Hosts are being switched on.", retry=RETRY_SECONDS)

    async def _accept(self, lease: HostLease, offer: offers.Offer, now: float) -> None:
        site, lending = offer.stock.site, offer.stock.lending
        used = {lent.loan.uid for lent in map(Lent.of, offer.stock.hosts) if lent}
        span = range(lending.first_uid, lending.last_uid + 1)
        draws = [secrets.choice(span) for _ in range(100)]
        loan = Loan(
            request=loans.digest(lease.spec),
            since=clock.format_time(now),
            until=lease.spec.until,
            grace_seconds=lending.grace_seconds,
            uid=next((uid for uid in draws if uid not in used), draws[0]),
            sudo=lending.sudo == "Always" or (lending.sudo == "VMs" and bool(offer.flavor)),
            amounts=ordering.amounts_of_flavor(offer.flavor) if offer.flavor else Amounts(),
            wake=lease.spec.wake,
        )

        def claim() -> dict[str, object]:
            name = lease.key.name
            return Claim(id=secrets.token_hex(6), machine=name, lease=str(lease.key)).to_json()

        for host in offer.hosts:
            record = loan.but(amounts=ordering.amounts_of(site, host)).as_annotation()
            patch = {"metadata": {"annotations": record}, "spec": {"claim": claim()}}
            await self._api.patch(Host.KIND, host.key, bodies.if_unchanged(host, patch))
        if offer.flavor:
            for _ in range(lease.spec.count):
                body = ordering.new_host(site, offer.flavor)
                body["metadata"].setdefault("annotations", {}).update(loan.as_annotation())
                body["spec"]["claim"] = claim()
                await self._api.create(Host.KIND, body)


def _starting(lease: HostLease, up: int, *, retry: float) -> Waiting:
    return Waiting("Starting", f"{up} of {lease.spec.count} machines are up.", retry=retry)
