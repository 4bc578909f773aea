"""The life of a Host with spec.instance, as the Host reconciler calls on it."""

import math
from collections.abc import Iterator
from typing import NoReturn

from capi_provider.hosts.power.shells import Shells
from sluice.core import names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting, intent
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import CONDITION, Failure
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.sites import Site
from sluice.sites import destroying, making, scopes, supervising
from sluice.sites.consoles import Consoles
from sluice.sites.drivers.interface import DriverError
from sluice.sites.links import Links
from sluice.sites.scopes import InstanceScope, Memory


class Instances:
    def __init__(self, owner: Reconciler[Host], links: Links, shells: Shells) -> None:
        self._owner = owner
        self._links = links
        self._consoles = Consoles(owner.api, shells)
        self._sites = owner.runtime.store(Site.KIND)
        self._memories: dict[Key, Memory] = {}
        owner.runtime.watch(Site.KIND, owner.queue, self._hosts_of, _what_matters)
        links.subscribe(self._wake)

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        self._consoles.forget(key)

    async def while_down(self, host: Host) -> float:
        """Raise Waiting, unless the machine is up. Return the seconds until the next look."""
        assert host.spec.instance
        if host.spec.claim and host.spec.claim.lease and host.spec.claim.released:
            if not host.down:
                host.status.phase = HostPhase.CLEANING
            message = "A machine that was lent is never used again. Delete the Host."
            raise Waiting("Released", message)
        if not host.spec.instance.configured and not host.spec.instance.failure:
            # No Machine should wait for one whose Site cannot make it.
            host.status.phase = HostPhase.UNAVAILABLE
            case, host.status.phase = self._case(host), HostPhase.POWERING_ON
            await making.advance(case)
            if host.spec.instance.configured:
                host.status.phase = HostPhase.UNAVAILABLE
        if host.spec.instance.failure:
            await self._set_aside(host, host.spec.instance.failure)
        try:
            await supervising.keep(self._case(host))
        except (Waiting, DriverError) as trouble:
            return await self._bear(host, _as_wait(trouble))
        return math.inf

    async def destroy(self, host: Host) -> None:
        """Return once the machine is gone."""
        record = host.record
        if record is None:
            return
        if host.status.phase is HostPhase.AVAILABLE:
            host.status.phase = HostPhase.UNAVAILABLE
        try:
            await destroying.destroy(self._case(host))
        except DriverError as error:
            raise _as_wait(error) from None
        except _Unreached:
            if record.place:
                raise

    async def _bear(self, host: Host, wait: Waiting) -> float:
        """Trouble with the provider must not make a machine at work look ill."""
        if host.down or not host.spec.address or isinstance(wait, supervising.Unusable):
            raise wait
        news = host.set_condition(CONDITION, False, wait.reason, wait.message)
        if news and isinstance(wait, Problem):
            await self._owner.event(host, wait.reason, wait.message, warning=True)
        return math.inf if wait.retry is None else wait.retry

    async def _set_aside(self, host: Host, failure: Failure) -> NoReturn:
        host.status.phase = HostPhase.SET_ASIDE
        if host.set_condition("Ready", False, failure.reason, failure.message):
            await self._owner.event(host, failure.reason, failure.message, warning=True)
        await self._owner.publish(host)
        retry = None
        try:
            await self.destroy(host)
        except Waiting as wait:
            host.set_condition(CONDITION, False, wait.reason, wait.message)
            retry = wait.retry
        else:
            if host.record:
                change = {"address": None, "instance": {"record": None}}
                await self._owner.update(host, {"spec": change})
            host.status.instance = None
            host.set_condition(CONDITION, True, "NothingLeft", "Delete the Host.")
        raise Problem(failure.reason, failure.message, retry=retry)

    def _case(self, host: Host) -> InstanceScope:
        name, record = host.spec.site, host.record
        body = self._sites.get(host.key.sibling(name or ""))
        if body is None:
            raise _Unreached("SiteMissing", f"There is no Site {name}. Create it.")
        site = Site.model_validate(body)
        if _is_paused(site):
            raise Waiting("SitePaused", f"Site {name} is paused, so its machines are left alone.")
        if not site.spec.owner_id or names.FINALIZER not in site.metadata.finalizers:
            raise Waiting("WaitingForSite", f"Site {name} has not been set up yet.")
        able = site.spec.driver and site.spec.machines
        if record and (not able or record.owner != site.spec.owner_id):
            problem = scopes.stranded(host)
            raise _Unreached(problem.reason, problem.message)
        if not able:
            raise Problem(
                "NoDriver", f"Site {name} has no driver. Give it one, or delete the Host."
            )
        memory, link = self._memories.setdefault(host.key, Memory()), self._links.of(site)
        return InstanceScope(
            host, site, self._owner, link, self._links.hypervisors, self._consoles, memory
        )

    def _hosts_of(self, site: Json) -> Iterator[Key]:
        key = Key.of(site)
        for body in self._owner.store.all(key.namespace):
            if "instance" in body["spec"] and body["spec"]["site"] == key.name:
                yield Key.of(body)

    def _wake(self, site: Site, guests: set[str]) -> None:
        for body in self._owner.store.all(site.key.namespace):
            if body["spec"].get("instance", {}).get("id") in guests:
                self._owner.queue.add(Key.of(body))


class _Unreached(Problem):
    """The Site has no way to the machine."""


def _as_wait(trouble: Waiting | DriverError) -> Waiting:
    if isinstance(trouble, Waiting):
        return trouble
    return Problem(trouble.reason, str(trouble), retry=scopes.RETRY_SECONDS)


def _is_paused(site: Site) -> bool:
    marks = (names.PAUSED_ANNOTATION, names.DELETE_FOR_MOVE_ANNOTATION)
    return any(mark in site.metadata.annotations for mark in marks)


def _what_matters(site: Json) -> list[object]:
    return [*intent(site), site["metadata"].get("finalizers")]
