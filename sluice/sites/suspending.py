"""The switch of an instance, which its provider suspends and resumes, and may lose."""

import contextlib
import dataclasses
from collections.abc import Awaitable, Callable

from capi_provider.hosts.power.interface import Switch
from capi_provider.hosts.results import Go, Result
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.instances import CONDITION, Failure, InstanceState
from sluice.sites import destroying, migrating, resting, scopes
from sluice.sites.drivers import interface
from sluice.sites.drivers.interface import DriverError, Guest
from sluice.sites.links import Listing
from sluice.sites.scopes import InstanceScope

_OFF_SECONDS = 600
# How old a listing may be.
_UNREADY_SECONDS, _ASLEEP_SECONDS = 10, 90


@dataclasses.dataclass
class InstanceSwitch(Switch):
    CONDITION = CONDITION
    STAYS_ON = "The machine stays awake"

    # It returns None once the Host has a machine.
    provide: Callable[[Host], Awaitable[Go | Waiting | None]]
    scope_of: Callable[[Host], InstanceScope]
    # `look` sets these, or else the Host is up and only `before_check` follows.
    _scope: InstanceScope = dataclasses.field(init=False, repr=False)
    _guest: Guest = dataclasses.field(init=False, repr=False)
    _listed: bool = False

    @property
    def wanted(self) -> bool:
        """A borrower may suspend a machine."""
        return self.host.online or scopes.serves_cluster(self.host)

    async def look(self) -> Go | Waiting | None:
        if result := await self.provide(self.host):
            return result
        try:
            self._scope = self.scope_of(self.host)
            result = await self._compare()
        except Waiting as wait:
            result = wait
        except DriverError as error:
            result = scopes.problem(error)
        if isinstance(result, Waiting) and not self.host.down:
            return await self.defer(result)
        return result

    async def before_check(self) -> Result | None:
        """Before, as a borrower who locks the manager out must not keep the machine awake."""
        return await self.follow_wish() if self._listed else None

    async def stay_on(self) -> Waiting | None:
        wait = await migrating.migrate(self._scope, self._guest)
        if wait is None and self.host.online:
            self.host.set_condition(CONDITION, True, "AsWished")
        return wait

    async def objection(self) -> Waiting | None:
        refusal = self._scope.recent_refusal("suspend")
        return refusal or await self._scope.in_use("suspended")

    async def switch_off(self) -> Result:
        await self._scope.begin(HostPhase.POWERING_OFF, self._suspending())
        return await self._suspend()

    async def await_off(self) -> Result:
        """It still runs. Ask again even if it is wanted, as the last request may take effect."""
        scope, host = self._scope, self.host
        if refusal := scope.recent_refusal("suspend"):
            return await self._call_off(refusal)
        if host.spec.claim and not host.leased:
            return await self.switch_on()
        problem = await scope.in_use("suspended")
        if problem is None:
            return await self._suspend()
        # One that is going down no longer answers.
        if problem.reason == "NotVerifiedFree" and scope.waited < scopes.SETTLE_SECONDS:
            return self._suspending()
        return await self._call_off(problem)

    async def stay_off(self) -> Waiting:
        return await migrating.migrate(self._scope, self._guest) or self._suspended()

    async def switch_on(self) -> Go:
        self._scope.restart_timer()
        return Go(HostPhase.POWERING_ON)

    async def await_on(self) -> Result:
        scope, host, state = self._scope, self.host, self._guest.state
        pause = scopes.pause(scope.waited)
        wait = Waiting("PoweringOn", "The machine is resuming.", retry=pause)
        try:
            if state is InstanceState.SUSPENDED and (obstacle := await self._resume(wait)):
                return obstacle
            if state is InstanceState.RUNNING:
                # Its clock has stood still, and munge refuses what is five minutes off.
                await scope.consoles.ask(host, "set_clock")
                await self.event("Resumed", "The machine is up.")
                return Go(HostPhase.UNAVAILABLE)
            cause = "The provider is starting it."
        except SshError as error:
            cause = str(error)
            # A borrower may have locked the manager out, which must not keep the machine awake.
            if host.leased and not self.wanted:
                return Go(HostPhase.CLAIMED)
        except DriverError as error:
            problem = scope.note_refusal("resume", error, scopes.RETRY_SECONDS)
            if error.reason == interface.NO_CAPACITY or self._is_overdue():
                return await self._set_aside(Failure(reason=error.reason, message=str(error)))
            return problem
        if self._is_overdue():
            limit = scope.machines.boot_timeout_seconds
            message = f"The machine is not up {limit} s after it was resumed. {cause}"
            return await self._set_aside(Failure(reason="ResumeTimedOut", message=message))
        return wait

    async def _compare(self) -> Go | Waiting | None:
        """Return None if what the provider lists fits the phase."""
        phase, listing = self.host.status.phase, await self._listing()
        if listing is None:
            return None
        guest = await self._scope.see(listing)
        if guest is None or guest.state in (InstanceState.FAILED, InstanceState.DESTROYING):
            return await self._missing(listing, guest)
        self._guest, self._listed = guest, True
        if guest.state is InstanceState.SUSPENDING:
            return Go(HostPhase.POWERING_OFF, self._suspending())
        if guest.state is InstanceState.SUSPENDED and not self.wanted:
            self._scope.consoles.forget(self.host.key)
            await self._announce_suspension()
            return Go(HostPhase.OFF)
        if guest.state is InstanceState.STARTING and phase is HostPhase.CLAIMED:
            # The provider may be moving it, and it is for SSH to say whether it works.
            return Waiting("Starting", "The provider shows the machine as starting.", retry=5)
        if phase in (HostPhase.POWERING_ON, HostPhase.SET_ASIDE):
            return None
        if phase is HostPhase.OFF and self.wanted:
            return None
        running = guest.state is InstanceState.RUNNING
        if running and (phase is HostPhase.POWERING_OFF or not _may_have_slept(self.host)):
            return None
        return await self.switch_on()

    async def _listing(self) -> Listing | None:
        """A Host that is up never waits for its provider, which the Site's reconciler watches."""
        host, site, link = self.host, self._scope.site, self._scope.link
        instance, status = self._scope.instance, host.status.instance
        misplaced = instance.hypervisor not in (None, status and status.hypervisor)
        if host.status.phase is HostPhase.OFF and not (self.wanted or misplaced):
            return await link.look(site, instance.id, _ASLEEP_SECONDS)
        to_migrate = misplaced and not scopes.serves_cluster(host)
        if _may_have_slept(host) or not self.wanted or to_migrate:
            return await link.look(site, instance.id)
        if host.spec.address and (host.status.is_true("Ready") or status is None):
            return link.last(site, instance.id)
        return await link.look(site, instance.id, _UNREADY_SECONDS)

    async def _missing(self, listing: Listing, guest: Guest | None) -> Go | Waiting:
        scope, host, claim = self._scope, self.host, self.host.spec.claim
        if guest is None and (name := scope.dark_hypervisor()):
            if self.wanted:
                return await self._await_hypervisor(name)
            await self._announce_suspension()
            return Go(HostPhase.OFF, self._suspended())
        if guest is None:
            scope.require_answer(listing)
            if scope.elapsed < scope.settle_seconds:
                return Waiting("NotListed", "The provider does not list the machine yet.", retry=5)
        cause = f"shows the machine as {guest.state}" if guest else "no longer has the machine"
        with contextlib.suppress(SshError):
            await scope.consoles.facts(host)
            doubt = Problem("InstanceFailed", f"The provider {cause}, but it answers.", retry=60)
            return doubt if guest else destroying.unlisted(scope)
        if claim and claim.released and not claim.lease:
            # A cloud may call a machine failed that still runs.
            if guest and guest.state is InstanceState.FAILED and not claim.force:
                force = f"sluice host release {host.key.name} --force"
                message = f"The provider {cause}. If no job can run on it, run `{force}`."
                return Go(HostPhase.QUARANTINED, Problem("InstanceLost", message, retry=60))
            # There is nothing to clean. If it comes back, its own record of the claim keeps it out.
            await self.reconciler.update(host, {"spec": {"claim": None}})
        # A borrower's disk may yet be saved.
        held = host.spec.claim and (guest or not host.leased)
        remedy = "Delete its Machine or lease, if it has one, and then the Host."
        lost = Problem(
            "InstanceLost", f"The provider {cause}. {remedy}", retry=3 * _UNREADY_SECONDS
        )
        return Go(HostPhase.CLAIMED if held else HostPhase.SET_ASIDE, lost)

    async def _suspend(self) -> Result:
        scope = self._scope
        try:
            async with scope.link.changing(scope.site, scope.instance.id) as driver:
                await driver.suspend(scope.instance.id)
        except DriverError as error:
            if error.reason in interface.UNCERTAIN:
                return scopes.problem(error)
            return await self._call_off(scope.note_refusal("suspend", error))
        return self._suspending()

    async def _call_off(self, cause: Problem) -> Go:
        return Go(HostPhase.UNAVAILABLE, await self.defer(cause))

    async def _resume(self, shown: Waiting) -> Result | None:
        scope, host, guest = self._scope, self.host, self._guest
        if host.status.phase is HostPhase.POWERING_ON and scope.memory.refused is None:
            await self.reconciler.show(host, shown)
        if guest.hypervisor and guest.hypervisor in scope.hypervisors.closed(scope.site):
            return await self._await_hypervisor(guest.hypervisor)
        if refusal := scope.recent_refusal("resume"):
            return refusal
        async with scope.link.starting_up(scope.site, guest.id) as driver:
            await driver.resume(guest.id)
        return None

    async def _await_hypervisor(self, name: str) -> Go:
        wait = await self._scope.wake_hypervisor(name)
        hopeless = isinstance(wait, Problem) and self.host.spec.claim is None
        aside = hopeless or self.host.status.phase is HostPhase.SET_ASIDE
        return Go(HostPhase.SET_ASIDE if aside else HostPhase.POWERING_ON, wait)

    async def _set_aside(self, cause: Failure) -> Result:
        """It is kept, and still tried. But a Machine that waits for it looks elsewhere."""
        problem = Problem(cause.reason, cause.message, retry=3 * scopes.RETRY_SECONDS)
        if self.host.spec.claim or self.host.status.phase is HostPhase.SET_ASIDE:
            return problem
        await resting.begin(self.reconciler.api, self._scope.site, cause)
        return Go(HostPhase.SET_ASIDE, problem)

    async def _announce_suspension(self) -> None:
        if self.host.status.phase is HostPhase.POWERING_OFF:
            await self.event("Suspended", "The machine is suspended.")

    def _suspending(self) -> Waiting:
        pause = scopes.pause(self._scope.waited)
        return Waiting("PoweringOff", "The machine is being suspended.", retry=pause)

    def _suspended(self) -> Waiting:
        self.host.set_condition(CONDITION, True, "AsWished")
        return Waiting("Off", "The machine is suspended.", retry=_OFF_SECONDS)

    def _is_overdue(self) -> bool:
        return self._scope.waited > self._scope.machines.boot_timeout_seconds


def _may_have_slept(host: Host) -> bool:
    """`clusterctl move` drops the phase."""
    return host.down or (host.status.phase is None and (host.leased or not host.spec.claim))
