"""The life of a Host with spec.instance, as the Host reconciler calls on it."""

from collections.abc import Iterator

from capi_provider.hosts import phases
from capi_provider.hosts.power.shells import Shells
from capi_provider.hosts.results import Go
from sluice.core import names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting, intent
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import CONDITION, Failure
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.sites import Site
from sluice.sites import destroying, making, scopes, suspending
from sluice.sites.consoles import Consoles
from sluice.sites.drivers.interface import DriverError
from sluice.sites.links import Links
from sluice.sites.scopes import InstanceScope, Memory


class Instances:
    def __init__(self, links: Links, shells: Shells, reconciler: Reconciler[Host]) -> None:
        self._reconciler = reconciler
        self._links = links
        self._consoles = Consoles(reconciler.api, shells)
        self._sites = reconciler.runtime.store(Site.KIND)
        self._memories: dict[Key, Memory] = {}
        reconciler.runtime.watch(Site.KIND, reconciler.queue, self._hosts_of, _what_matters)
        links.subscribe(self._wake)

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        self._consoles.forget(key)

    def switch(self, host: Host) -> suspending.InstanceSwitch:
        return suspending.InstanceSwitch(self._reconciler, host, self._provide, self._scope)

    async def guests_on(self, host: Host) -> str | None:
        return await self._links.guests_on(host)

    async def destroy(self, host: Host) -> None:
        record = host.record
        if record is None:
            return
        try:
            await destroying.destroy(self._scope(host))
        except DriverError as error:
            raise scopes.problem(error) from None
        except _Unreached:
            if record.place:
                raise

    async def _provide(self, host: Host) -> Go | Waiting | None:
        """Return None once the Host has a machine that may be used."""
        assert host.spec.instance
        if host.spec.claim and host.spec.claim.lease and host.spec.claim.released:
            message = "A machine that was lent is never used again. Delete the Host."
            released = Waiting("Released", message)
            return released if host.down else Go(HostPhase.CLEANING, released)
        if not host.spec.instance.configured and not host.spec.instance.failure:
            try:
                scope = self._scope(host)
            except Waiting as wait:
                # No Machine should wait for one whose Site cannot make it.
                return Go(HostPhase.UNAVAILABLE, wait)
            phases.enter(host, HostPhase.POWERING_ON, found=True)
            await making.advance(scope)
            if host.spec.instance.configured:
                phases.enter(host, HostPhase.UNAVAILABLE)
        failure = host.spec.instance.failure
        return await self._set_aside(host, failure) if failure else None

    async def _set_aside(self, host: Host, failure: Failure) -> Problem:
        phases.enter(host, HostPhase.SET_ASIDE, found=True)
        await self._reconciler.show(host, Problem(failure.reason, failure.message))
        retry = None
        try:
            await self.destroy(host)
        except Waiting as wait:
            host.set_condition(CONDITION, False, wait.reason, wait.message)
            retry = wait.retry
        else:
            if host.record:
                change = {"address": None, "instance": {"record": None}}
                await self._reconciler.update(host, {"spec": change})
            host.status.instance = None
            host.set_condition(CONDITION, True, "NothingLeft", "Delete the Host.")
        return Problem(failure.reason, failure.message, retry=retry)

    def _scope(self, host: Host) -> InstanceScope:
        name, record = host.spec.site, host.record
        site = self._sites.parse(Site, host.key.sibling(name or ""))
        if site is None:
            raise _Unreached("SiteMissing", f"There is no Site {name}. Create it.")
        if site.paused_by:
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
            host, site, self._reconciler, link, self._links.hypervisors, self._consoles, memory
        )

    def _hosts_of(self, site: Json) -> Iterator[Key]:
        key = Key.of(site)
        for body in self._reconciler.store.all(key.namespace):
            if "instance" in body["spec"] and body["spec"]["site"] == key.name:
                yield Key.of(body)

    def _wake(self, site: Site, guests: set[str]) -> None:
        for body in self._reconciler.store.all(site.key.namespace):
            if body["spec"].get("instance", {}).get("id") in guests:
                self._reconciler.queue.add(Key.of(body))


class _Unreached(Problem):
    """The Site has no way to the machine."""


def _what_matters(site: Json) -> list[object]:
    return [*intent(site), site["metadata"].get("finalizers")]
