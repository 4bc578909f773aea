"""Takes a Host from Available through PoweringOff, Off and PoweringOn, and back.

All that a step depends on is in the Host's status, so a new manager goes on where the last one
stopped. A claim and the first step are both written with a version check, so only one can happen.
"""

import contextlib
import dataclasses
import functools
import time
from collections.abc import Awaitable, Callable
from typing import NoReturn

from capi_provider.hosts.power.bmcs import BmcReading, Bmcs
from capi_provider.hosts.power.drivers import Command, Endpoint, PowerError
from capi_provider.hosts.power.shells import UNREACHABLE, Presence, Shells
from capi_provider.hosts.power.wake_on_lan import WakeOnLan
from sluice.core import clock, names
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.kinds import Key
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
class _Memory:
    """What it does no harm to lose."""

    # The settings with which the BMC was last looked at, and when it is due again.
    looked_with: object = None
    look_due: float = 0
    # This process has seen the attempt to boot under way, so its time can be measured.
    watching: bool = False


class Switch:
    def __init__(
        self,
        owner: Reconciler[Host],
        bmcs: Bmcs,
        shells: Shells,
        guests_on: Callable[[Host], Awaitable[str | None]],
    ) -> None:
        """`guests_on` says why a hypervisor must stay on, if it must."""
        self._guests_on = guests_on
        self._owner = owner
        self._bmcs = bmcs
        self._shells = shells
        self._memories: dict[Key, _Memory] = {}

    def forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        self._bmcs.forget(key)

    async def while_down(self, host: Host) -> None:
        """Raise Waiting, unless the machine is up, or is no longer ours to switch."""
        power, status = host.spec.power, host.status.power
        retry = names.BOOT_RETRY_ANNOTATION in host.metadata.annotations
        if retry and host.status.phase is not HostPhase.SET_ASIDE:
            unmark = {"annotations": {names.BOOT_RETRY_ANNOTATION: None}}
            await self._owner.update(host, {"metadata": unmark})
        if power is None:
            host.status.power = None
            host.status.conditions = [c for c in host.status.conditions if c.type != CONDITION]
            self.forget(host.key)
        if power is None or status is None or not host.down:
            return
        step = {
            HostPhase.POWERING_OFF: self._powering_off,
            HostPhase.OFF: self._off,
            HostPhase.POWERING_ON: self._powering_on,
        }.get(host.status.phase or HostPhase.SET_ASIDE, self._set_aside)
        await step(host, power, status)
        status.attempts, status.switched_at, status.shutdown_accepted = 0, None, None
        self._memories.pop(host.key, None)
        _see(host, PowerState.ON)

    async def while_up(self, host: Host, boot: str) -> float:
        """For a Host that has passed its check. Return the seconds until the next look."""
        if host.spec.power is None:
            return _ROUTINE_SECONDS
        status, memory = _see(host, PowerState.ON), self._memory(host)
        if _is_wanted(host):
            return await self._stay_on(host, host.spec.power, memory)
        if cause := await self._guests_on(host):
            memory.look_due = 0
            host.set_condition(CONDITION, False, "HasGuests", f"The Host stays on: {cause}")
            return _FAILED_SECONDS
        # A machine that could not be woken is better left on.
        if not await self._can_wake(host, host.spec.power):
            return _FAILED_SECONDS
        boots = [*(item for item in status.planned_boots if item != boot), boot][-_PLANNED_BOOTS:]
        await self._enter(host, HostPhase.POWERING_OFF, planned_boots=boots)
        await self._owner.event(host, "PoweringOff", "Verified free, so it is being shut down.")
        raise Waiting("PoweringOff", "The Host is shutting down.", retry=0)

    async def while_unusable(self, host: Host, trouble: Waiting) -> None:
        """For a Host that has failed its check. It may be found off, but is never switched off."""
        if host.spec.power is None or host.spec.claim:
            return
        # One that goes dark by itself may have someone's hands in it, so it is not woken.
        if host.online and host.status.power:
            return
        memory, settings = self._memory(host), (host.spec.power, trouble.reason)
        if memory.looked_with == settings and time.monotonic() < memory.look_due:
            return
        memory.looked_with, memory.look_due = settings, time.monotonic() + _FAILED_SECONDS
        if trouble.reason == UNREACHABLE:
            try:
                reading = await self._bmcs.look(host)
            except PowerError as error:
                await self._complain(host, error.reason, str(error))
                return
            if reading.on is False or (reading.on is None and not host.online):
                _describe(host, reading)
                await self._arrive_off(host)
        if not host.online:
            message = "The Host stays on, as it cannot be verified free. See the condition Ready."
            await self._complain(host, "NotVerifiedFree", message)

    async def _stay_on(self, host: Host, power: Power, memory: _Memory) -> float:
        if not power.online:
            memory.look_due = 0
            cause = "Claimed" if host.spec.claim else "Moving"
            message = f"The Host stays on while it is {cause.lower()}."
            host.set_condition(CONDITION, False, cause, message)
            return _ROUTINE_SECONDS
        if memory.looked_with != power or memory.look_due <= time.monotonic():
            # A slow BMC must not keep the Host from being claimed.
            await self._owner.publish(host)
            pause = _ROUTINE_SECONDS if await self._look(host) else _ROUTINE_SECONDS / 5
            memory.looked_with, memory.look_due = power, time.monotonic() + pause
        return memory.look_due - time.monotonic()

    async def _can_wake(self, host: Host, power: Power) -> bool:
        try:
            reading = await self._bmcs.look(host)
            if reading.on is None:
                card = WakeOnLan(Endpoint(power.address))
                await card.rehearse(functools.partial(self._shells.run, host))
        except PowerError as error:
            await self._complain(host, error.reason, str(error))
            return False
        _describe(host, reading)
        return True

    async def _powering_off(self, host: Host, power: Power, status: PowerStatus) -> None:
        elapsed = _elapsed(status)
        if not (status.shutdown_accepted or host.spec.claim) and await self._shells.answers(host):
            # With no answer, it is not known whether the request arrived. Asking twice is safe.
            with contextlib.suppress(SshError):
                request = {"action": "poweroff"}
                if refusal := await self._shells.ask(host, request):
                    await self._complain(host, "ShutdownRefused", f"The Host stays on: {refusal}.")
                    host.status.phase = HostPhase.UNAVAILABLE
                    raise Waiting("ShutdownRefused", f"{refusal}.", retry=_FAILED_SECONDS)
                status.shutdown_accepted = True
        reading = await self._look(host)
        on = reading.on if reading else True
        if on is False or (on is None and not await self._shells.answers(host)):
            await self._arrive_off(host)
        if elapsed < power.shutdown_timeout_seconds:
            pause = min(2 * _pause(elapsed), power.shutdown_timeout_seconds - elapsed)
            raise Waiting("PoweringOff", "The Host is shutting down.", retry=pause)
        presence = await self._shells.look(host)
        # Only the boot that was verified free is ever ended by force.
        same = presence.free and _is_ending(presence, status)
        if presence.boot and (host.spec.claim or not same):
            return
        cause = _objection(host, status, reading, presence, power.shutdown_timeout_seconds)
        if cause is None:
            await self._enter(host, HostPhase.POWERING_OFF)
            await self._force(host, Command.CUT, "The shutdown is overdue, so the power was cut.")
            raise Waiting("PoweringOff", "The Host is shutting down.", retry=0)
        if _is_wanted(host):
            await self._give_up(host, "It did not finish shutting down")
        message = f"The Host has not gone off, and is not forced to: {cause}. Look at its console."
        raise Problem("ShutdownStuck", message, retry=min(elapsed, _FAILED_SECONDS))

    async def _off(self, host: Host, power: Power, status: PowerStatus) -> None:
        reading = await self._look(host)
        if reading and reading.on:
            status.shutdown_accepted = None
        if reading and reading.on and not (await self._shells.look(host)).dark:
            if not _is_wanted(host):
                await self._owner.update(host, {"spec": host.wish(online=True)})
                await self._owner.event(host, "PoweredOn", "Someone has switched it on.")
            return
        if not _is_wanted(host):
            raise _resting(_ROUTINE_SECONDS if reading else _FAILED_SECONDS)
        if reading and reading.on:
            # Someone else has switched it on, for who knows what. It gets one wait, and no cycle.
            _see(host, PowerState.ON)
            await self._attempt(host, power.boot_attempts, "It has power already.")
        await self._attempt(host, 1, "Switching it on.")

    async def _powering_on(self, host: Host, power: Power, status: PowerStatus) -> None:
        memory, elapsed = self._memory(host), _elapsed(status)
        presence = await self._shells.look(host)
        if presence.boot and not _is_ending(presence, status):
            if memory.watching:
                status.boot_seconds = round(_elapsed(status), 1)
            await self._owner.event(host, "PoweredOn", "The Host is up.")
            return
        memory.watching, limit = True, power.boot_timeout_seconds
        if presence.dark and status.state is PowerState.OFF:
            reading = await self._look(host, switch_on=True)
            if reading and reading.on:
                _see(host, PowerState.ON)
            elif reading is None or reading.on is False:
                limit = min(limit, _POWER_SECONDS)
        if elapsed < limit:
            # Logins may be refused until the boot is complete, and many refusals earn a ban.
            pause = _pause(elapsed) if presence.dark else max(1, elapsed / 3)
            message = f"The Host is booting, in attempt {status.attempts} of {power.boot_attempts}."
            raise Waiting("PoweringOn", message, retry=min(pause, limit - elapsed))
        if not presence.dark:
            return
        if status.attempts >= power.boot_attempts:
            await self._give_up(host, f"It did not boot in {power.boot_attempts} attempts")
        reading = await self._look(host)
        objection = _objection(host, status, reading, presence, power.boot_timeout_seconds)
        if objection and reading and reading.on:
            # The next attempt's fresh deadline must not make old knowledge look new.
            status.shutdown_accepted = None
        await self._boot_again(host, status.attempts + 1, reading, objection)

    async def _set_aside(self, host: Host, power: Power, status: PowerStatus) -> None:
        presence = await self._shells.look(host)
        retry = names.BOOT_RETRY_ANNOTATION in host.metadata.annotations
        if not presence.dark and (retry or not _is_ending(presence, status)):
            return
        if retry:
            self._bmcs.forget(host.key)
            reading = await self._look(host)
            await self._boot_again(host, 1, reading, _doubt(host, reading))
        ready = host.status.condition("Ready")
        if ready is None or ready.reason != "SetAside":
            await self._give_up(host, "It did not boot")
        raise Problem(ready.reason, ready.message, retry=3 * _FAILED_SECONDS)

    async def _boot_again(
        self, host: Host, attempt: int, reading: BmcReading | None, objection: str | None
    ) -> NoReturn:
        if not reading or not reading.on:
            _see(host, PowerState.OFF)
            await self._attempt(host, attempt, "Switching it on again.")
        _see(host, PowerState.ON)
        if objection:
            await self._attempt(host, attempt, f"Waiting on, with no power cycle: {objection}.")
        # Counted first, so that a manager that keeps dying cannot cycle it without end.
        await self._enter(host, HostPhase.POWERING_ON, attempts=attempt)
        await self._force(host, Command.CYCLE, "The Host did not boot, so its power was cycled.")
        raise Waiting("PoweringOn", "The Host is booting.", retry=0)

    async def _attempt(self, host: Host, attempt: int, message: str) -> NoReturn:
        await self._enter(host, HostPhase.POWERING_ON, attempts=attempt)
        await self._owner.event(host, "PoweringOn", message)
        raise Waiting("PoweringOn", "The Host is booting.", retry=0)

    async def _arrive_off(self, host: Host) -> NoReturn:
        _see(host, PowerState.OFF).switched_at = None
        host.status.phase = HostPhase.OFF
        await self._owner.event(host, "PoweredOff", "The Host is off.")
        raise _resting(0 if _is_wanted(host) else _ROUTINE_SECONDS)

    async def _give_up(self, host: Host, cause: str) -> NoReturn:
        host.status.phase = HostPhase.SET_ASIDE
        bmc = host.status.condition(CONDITION)
        detail = f" {bmc.message}" if bmc and bmc.status == "False" else ""
        remedy = f"Mend it, then run `sluice host retry {host.key.name}`."
        raise Problem("SetAside", f"{cause}.{detail} {remedy}", retry=3 * _FAILED_SECONDS)

    async def _enter(self, host: Host, phase: HostPhase, **fields: object) -> None:
        """Begin a step, provided that nobody has claimed or changed the Host since it was read."""
        assert host.status.power is not None
        fields = {"switched_at": clock.now_micro(), **fields}
        power = host.status.power.model_copy(update=fields)
        version = {"resourceVersion": host.metadata.resource_version}
        patch = {"metadata": version, "status": {"phase": phase, "power": power.to_json()}}
        written = await self._owner.api.patch(Host.KIND, host.key, patch, subresource="status")
        host.metadata.resource_version = written["metadata"]["resourceVersion"]
        host.status.phase, host.status.power = phase, power

    async def _look(self, host: Host, *, switch_on: bool = False) -> BmcReading | None:
        """None if the BMC cannot be used, which the condition then explains."""
        try:
            reading = await (self._bmcs.switch_on if switch_on else self._bmcs.look)(host)
        except PowerError as error:
            await self._complain(host, error.reason, str(error))
            return None
        _describe(host, reading)
        return reading

    async def _force(self, host: Host, command: Command, message: str) -> None:
        try:
            reading = await self._bmcs.force(host, command)
        except PowerError as error:
            await self._complain(host, error.reason, str(error))
        else:
            if reading.on and not reading.doubt:
                await self._owner.event(host, "PowerForced", message, warning=True)

    async def _complain(self, host: Host, reason: str, message: str) -> None:
        if host.set_condition(CONDITION, False, reason, message):
            await self._owner.event(host, reason, message, warning=True)

    def _memory(self, host: Host) -> _Memory:
        return self._memories.setdefault(host.key, _Memory())


def _is_wanted(host: Host) -> bool:
    return bool(host.online or host.spec.claim or host.spec.move)


def _is_ending(presence: Presence, status: PowerStatus) -> bool:
    """The boot that was told to end may answer for a long time, and still go."""
    return [presence.boot] == status.planned_boots[-1:]


def _doubt(host: Host, reading: BmcReading | None) -> str | None:
    """Why the power may not be cut or cycled, even at a person's word."""
    if host.spec.claim:
        return "it is claimed"
    return reading.doubt if reading else "its BMC cannot be used"


def _objection(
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


def _resting(seconds: float) -> Waiting:
    return Waiting("Off", "The Host is switched off.", retry=seconds)


def _elapsed(status: PowerStatus) -> float:
    return time.time() - clock.parse_time(status.switched_at or status.since)


def _pause(elapsed: float) -> float:
    """Ever more slowly: a virtual machine takes seconds, and a server minutes."""
    return min(max(0.3, elapsed / 10), 5)
