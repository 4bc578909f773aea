"""The switch of a machine with a BMC or Wake-on-LAN, which shuts down by SSH."""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable

from capi_provider.hosts import phases
from capi_provider.hosts.power.bmcs import BmcReading, Bmcs
from capi_provider.hosts.power.drivers import Command, Endpoint, PowerError
from capi_provider.hosts.power.interface import Switch
from capi_provider.hosts.power.shells import UNREACHABLE, Presence, Shells
from capi_provider.hosts.power.wake_on_lan import WakeOnLan
from capi_provider.hosts.results import Go, Result
from sluice.core import clock, names
from sluice.core.control.reconciling import Problem, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.power import CONDITION, Power, PowerState, PowerStatus

# Between looks at a BMC that is not being switched, and at one that has failed.
_ROUTINE_SECONDS = 600
_FAILED_SECONDS = 20
# How long a BMC may take to bring the power on.
_POWER_SECONDS = 60
# So long after a deadline, nobody has been watching, and the machine may have been put to use.
_STALE_SECONDS = 300
_PLANNED_BOOTS = 16


@dataclasses.dataclass
class Memory:
    """What it does no harm to lose."""

    # The settings with which the BMC was last looked at, and when it is due again.
    looked_with: object = None
    look_due: float = 0
    # This process has seen the attempt to boot under way, so its time can be measured.
    watching: bool = False

    def clear(self) -> None:
        self.looked_with, self.look_due, self.watching = None, 0, False


