"""Each Site's driver, and the one listing of its guests that all its Hosts share."""

import asyncio
import collections
import contextlib
import dataclasses
import math
import time
from collections.abc import AsyncIterator, Callable, Collection, Mapping

from sluice.core.control.runtime import Runtime
from sluice.core.resources.amounts import Amounts
from sluice.core.resources.hosts import Host
from sluice.core.resources.instances import InstanceState
from sluice.core.resources.kinds import Key
from sluice.core.resources.sites import Site
from sluice.sites import hypervisors, places
from sluice.sites.drivers import clouds, interface, libvirt
from sluice.sites.drivers.interface import Driver, DriverError, Guest

# A Site is listed no more often than this, however many of its Hosts ask.
SOONEST_SECONDS = 1.0
# Repeated failed logins get an account locked, so they wait this long, or for a change.
_REFUSED_SECONDS = 120
_KEPT_DRIVERS = 4
_KEPT_IDS = 4096


@dataclasses.dataclass(frozen=True)
class Listing:
    guests: Mapping[str, Guest]
    # Those that have answered.
    places: frozenset[str]


@dataclasses.dataclass(frozen=True)
class _Attempt:
    settings: object
    driver: Driver | None
    began: float
    outcome: Listing | DriverError


def connect(site: Site, credentials: Mapping[str, bytes], dark: Collection[str]) -> Driver:
    settings, owner = site.spec.driver, site.spec.owner_id
    assert settings and owner
    if settings.libvirt:
        return libvirt.connect(settings.libvirt, owner, credentials, dark)
    cloud = settings.ec2 or settings.openstack
    assert cloud
    return clouds.connect(cloud, owner, credentials)


class Link:
    def __init__(self, links: "Links") -> None:
        self._links = links
        # Held while a Host is admitted, or elected to give the golden image.
        self.admission = asyncio.Lock()
        # The Hosts whose admission may have been written, though the cache does not show it.
        self.admitted: dict[Key, Amounts] = {}
        # Held while a machine is placed on a hypervisor.
        self.placement = asyncio.Lock()
        # The calls under way that may start a guest.
        self.starting = 0
        # The machines that this process has given up, so that one that shows late is destroyed.
        self.abandoned: dict[str, None] = {}
        # By label: when a capture has failed, and the images from which a machine did not boot.
        self.failed_captures: dict[str, tuple[float, str]] = {}
        self.spoiled: set[str] = set()
        self._credentials: dict[str, bytes] | None = None
        self._drivers: list[tuple[object, Driver]] = []
        self._listing: _Attempt | None = None
        self._looking = asyncio.Lock()
        self._touched: dict[str, float] = {}

    def abandon(self, guest: str) -> None:
        self.abandoned[guest] = None
        if len(self.abandoned) > _KEPT_IDS:
            del self.abandoned[next(iter(self.abandoned))]

    async def driver(self, site: Site, dark: frozenset[str] | None = None) -> Driver:
        credentials = await self._read_credentials(site)
        dark = self._links.hypervisors.dark(site) if dark is None else dark
        settings = (site.spec.driver, site.spec.owner_id, credentials, dark)
        found = next((driver for known, driver in self._drivers if known == settings), None)
        if found is None:
            found = connect(site, credentials, dark)
            self._drivers = [(settings, found), *self._drivers][:_KEPT_DRIVERS]
        return found

    @contextlib.asynccontextmanager
    async def changing(
        self, site: Site, guest: str, dark: frozenset[str] | None = None
    ) -> AsyncIterator[Driver]:
        """Whatever the outcome, no earlier listing speaks for this guest."""
        try:
            yield await self.driver(site, dark)
        finally:
            self._touched[guest] = time.monotonic()

    @contextlib.asynccontextmanager
    async def starting_up(
        self, site: Site, guest: str, dark: frozenset[str] | None = None
    ) -> AsyncIterator[Driver]:
        """Likewise, and no hypervisor is switched off meanwhile."""
        self.starting += 1
        try:
            async with self.changing(site, guest, dark) as driver:
                yield driver
        finally:
            self.starting -= 1

    def last(self, site: Site, guest: str) -> Listing | None:
        """Without asking anyone."""
        listing = self._current(site, self._touched.get(guest, -math.inf))
        return listing.outcome if listing and isinstance(listing.outcome, Listing) else None

    async def look(self, site: Site, guest: str = "", age: float = SOONEST_SECONDS) -> Listing:
        """A listing that began at most `age` seconds ago, and after the guest's last change."""
        after = max(time.monotonic() - age, self._touched.get(guest, -math.inf))
        async with self._looking:
            listing = self._current(site, after) or await self._list(site)
        if isinstance(listing.outcome, DriverError):
            raise listing.outcome.with_traceback(None)
        return listing.outcome

    def _settings(self, site: Site) -> object:
        dark = self._links.hypervisors.dark(site)
        return site.spec.driver, site.spec.owner_id, site.spec.credentials_secret_ref, dark

    def _current(self, site: Site, after: float) -> _Attempt | None:
        last = self._listing
        return (
            last if last and last.began > after and last.settings == self._settings(site) else None
        )

    async def _list(self, site: Site) -> _Attempt:
        last = self._listing
        if last and (early := last.began + SOONEST_SECONDS - time.monotonic()) > 0:
            await asyncio.sleep(early)
        began, settings, driver = time.monotonic(), self._settings(site), None
        dark = self._links.hypervisors.dark(site)
        outcome: Listing | DriverError
        try:
            driver = await self.driver(site, dark)
            if last and last.driver is driver and _is_refusal(last, began):
                return last
            assert site.spec.driver
            unasked = {places.of_hypervisor(h) for h in hypervisors.of(site) if h.name in dark}
            answered = frozenset(places.all_of(site.spec.driver) - unasked)
            outcome = Listing({guest.id: guest for guest in await driver.guests()}, answered)
        except DriverError as error:
            outcome = error
        self._listing = _Attempt(settings, driver, began, outcome)
        self._touched = {guest: at for guest, at in self._touched.items() if at >= began}
        before = last.outcome if last else None
        if _summary(before) != _summary(outcome):
            self._links.tell(site, before, outcome)
        return self._listing

    async def _read_credentials(self, site: Site) -> Mapping[str, bytes]:
        source = site.spec.credentials_secret_ref
        if source is None:
            return {}
        found = await self._links.api.read_secret(site.key.sibling(source.name))
        # `kubectl delete -f` takes the Secret too, and there are still machines to destroy.
        if found is None and site.deleting:
            found = self._credentials
        if found is None:
            remedy = "Create it, or correct spec.credentialsSecretRef."
            raise DriverError("CredentialsMissing", f"There is no Secret {source.name}. {remedy}")
        self._credentials = found
        return found


