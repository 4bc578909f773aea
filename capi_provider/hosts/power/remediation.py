"""Reboots an unhealthy Machine's Host, and deletes the Machine if that does not help.

Cluster API deletes the SluiceRemediation once the Machine is healthy. A Slurm node first leaves
Slurm, as it would for a deletion. So no job runs on it, and it returns only if slurmd does.
"""

import contextlib
import time
from collections.abc import Iterator
from typing import NoReturn

from capi_provider.claimed_hosts import ClaimedHosts
from capi_provider.hosts.power.bmcs import Bmcs
from capi_provider.hosts.power.drivers import Command, PowerError
from capi_provider.hosts.power.shells import Presence, Shells
from capi_provider.members import Member
from sluice.core import clock, names
from sluice.core.control.reconciling import ClusterReconciler, Problem, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.kube.client import NotFound
from sluice.core.remote.logins import SshError
from sluice.core.resources import kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.remediation import SluiceRemediation

_POLL_SECONDS = 2
_JOBS_SECONDS = 10
_HEALTHY = "HealthCheckSucceeded"


class RemediationReconciler(ClusterReconciler[SluiceRemediation]):
    model = SluiceRemediation

    def __init__(self, runtime: Runtime, bmcs: Bmcs, shells: Shells) -> None:
        super().__init__(runtime)
        self._bmcs = bmcs
        self._shells = shells
        self._claimed_hosts = ClaimedHosts(runtime)
        runtime.watch(kinds.MACHINE, self.queue, self._remedy_of, _what_matters)

    async def reconcile(self, remedy: SluiceRemediation) -> None:
        machine = await self._machine(remedy)
        if machine is None:
            raise Waiting("WaitingForMachine", "No Machine owns this SluiceRemediation.")
        if machine.deleting:
            raise Waiting("Replacing", "The Machine is being deleted.")
        host = self._host(machine)
        if host is None:
            await self._replace(remedy, machine, "It has no bootstrapped Host to reboot")
        if host.status.is_true("Paused"):
            raise Waiting("HostPaused", f"Host {host.key.name} is paused.", retry=_JOBS_SECONDS)
        await self._await_return(remedy, machine, host)
        # A health check that finds too many Machines unhealthy withdraws no request.
        if machine.is_true(_HEALTHY):
            await self._mark(machine, None)
            raise Waiting("Healthy", "The Machine is healthy, so nothing more is done.")
        if (left := _time_left(remedy)) > 0:
            message = f"Host {host.key.name} is back. Waiting for the Machine to be healthy."
            raise Waiting("Rebooted", message, retry=left)
        if remedy.status.reboots >= remedy.spec.reboots:
            await self._replace(remedy, machine, "It is unhealthy, and has no reboots left")
        await self._leave_slurm(machine)
        await self._reboot(remedy, machine, host)

    async def finalize(self, remedy: SluiceRemediation) -> None:
        machine = await self._machine(remedy)
        if machine and not machine.deleting:
            if host := self._host(machine):
                await self._await_return(remedy, machine, host)
            await self._mark(machine, None)

    async def _machine(self, remedy: SluiceRemediation) -> Member | None:
        """A live read, as a stale one could show a node as empty that no longer is."""
        key = remedy.owner(kinds.MACHINE)
        body = await self.api.find(kinds.MACHINE, key) if key else None
        owners = {item["uid"] for item in remedy.metadata.owner_references}
        return Member(body) if body and body["metadata"]["uid"] in owners else None

    def _host(self, machine: Member) -> Host | None:
        body = self._claimed_hosts.host_of(machine.body) if machine.provider_id else None
        return Host.model_validate(body) if body else None

    async def _await_return(self, remedy: SluiceRemediation, machine: Member, host: Host) -> None:
        """Until the reboot has happened, no job may start on the node."""
        if _time_left(remedy) <= 0 or names.REBOOT_ANNOTATION not in machine.annotations:
            return
        await self._mark(machine, names.REBOOT_UNDER_WAY)
        if (await self._shells.look(host)).boot in (None, remedy.status.ended_boot):
            raise Waiting("Rebooting", f"Host {host.key.name} is rebooting.", retry=_POLL_SECONDS)
        await self._mark(machine, None)

    async def _leave_slurm(self, machine: Member) -> None:
        await self._mark(machine, names.REBOOT_WANTED)
        drained = machine.condition(names.DRAINED_CONDITION)
        gone = (drained.get("status"), drained.get("reason")) == ("True", names.LEFT_FOR_REBOOT)
        if machine.is_slurm_worker and not gone:
            message = drained.get("message") or "The node is leaving Slurm."
            raise Waiting("WaitingForSlurm", f"The reboot waits. {message}")

    async def _reboot(self, remedy: SluiceRemediation, machine: Member, host: Host) -> NoReturn:
        presence = await self._shells.look(host)
        if presence.jobs:
            message = f"The reboot waits, as processes of Slurm jobs still run on {host.key.name}."
            raise Waiting("JobsRunning", message, retry=_JOBS_SECONDS)
        if not presence.dark and (cause := await self._foreign_use(host, presence)):
            message = f"Host {host.key.name} is not rebooted, as {cause}. Look at the machine."
            raise Problem("InUse", message, retry=_JOBS_SECONDS)
        # Counted first, so that a manager that keeps dying cannot reboot it without end.
        status = remedy.status
        status.reboots, status.rebooted_at = status.reboots + 1, clock.now()
        status.ended_boot = presence.boot
        await self.publish(remedy)
        await self._mark(machine, names.REBOOT_UNDER_WAY)
        # A Host that a graceful reboot has not helped gets a hard one next.
        ways = [self._by_ssh, self._by_bmc][:: 1 if status.reboots == 1 else -1]
        failures = []
        for way in ways:
            try:
                how = await way(host, presence)
            except (PowerError, SshError) as error:
                failures.append(str(error))
            else:
                await self.event(remedy, "Rebooting", f"Rebooting Host {host.key.name} {how}.")
                raise Waiting("Rebooting", f"Host {host.key.name} is rebooting.", retry=1)
        status.reboots, status.rebooted_at = remedy.spec.reboots, None
        await self.event(remedy, "CannotReboot", " ".join(failures), warning=True)
        await self._replace(remedy, machine, "Its Host cannot be rebooted")

    async def _foreign_use(self, host: Host, presence: Presence) -> str:
        """What shows that a machine which answers may work for another cluster too."""
        if presence.boot is not None:
            if host.spec.claim is None or presence.claim != host.spec.claim.id:
                return "it has no record of this claim"
            with contextlib.suppress(SshError):
                return await self._shells.ask(host, {"action": "may-reboot"})
        return "it answers but cannot be checked, and may have been reinstalled"

    async def _by_ssh(self, host: Host, presence: Presence) -> str:
        if presence.boot is None:
            raise SshError("Unreachable", "SSH does not work.")
        if error := await self._shells.ask(host, {"action": "reboot"}):
            raise SshError("RebootFailed", f"The Host refuses: {error}.")
        return "by SSH"

    async def _by_bmc(self, host: Host, presence: Presence) -> str:
        if host.spec.power is None:
            raise PowerError("NoPower", "The Host has no spec.power.")
        reading = await self._bmcs.force(host, Command.CYCLE)
        if reading.on is False or (reading.on is None and presence.dark):
            await self._bmcs.switch_on(host)
            return "by switching it on"
        if reading.doubt:
            raise PowerError("GracefulOnly", f"The power is not cycled: {reading.doubt}.")
        return "by cycling its power"

    async def _replace(self, remedy: SluiceRemediation, machine: Member, cause: str) -> NoReturn:
        metadata = machine.body["metadata"]
        if not any(item["kind"] == "MachineSet" for item in metadata.get("ownerReferences", [])):
            await self._mark(machine, None)
            raise Problem(
                "NotReplaced",
                f"{cause}. Sluice deletes only a MachineSet's Machines, so mend or delete "
                f"{machine.key.name} yourself.",
            )
        await self.event(remedy, "Replacing", f"Deleting the Machine. {cause}.", warning=True)
        await self.api.delete(kinds.MACHINE, machine.key, uid=metadata["uid"])
        raise Waiting("Replacing", "The Machine is being deleted.")

    async def _mark(self, machine: Member, value: str | None) -> None:
        if machine.annotations.get(names.REBOOT_ANNOTATION) != value:
            notes = {names.REBOOT_ANNOTATION: value}
            with contextlib.suppress(NotFound):
                machine.body.update(await self.api.annotate(kinds.MACHINE, machine.key, notes))

    def _remedy_of(self, machine: Json) -> Iterator[Key]:
        """Cluster API names it after the Machine."""
        if self.store.get(Key.of(machine)):
            yield Key.of(machine)


def _time_left(remedy: SluiceRemediation) -> float:
    began = remedy.status.rebooted_at
    return clock.parse_time(began) + remedy.spec.timeout_seconds - time.time() if began else 0


def _what_matters(machine: Json) -> list[object]:
    member = Member(machine)
    return [member.deleting, member.is_true(_HEALTHY), member.condition(names.DRAINED_CONDITION)]
