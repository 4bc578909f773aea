"""Reconciles Hosts: runs their life cycle, and writes the conditions of their profile and mesh."""

import pathlib
from collections.abc import Callable

from capi_provider.hosts import checking, cleaning, lifecycle, phases
from capi_provider.hosts.playbooks import Agents
from capi_provider.hosts.power import switching
from capi_provider.hosts.power.bmcs import Bmcs
from capi_provider.hosts.power.interface import Switch, VirtualMachines
from capi_provider.hosts.power.shells import Shells
from sluice.core import names
from sluice.core.control.reconciling import Reconciler, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.resources.hosts import Host, HostPhase
from sluice.core.resources.kinds import Json, Key


class HostReconciler(Reconciler[Host]):
    model = Host
    concurrency = 256

    def __init__(
        self,
        runtime: Runtime,
        agents: Agents,
        hook: pathlib.Path | None,
        bmcs: Bmcs,
        shells: Shells,
        virtual_machines: Callable[[Reconciler[Host]], VirtualMachines],
    ) -> None:
        super().__init__(runtime)
        self._bmcs = bmcs
        self._shells = shells
        self._memories: dict[Key, switching.Memory] = {}
        self._virtual = virtual_machines(self)
        self._checker = checking.Checker(self)
        self._cleaner = cleaning.Cleaner(self, self._checker, agents, hook)
        # Conditions are one list, so the profile's are written here, with the others.
        runtime.watch(Host.KIND, self.queue, lambda body: [Key.of(body)], _verdicts)

    async def reconcile(self, host: Host) -> float:
        await self._report_profile(host)
        _report_mesh(host)
        if host.down:
            self._checker.forget(host.key)
        retry = names.BOOT_RETRY_ANNOTATION in host.metadata.annotations
        if retry and host.status.phase is not HostPhase.SET_ASIDE:
            unmark = {"annotations": {names.BOOT_RETRY_ANNOTATION: None}}
            await self.update(host, {"metadata": unmark})
        scope = lifecycle.HostScope(host, self._switch(host), self._checker, self._cleaner)
        result = await lifecycle.advance(scope)
        if isinstance(result, Waiting):
            raise result
        return result.seconds

    async def finalize(self, host: Host) -> None:
        claim = host.spec.claim
        if claim and not claim.released and not claim.quarantine:
            holder = f"lease {claim.lease}" if claim.lease else claim.machine
            end = "that is released" if claim.lease else "that Machine is deleted"
            raise Waiting("Claimed", f"The Host is in use by {holder}. It goes once {end}.")
        if host.spec.instance:
            if host.record and host.status.phase is HostPhase.AVAILABLE:
                phases.enter(host, HostPhase.UNAVAILABLE)
            await self._virtual.destroy(host)
        elif claim and not claim.quarantine and not claim.reset_from:
            if host.down:
                phases.enter(host, HostPhase.UNAVAILABLE, found=True)
            if unfinished := await self._cleaner.end_claim(host, claim):
                assert unfinished.wait
                phases.enter(host, unfinished.phase)
                raise unfinished.wait

    async def forget(self, key: Key) -> None:
        self._memories.pop(key, None)
        for part in (self._cleaner, self._bmcs, self._virtual):
            part.forget(key)

    def _switch(self, host: Host) -> Switch:
        if host.spec.instance:
            return self._virtual.switch(host)
        memory = self._memories.setdefault(host.key, switching.Memory())
        guests_on = self._virtual.guests_on
        return switching.BmcSwitch(self, host, self._bmcs, self._shells, guests_on, memory)

    async def _report_profile(self, host: Host) -> None:
        profile = host.status.profile
        if profile is None:
            reason = "NotYet" if host.is_profiled else "Disabled"
            host.set_condition("Profiled", False, reason)
            host.set_condition("Anomalous", None, reason)
            return
        if host.spec.instance and not host.is_profiled:
            host.set_condition("Profiled", True, "FromFlavor")
            host.set_condition("Anomalous", None, "NotMeasured")
            return
        reason = "Failed" if profile.failure else "Profiled"
        host.set_condition("Profiled", not profile.failure, reason, profile.failure or "")
        if not profile.anomalies:
            host.set_condition("Anomalous", False, "AsUsual")
            return
        message = (
            f"{'; '.join(sorted(profile.anomalies.values()))}. Mend the machine or, if this is as "
            f"it should be, run `sluice profile {host.key.name} --refresh afresh`."
        )
        if host.set_condition(
            "Anomalous", True, "Drained" if profile.drained else "Reported", message
        ):
            await self.event(host, "Anomalous", message, warning=True)


def _report_mesh(host: Host) -> None:
    if mesh := host.status.mesh:
        host.set_condition("Meshed", mesh.connected, mesh.reason, mesh.message)
    else:
        host.status.conditions = [c for c in host.status.conditions if c.type != "Meshed"]


def _verdicts(body: Json) -> list[object]:
    profile, mesh = (body.get("status", {}).get(name, {}) for name in ("profile", "mesh"))
    return [
        bool(profile),
        *(profile.get(field) or None for field in ("anomalies", "drained", "failure")),
        *(mesh.get(field) for field in ("connected", "reason", "message")),
    ]