class Links:
    def __init__(self, runtime: Runtime) -> None:
        self.api = runtime.api
        self.hypervisors = hypervisors.Hypervisors(runtime)
        self._sites = runtime.store(Site.KIND)
        self._links: dict[Key, Link] = collections.defaultdict(lambda: Link(self))
        self._listeners: list[Callable[[Site, set[str]], None]] = []

    def of(self, site: Site) -> Link:
        return self._links[site.key]

    def forget(self, site: Key) -> None:
        self._links.pop(site, None)

    def subscribe(self, listener: Callable[[Site, set[str]], None]) -> None:
        """It is told of each listing that differs from the last, with the guests that do."""
        self._listeners.append(listener)

    def tell(
        self, site: Site, old: Listing | DriverError | None, new: Listing | DriverError
    ) -> None:
        before = old.guests if isinstance(old, Listing) else {}
        after = new.guests if isinstance(new, Listing) else before
        changed = {id_ for id_ in {*before, *after} if before.get(id_) != after.get(id_)}
        for listener in self._listeners:
            listener(site, changed)

    async def guests_on(self, host: Host) -> str | None:
        """Why a Host that is wished off must stay on. No guest starts on such a Host."""
        for site in self._sites.models(Site, host.key.namespace):
            names = {item.name for item in hypervisors.of(site) if item.host == host.key.name}
            if not names:
                continue
            link = self.of(site)
            if link.starting or not site.spec.owner_id:
                return f"Site {site.key.name} may be starting a machine on it."
            try:
                listing = await link.look(site, age=0)
            except DriverError as error:
                return f"it is not known whether guests run on it. {error}"
            here = (guest for guest in listing.guests.values() if guest.hypervisor in names)
            if any(guest.state is not InstanceState.SUSPENDED for guest in here):
                return f"guests of Site {site.key.name} run on it. Migrate or suspend them."
        return None


def _is_refusal(listing: _Attempt, now: float) -> bool:
    outcome = listing.outcome
    refused = isinstance(outcome, DriverError) and outcome.reason == interface.LOGIN_REFUSED
    return refused and now - listing.began < _REFUSED_SECONDS


def _summary(outcome: Listing | DriverError | None) -> object:
    return str(outcome) if isinstance(outcome, DriverError) else outcome