@dataclasses.dataclass
class BmcSwitch(Switch):
    CONDITION = CONDITION
    STAYS_ON = "The Host stays on"

    bmcs: Bmcs
    shells: Shells
    guests_on: Callable[[Host], Awaitable[str | None]]
    memory: Memory
    # What the BMC of a Host that is Off has shown, and the boot that has passed its check.
    _reading: BmcReading | None = None
    _boot: str = ""

    @property
    def _power(self) -> Power:
        assert self.host.spec.power
        return self.host.spec.power

    @property
    def _status(self) -> PowerStatus:
        assert self.host.status.power
        return self.host.status.power

    async def look(self) -> Go | None:
        host = self.host
        if host.spec.power is None:
            host.status.power = None
            host.status.conditions = [c for c in host.status.conditions if c.type != CONDITION]
            self.memory.clear()
            self.bmcs.forget(host.key)
        if host.status.power is None:
            return Go(HostPhase.UNAVAILABLE) if host.down else None
        if host.status.phase is not HostPhase.OFF:
            return None
        self._reading = await self._read()
        if not (self._reading and self._reading.on):
            return None
        self._status.shutdown_accepted = None
        if (await self.shells.look(host)).dark:
            return None
        if not self.wanted:
            await self.reconciler.update(host, {"spec": host.wish(online=True)})
            await self.event("PoweredOn", "Someone has switched it on.")
        return self._arrive_up()

    async def after_check(self, boot: str) -> Result | None:
        if self.host.spec.power is None:
            return None
        _see(self.host, PowerState.ON)
        self._boot = boot
        return await self.follow_wish()

    async def after_failed_check(self, problem: Problem) -> Go | None:
        host, memory = self.host, self.memory
        if host.spec.power is None or host.spec.claim:
            return None
        # One that goes dark by itself may have someone's hands in it, so it is not woken.
        if host.online and host.status.power:
            return None
        settings = (host.spec.power, problem.reason)
        if memory.looked_with == settings and time.monotonic() < memory.look_due:
            return None
        memory.looked_with, memory.look_due = settings, time.monotonic() + _FAILED_SECONDS
        if problem.reason == UNREACHABLE:
            if (reading := await self._try(self.bmcs.look(host))) is None:
                return None
            if reading.on is False or (reading.on is None and not host.online):
                _describe(host, reading)
                return await self._arrive_off()
        if not host.online:
            message = "The Host stays on, as it cannot be verified free. See the condition Ready."
            await self.report(Problem("NotVerifiedFree", message))
        return None

    async def stay_on(self) -> None:
        power, memory = self._power, self.memory
        if not power.online:
            memory.look_due = 0
            return
        if memory.looked_with != power or memory.look_due <= time.monotonic():
            # A slow BMC must not keep the Host from being claimed.
            await self.reconciler.publish(self.host)
            pause = _ROUTINE_SECONDS if await self._read() else _ROUTINE_SECONDS / 5
            memory.looked_with, memory.look_due = power, time.monotonic() + pause
        self.due = memory.look_due - time.monotonic()

    async def objection(self) -> Waiting | None:
        if cause := await self.guests_on(self.host):
            self.memory.look_due = 0
            return Waiting("HasGuests", f"The Host stays on: {cause}", retry=_FAILED_SECONDS)
        # A machine that could not be woken is better left on.
        try:
            reading = await self.bmcs.look(self.host)
            if reading.on is None:
                card = WakeOnLan(Endpoint(self._power.address))
                await card.rehearse(functools.partial(self.shells.run, self.host))
        except PowerError as error:
            return _problem(error)
        _describe(self.host, reading)
        return None

    async def switch_off(self) -> Waiting:
        boots = [*(item for item in self._status.planned_boots if item != self._boot), self._boot]
        await self._begin(HostPhase.POWERING_OFF, planned_boots=boots[-_PLANNED_BOOTS:])
        await self.event("PoweringOff", "Verified free, so it is being shut down.")
        return Waiting("PoweringOff", "The Host is shutting down.", retry=0)

    async def await_off(self) -> Result:
        host, power, status = self.host, self._power, self._status
        elapsed = _elapsed(status)
        if not (status.shutdown_accepted or host.spec.claim) and await self.shells.answers(host):
            # With no answer, it is not known whether the request arrived. Asking twice is safe.
            with contextlib.suppress(SshError):
                request = {"action": "poweroff"}
                if refusal := await self.shells.ask(host, request):
                    await self.report(Problem("ShutdownRefused", f"The Host stays on: {refusal}."))
                    wait = Waiting("ShutdownRefused", f"{refusal}.", retry=_FAILED_SECONDS)
                    return Go(HostPhase.UNAVAILABLE, wait)
                status.shutdown_accepted = True
        reading = await self._read()
        on = reading.on if reading else True
        if on is False or (on is None and not await self.shells.answers(host)):
            return await self._arrive_off()
        if elapsed < power.shutdown_timeout_seconds:
            pause = min(2 * _pause(elapsed), power.shutdown_timeout_seconds - elapsed)
            return Waiting("PoweringOff", "The Host is shutting down.", retry=pause)
        presence = await self.shells.look(host)
        # Only the boot that was verified free is ever ended by force.
        same = presence.free and _is_ending(presence, status)
        if presence.boot and (host.spec.claim or not same):
            return self._arrive_up()
        cause = _why_not_force(host, status, reading, presence, power.shutdown_timeout_seconds)
        if cause is None:
            await self._begin(HostPhase.POWERING_OFF)
            await self._force(Command.CUT, "The shutdown is overdue, so the power was cut.")
            return Waiting("PoweringOff", "The Host is shutting down.", retry=0)
        if self.wanted:
            return self._give_up("It did not finish shutting down")
        message = f"The Host has not gone off, and is not forced to: {cause}. Look at its console."
        return Problem("ShutdownStuck", message, retry=min(elapsed, _FAILED_SECONDS))

    async def stay_off(self) -> Waiting:
        return _off(_ROUTINE_SECONDS if self._reading else _FAILED_SECONDS)

    async def switch_on(self) -> Waiting:
        if self._reading and self._reading.on:
            # Someone else has switched it on, for who knows what. It gets one wait, and no cycle.
            _see(self.host, PowerState.ON)
            return await self._attempt(self._power.boot_attempts, "It has power already.")
        return await self._attempt(1, "Switching it on.")

    async def await_on(self) -> Result:
        host, power, status = self.host, self._power, self._status
        memory, elapsed = self.memory, _elapsed(status)
        presence = await self.shells.look(host)
        if presence.boot and not _is_ending(presence, status):
            if memory.watching:
                status.boot_seconds = round(_elapsed(status), 1)
            await self.event("PoweredOn", "The Host is up.")
            return self._arrive_up()
        memory.watching, limit = True, power.boot_timeout_seconds
        if presence.dark and status.state is PowerState.OFF:
            reading = await self._read(switch_on=True)
            if reading and reading.on:
                _see(host, PowerState.ON)
            elif reading is None or reading.on is False:
                limit = min(limit, _POWER_SECONDS)
        if elapsed < limit:
            # Logins may be refused until the boot is complete, and many refusals earn a ban.
            pause = _pause(elapsed) if presence.dark else max(1, elapsed / 3)
            message = f"The Host is booting, in attempt {status.attempts} of {power.boot_attempts}."
            return Waiting("PoweringOn", message, retry=min(pause, limit - elapsed))
        if not presence.dark:
            return self._arrive_up()
        if status.attempts >= power.boot_attempts:
            return self._give_up(f"It did not boot in {power.boot_attempts} attempts")
        reading = await self._read()
        objection = _why_not_force(host, status, reading, presence, power.boot_timeout_seconds)
        if objection and reading and reading.on:
            # The next attempt's fresh deadline must not make old knowledge look new.
            status.shutdown_accepted = None
        return await self._boot_again(status.attempts + 1, reading, objection)

    async def recover(self) -> Result:
        host, status = self.host, self._status
        presence = await self.shells.look(host)
        retry = names.BOOT_RETRY_ANNOTATION in host.metadata.annotations
        if not presence.dark and (retry or not _is_ending(presence, status)):
            return self._arrive_up()
        if retry:
            self.bmcs.forget(host.key)
            reading = await self._read()
            return await self._boot_again(1, reading, _doubt(host, reading))
        ready = host.status.condition("Ready")
        if ready is None or ready.reason != "SetAside":
            return self._give_up("It did not boot")
        return Problem(ready.reason, ready.message, retry=3 * _FAILED_SECONDS)

    async def _boot_again(
        self, attempt: int, reading: BmcReading | None, objection: str | None
    ) -> Waiting:
        if not reading or not reading.on:
            _see(self.host, PowerState.OFF)
            return await self._attempt(attempt, "Switching it on again.")
        _see(self.host, PowerState.ON)
        if objection:
            return await self._attempt(attempt, f"Waiting on, with no power cycle: {objection}.")
        # Counted first, so that a manager that keeps dying cannot cycle it without end.
        await self._begin(HostPhase.POWERING_ON, attempts=attempt)
        await self._force(Command.CYCLE, "The Host did not boot, so its power was cycled.")
        return Waiting("PoweringOn", "The Host is booting.", retry=0)

    async def _attempt(self, attempt: int, message: str) -> Waiting:
        await self._begin(HostPhase.POWERING_ON, attempts=attempt)
        await self.event("PoweringOn", message)
        return Waiting("PoweringOn", "The Host is booting.", retry=0)

    def _arrive_up(self) -> Go:
        status = _see(self.host, PowerState.ON)
        status.attempts, status.switched_at, status.shutdown_accepted = 0, None, None
        self.memory.clear()
        return Go(HostPhase.UNAVAILABLE)

    async def _arrive_off(self) -> Go:
        _see(self.host, PowerState.OFF).switched_at = None
        await self.event("PoweredOff", "The Host is off.")
        return Go(HostPhase.OFF, _off(0 if self.wanted else _ROUTINE_SECONDS))

    def _give_up(self, cause: str) -> Go:
        bmc = self.host.status.condition(CONDITION)
        detail = f" {bmc.message}" if bmc and bmc.status == "False" else ""
        message = f"{cause}.{detail} Mend it, then run `sluice host retry {self.host.key.name}`."
        return Go(HostPhase.SET_ASIDE, Problem("SetAside", message, retry=3 * _FAILED_SECONDS))

    async def _begin(self, phase: HostPhase, **fields: object) -> None:
        power = self._status.model_copy(update={"switched_at": clock.now_micro(), **fields})
        await phases.begin(self.reconciler.api, self.host, phase, power=power.to_json())
        self.host.status.power = power

    async def _read(self, *, switch_on: bool = False) -> BmcReading | None:
        request = self.bmcs.switch_on if switch_on else self.bmcs.look
        if reading := await self._try(request(self.host)):
            _describe(self.host, reading)
        return reading

    async def _force(self, command: Command, message: str) -> None:
        reading = await self._try(self.bmcs.force(self.host, command))
        if reading and reading.on and not reading.doubt:
            await self.event("PowerForced", message, warning=True)

    async def _try(self, request: Awaitable[BmcReading]) -> BmcReading | None:
        """None if the BMC cannot be used, which the condition then explains."""
        try:
            return await request
        except PowerError as error:
            await self.report(_problem(error))
            return None


