"""Reconciles Sites: their tag, their use, their driver's health, their strays and their images."""

import dataclasses
import secrets
import time
from collections.abc import Iterator

from capi_provider.hosts import ordering
from sluice.core import names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host
from sluice.core.resources.instances import InstanceState, Stage
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.sites import Site
from sluice.sites import golden, hypervisors, places, resting
from sluice.sites.drivers.interface import DriverError
from sluice.sites.links import Links, Listing
from sluice.sites.user_data import Login

_LIST_SECONDS = 60
_RETRY_SECONDS = 10
_IMAGES_SECONDS = 600
_SHOWN = 10
_OF_A_DRIVER = ("Provisioning", "GuestsAccounted", "GoldenImage")


@dataclasses.dataclass(frozen=True)
class _Tidied:
    state: object
    due: float


class SiteReconciler(Reconciler[Site]):
    model = Site

    def __init__(self, runtime: Runtime, links: Links) -> None:
        super().__init__(runtime)
        self._links = links
        self._hosts = runtime.store(Host.KIND)
        self._tidied: dict[Key, _Tidied] = {}
        runtime.watch(Host.KIND, self.queue, self._sites_of, _of_host)
        runtime.watch(Site.KIND, self.queue, lambda body: [Key.of(body)], _of_rest)
        links.subscribe(lambda site, guests: self.queue.add(site.key))

    async def reconcile(self, site: Site) -> float | None:
        if not site.spec.owner_id:
            # One that was made anew, or replaced, takes its machines back.
            owners = [record.owner for record in golden.records(site, self._all_hosts(site))]
            await self.update(site, {"spec": {"ownerID": min(owners or [secrets.token_hex(8)])}})
        self._count(site)
        await self._mark_hypervisors(site.key)
        if site.spec.driver is None or site.spec.machines is None:
            kept = (item for item in site.status.conditions if item.type not in _OF_A_DRIVER)
            site.status.conditions = list(kept)
            if self._stranded(site):
                await self._account(site, Listing({}, frozenset()))
            site.set_condition("Ready", True, "NoDriver", "It has only the Hosts that you add.")
            return None
        self._report_rest(site)
        if elder := self._elder(site):
            message = f"Site {elder} has the same spec.ownerID. Remove that field from this one."
            raise Problem("OwnerShared", message, retry=_LIST_SECONDS)
        try:
            login = await Login.read(self.api, site.key, site.spec.machines.ssh_key_secret_ref)
            calm = (
                site.status.is_true("Ready")
                and names.DESTROY_GUESTS_ANNOTATION not in site.metadata.annotations
            )
            age = _LIST_SECONDS / 2 if calm else 1
            listing = await self._links.of(site).look(site, age=age)
        except (DriverError, SshError) as error:
            raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None
        site.set_condition("Ready", True, "Reachable")
        await self.publish(site)
        await self._account(site, listing)
        await self._tidy_images(site, login)
        return min(_LIST_SECONDS, resting.seconds_left(site) or _LIST_SECONDS)

    async def finalize(self, site: Site) -> None:
        self._count(site)
        own = [h.key.name for h in self._own_hosts(site) if h.spec.instance]
        if own:
            message = f"The Site goes once its machines have. Delete the Hosts {_some(own)}."
            raise Waiting("HasInstances", message)
        if site.spec.driver and golden.may_have_images(site) and not self._elder(site):
            skip = f"To leave them behind, remove the annotation {names.GOLDEN_IMAGES_ANNOTATION}."
            try:
                left = await golden.tidy(site, self._links.of(site), set(), self._hosts)
            except DriverError as error:
                message = f"Its golden images cannot be deleted. {error} {skip}"
                raise Problem(error.reason, message, retry=_RETRY_SECONDS) from None
            if left:
                message = f"Machines without a Host still use its golden images. {skip}"
                raise Problem("ImagesInUse", message, retry=_LIST_SECONDS)
        await self._mark_hypervisors(site.key)

    async def forget(self, key: Key) -> None:
        self._tidied.pop(key, None)
        self._links.forget(key)

    def _all_hosts(self, site: Site) -> list[Host]:
        return self._hosts.models(Host, site.key.namespace)

    def _own_hosts(self, site: Site) -> list[Host]:
        return [host for host in self._all_hosts(site) if host.spec.site == site.key.name]

    def _count(self, site: Site) -> None:
        used = site.status.used = ordering.used(site, self._all_hosts(site))
        flavors = site.spec.machines.flavors if site.spec.machines else []
        wanted = [used + ordering.amounts_of_flavor(flavor) for flavor in flavors] or [used]
        limits = [site.spec.quota.exceeded_by(amounts) for amounts in wanted]
        if all(limits):
            message = f"The quota of {limits[0]} is used up. Raise spec.quota for more machines."
            site.set_condition("QuotaAvailable", False, "QuotaFull", message)
        else:
            site.set_condition("QuotaAvailable", True, "HasRoom")

    def _report_rest(self, site: Site) -> None:
        failure, rested = site.status.failure, not resting.seconds_left(site)
        mended = failure and failure.generation != site.metadata.generation
        if mended or (rested and failure and failure.reason == resting.OVER_QUOTA):
            failure = site.status.failure = None
        if mended or rested:
            site.status.resting_until = None
        if failure:
            site.set_condition("Provisioning", False, failure.reason, failure.message)
        else:
            site.set_condition("Provisioning", True, "NoFailure")

    def _elder(self, site: Site) -> Key | None:
        """An older Site with the same tag, of which this one is a copy."""
        same = (
            b for b in self.store.all() if b.get("spec", {}).get("ownerID") == site.spec.owner_id
        )
        oldest = min(same, key=lambda b: (b["metadata"]["creationTimestamp"], Key.of(b)))
        return None if Key.of(oldest) == site.key else Key.of(oldest)

    def _stranded(self, site: Site) -> list[str]:
        reached = places.all_of(site.spec.driver) if site.spec.driver else set()
        found = []
        for host in self._own_hosts(site):
            record = host.record
            if record and record.place and record.place not in reached:
                found.append(host.key.name)
        return found

    async def _account(self, site: Site, listing: Listing) -> None:
        """A machine without a Host may be at work: its Host may be on its way here with
        `clusterctl move`, or lost to a restore of etcd. So only one that was given up is destroyed.
        """
        link, notes = self._links.of(site), site.metadata.annotations
        asked = notes.get(names.DESTROY_GUESTS_ANNOTATION, "").lower().replace(",", " ").split()
        strays, known = [], self._with_hosts(asked)
        for guest in listing.guests.values():
            if guest.id in known or guest.state is InstanceState.DESTROYING:
                continue
            if guest.id not in asked and guest.id not in link.abandoned:
                strays.append(guest.id)
                continue
            # It may have been destroyed since this listing, or have got a Host.
            outdated = guest.id in link.abandoned and link.last(site, guest.id) is not listing
            if outdated or guest.id in self._with_hosts(asked):
                continue
            link.abandon(guest.id)
            try:
                async with link.changing(site, guest.id) as driver:
                    await driver.destroy(guest.id)
            except DriverError as error:
                raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None
            await self.event(site, "StrayDestroyed", f"Destroyed {guest.id}, which no Host kept.")
        if names.DESTROY_GUESTS_ANNOTATION in notes:
            await self.update(
                site, {"metadata": {"annotations": {names.DESTROY_GUESTS_ANNOTATION: None}}}
            )
        await self._report_guests(site, sorted(strays))

    def _with_hosts(self, asked: list[str]) -> set[str]:
        """A deleted Host without a claim does not keep a machine that a person has named."""
        kept = set()
        for body in self._hosts.all():
            instance = body["spec"].get("instance")
            if instance and ("record" in instance or "failure" not in instance):
                leaving = "deletionTimestamp" in body["metadata"] and "claim" not in body["spec"]
                if not (leaving and instance["id"] in asked):
                    kept.add(instance["id"])
        return kept

    async def _report_guests(self, site: Site, strays: list[str]) -> None:
        if stranded := self._stranded(site):
            reason = "SiteChanged"
            message = (
                f"spec.driver no longer reaches the machines of {_some(stranded)}. Set it back "
                "until they are deleted. Each Host's spec.instance.record.place says to what."
            )
        elif strays:
            reason = "StrayGuests"
            message = (
                f"The machines {_some(strays)} have this Site's tag but no Host, and may be at "
                "work. To take one back, create a Host with that spec.instance.id. To destroy "
                f"it, run `kubectl annotate site {site.key.name} "
                f"{names.DESTROY_GUESTS_ANNOTATION}=ID`."
            )
        else:
            site.set_condition("GuestsAccounted", True, "AllHaveHosts")
            return
        await self.report(site, "GuestsAccounted", Problem(reason, message))

    async def _tidy_images(self, site: Site, login: Login) -> None:
        link, wanted = self._links.of(site), golden.wanted(site, login)
        records = golden.records(site, self._all_hosts(site))
        capturing = [record.recipe for record in records if record.stage is Stage.CAPTURING]
        marked, failures = golden.may_have_images(site), dict(link.failed_captures)
        state = (wanted, len(records), capturing, set(link.spoiled), marked, failures)
        last = self._tidied.get(site.key)
        known = site.status.condition("GoldenImage") or not wanted
        if known and last and last.state == state and time.monotonic() < last.due:
            return
        self._tidied[site.key] = _Tidied(state, time.monotonic() + _IMAGES_SECONDS)
        try:
            left = await golden.tidy(site, link, wanted, self._hosts) if marked else []
        except DriverError as error:
            self._tidied[site.key] = _Tidied(state, time.monotonic() + _RETRY_SECONDS)
            site.set_condition("GoldenImage", False, error.reason, str(error))
            return
        ready = sorted(image.label for image in left if image.ready and image.label in wanted)
        causes = [failures[label][1] for label in sorted(wanted) if label in failures]
        if not wanted:
            site.status.conditions = [c for c in site.status.conditions if c.type != "GoldenImage"]
        elif ready:
            site.set_condition("GoldenImage", True, "Captured", f"It has {_some(ready)}.")
        elif causes:
            site.set_condition("GoldenImage", False, "CaptureFailed", causes[0])
        else:
            site.set_condition("GoldenImage", False, "NotYet", "The next machine gives it.")

    async def _mark_hypervisors(self, key: Key) -> None:
        """While the Site has lost sight of a machine, no mark is lifted: it may run there."""
        sites = self.store.models(Site, key.namespace)
        named = {h.host: s.key.name for s in sites if s.key != key for h in hypervisors.of(s)}
        site = next(item for item in sites if item.key == key)
        if not site.deleting:
            named |= {item.host: key.name for item in hypervisors.of(site)}
        for host in self._all_hosts(site):
            mark, name = host.metadata.annotations.get(names.HYPERVISOR_ANNOTATION), host.key.name
            due = mark is None and named.get(name) == key.name
            over = mark == key.name and named.get(name) != key.name and not self._stranded(site)
            if due or over:
                note = {names.HYPERVISOR_ANNOTATION: named.get(name)}
                await self.api.annotate(Host.KIND, host.key, note)

    def _sites_of(self, host: Json) -> Iterator[Key]:
        key = Key.of(host)
        for site in self.store.models(Site, key.namespace):
            named = any(item.host == key.name for item in hypervisors.of(site))
            if named or site.key.name == host["spec"].get("site"):
                yield site.key


def _of_host(body: Json) -> list[object]:
    spec, status = body["spec"], body.get("status", {})
    mark = body["metadata"].get("annotations", {}).get(names.HYPERVISOR_ANNOTATION)
    gpus = status.get("profile", {}).get("values", {}).get("gpus", {}).get("value")
    size = [status.get("facts", {}).get(name) for name in ("cpus", "memoryMiB")]
    return [spec.get("site"), spec.get("instance"), mark, mark and status.get("phase"), gpus, size]


def _of_rest(body: Json) -> list[object]:
    return [body.get("status", {}).get(name) for name in ("failure", "restingUntil")]


def _some(items: list[str]) -> str:
    more = f" and {len(items) - _SHOWN} more" if len(items) > _SHOWN else ""
    return ", ".join(sorted(items)[:_SHOWN]) + more
