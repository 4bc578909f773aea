"""One Host with an instance, and all that a step in its life works with."""

import dataclasses
import time

from capi_provider.hosts import phases
from sluice.core import clock
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import Instance, InstanceState, InstanceStatus, Record, Stage
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Driver, Machines, Site
from sluice.sites import places
from sluice.sites.consoles import Consoles
from sluice.sites.drivers.interface import DriverError, Guest
from sluice.sites.hypervisors import Hypervisors
from sluice.sites.links import Link, Listing

# How long a cloud may take to list what it has made.
SETTLE_SECONDS = 120
RETRY_SECONDS = 10
_REFUSED_SECONDS = 60


@dataclasses.dataclass
class Memory:
    """What it does no harm to lose."""

    # When this process asked for the golden image.
    captured_at: float | None = None
    # The wish that the provider has refused, why, and when it is tried again.
    refused: tuple[object, Problem, float] | None = None


@dataclasses.dataclass(frozen=True)
class InstanceScope:
    host: Host
    site: Site
    reconciler: Reconciler[Host]
    link: Link
    hypervisors: Hypervisors
    consoles: Consoles
    memory: Memory

    @property
    def instance(self) -> Instance:
        assert self.host.spec.instance
        return self.host.spec.instance

    @property
    def record(self) -> Record:
        assert self.instance.record
        return self.instance.record

    @property
    def driver(self) -> Driver:
        assert self.site.spec.driver
        return self.site.spec.driver

    @property
    def machines(self) -> Machines:
        assert self.site.spec.machines
        return self.site.spec.machines

    @property
    def elapsed(self) -> float:
        """In this stage."""
        return time.time() - clock.parse_time(self.record.since)

    @property
    def settle_seconds(self) -> float:
        return 0 if self.driver.libvirt else SETTLE_SECONDS

    async def write(self, spec: Json) -> None:
        """These fields have no other writer, so a status write must not undo a slow step."""
        patch = {"metadata": {"uid": self.host.metadata.uid}, "spec": spec}
        fresh = Host.model_validate(
            await self.reconciler.api.patch(Host.KIND, self.host.key, patch)
        )
        self.host.metadata, self.host.spec = fresh.metadata, fresh.spec

    async def enter(self, stage: Stage) -> None:
        await self.write({"instance": {"record": {"stage": stage, "since": clock.now()}}})

    async def look(self) -> tuple[Listing, Guest | None]:
        listing = await self.link.look(self.site, self.instance.id)
        return listing, await self.see(listing)

    async def see(self, listing: Listing) -> Guest | None:
        """Bring the Host up to date with its guest, if that is listed."""
        guest = listing.guests.get(self.instance.id)
        if guest is None:
            return None
        self.note(guest.state, guest.hypervisor)
        change: Json = {}
        if self.record.place != (place := places.of(self.driver, guest.hypervisor)):
            change["instance"] = {"record": {"place": place}}
        if guest.address and guest.address != self.host.spec.address:
            change["address"] = guest.address
        if change:
            await self.write(change)
        return guest

    def note(self, state: InstanceState, hypervisor: str | None) -> None:
        old = self.host.status.instance
        since = old.since if old and old.state is state else clock.now()
        self.host.status.instance = InstanceStatus(state=state, hypervisor=hypervisor, since=since)

    def require_answer(self, listing: Listing) -> None:
        """For a guest that is not listed, which means nothing if its place was not asked."""
        if self.record.place and self.record.place not in listing.places:
            raise stranded(self.host)

    def dark_hypervisor(self) -> str | None:
        """The one that the guest is on, if it is switched off."""
        dark = self.hypervisors.dark(self.site)
        return next((n for n in dark if places.of(self.driver, n) == self.record.place), None)

    async def wake_hypervisor(self, name: str) -> Waiting:
        if await self.hypervisors.wake(self.site, [name]):
            return Waiting("WakingHypervisor", f"Hypervisor {name} is being switched on.", retry=3)
        message = f"Hypervisor {name} is set aside, paused or in use. See its Host."
        return Problem("HypervisorUnavailable", message, retry=3 * RETRY_SECONDS)

    def duplicate(self) -> Host | None:
        """Another Host that has this one's machine, as a copy would."""
        for body in self.reconciler.store.all():
            other = body["spec"].get("instance", {})
            same = other.get("id") == self.instance.id
            owned = other.get("record", {}).get("owner") == self.site.spec.owner_id
            if same and owned and body["metadata"]["uid"] != self.host.metadata.uid:
                return Host.model_validate(body)
        return None

    async def in_use(self, verb: str) -> Problem | None:
        """Why the machine cannot be taken for free. A borrower's is the borrower's to stop."""
        if self.host.leased:
            return None
        try:
            facts = await self.consoles.facts(self.host)
        except SshError as error:
            message = f"The machine is not {verb}, as it cannot be verified free. {error}"
            return Problem("NotVerifiedFree", message, retry=RETRY_SECONDS)
        if facts["claimID"] or facts["schedulers"] or facts["jobs"]:
            message = f"The machine is not {verb}, as it still serves a cluster."
            return Problem("InUse", message, retry=RETRY_SECONDS)
        return None

    async def begin(self, phase: HostPhase, shown: Waiting) -> None:
        await phases.begin(self.reconciler.api, self.host, phase)
        self.restart_timer()
        await self.reconciler.show(self.host, shown)

    def recent_refusal(self, wish: object) -> Problem | None:
        refused, self.memory.refused = self.memory.refused, None
        if refused and refused[0] == wish and (left := refused[2] - time.monotonic()) > 0:
            self.memory.refused = refused
            return Problem(refused[1].reason, refused[1].message, retry=left)
        return None

    def note_refusal(
        self, wish: object, error: DriverError, seconds: float = _REFUSED_SECONDS
    ) -> Problem:
        refusal = problem(error, seconds)
        self.memory.refused = wish, refusal, time.monotonic() + seconds
        return refusal

    def restart_timer(self) -> None:
        if self.host.status.instance:
            self.host.status.instance.since = clock.now()

    @property
    def waited(self) -> float:
        status = self.host.status.instance
        return time.time() - clock.parse_time(status.since) if status and status.since else 0


def serves_cluster(host: Host) -> bool:
    return bool(host.spec.move or (host.spec.claim and not host.leased))


def stranded(host: Host) -> Problem:
    record = host.record
    assert record
    return Problem(
        "SiteChanged",
        f"The machine is at `{record.place}` with the ownerID {record.owner}, which Site "
        f"{host.spec.site} no longer reaches. Set the Site back. If the machine is surely gone, "
        "remove spec.instance.record.place from this Host.",
        retry=6 * RETRY_SECONDS,
    )


def problem(error: DriverError, retry: float = RETRY_SECONDS) -> Problem:
    return Problem(error.reason, str(error), retry=retry)


def pause(elapsed: float) -> float:
    """Ever more slowly: a resume takes seconds, and a first boot minutes."""
    return min(max(0.5, elapsed / 30), 5)