def _problem(error: PowerError) -> Problem:
    return Problem(error.reason, str(error), retry=_FAILED_SECONDS)


def _is_ending(presence: Presence, status: PowerStatus) -> bool:
    """The boot that was told to end may answer for a long time, and still go."""
    return [presence.boot] == status.planned_boots[-1:]


def _doubt(host: Host, reading: BmcReading | None) -> str | None:
    """Why the power may not be cut or cycled, even at a person's word."""
    if host.spec.claim:
        return "it is claimed"
    return reading.doubt if reading else "its BMC cannot be used"


def _why_not_force(
    host: Host, status: PowerStatus, reading: BmcReading | None, presence: Presence, limit: float
) -> str | None:
    """Why Sluice may not do so by itself. Silence alone never shows that a machine is free."""
    if doubt := _doubt(host, reading):
        return doubt
    if not status.shutdown_accepted:
        return "it never confirmed that it was free to shut down"
    if presence.free:
        return None
    if not presence.dark:
        return "it answers, and cannot be verified free"
    late = _elapsed(status) > limit + _STALE_SECONDS
    return "it may have been put to use while Sluice was not watching" if late else None


def _describe(host: Host, reading: BmcReading) -> None:
    message = f"The power is never cut or cycled: {reading.doubt}." if reading.doubt else ""
    host.set_condition(CONDITION, True, "GracefulOnly" if reading.doubt else "Verified", message)


def _see(host: Host, state: PowerState) -> PowerStatus:
    status = host.status.power = host.status.power or PowerStatus(state=state, since=clock.now())
    if status.state is not state:
        status.state, status.since = state, clock.now()
    return status


def _off(seconds: float) -> Waiting:
    return Waiting("Off", "The Host is switched off.", retry=seconds)


def _elapsed(status: PowerStatus) -> float:
    return time.time() - clock.parse_time(status.switched_at or status.since)


def _pause(elapsed: float) -> float:
    """Ever more slowly: a virtual machine takes seconds, and a server minutes."""
    return min(max(0.3, elapsed / 10), 5)
