"""Ends a released claim: cleans the Host, resets it if it asks for that, or quarantines it."""

import dataclasses
import pathlib

from capi_provider.hosts import checking, phases, reset_hook
from capi_provider.hosts.playbooks import Agents, printable
from capi_provider.hosts.results import Go
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.errors import SluiceError
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError
from sluice.core.resources.hosts import Claim, Cleaning, Host, HostPhase
from sluice.core.resources.kinds import Json, Key

_RETRYING = ("CannotClean", "JobsRunning", "InUse")


@dataclasses.dataclass
class Cleaner:
    reconciler: Reconciler[Host]
    checker: checking.Checker
    agents: Agents
    hook: pathlib.Path | None
    # The boot that each Host has been told to end.
    _rebooting: dict[Key, str] = dataclasses.field(default_factory=dict)

    def forget(self, key: Key) -> None:
        self.checker.forget(key)
        self._rebooting.pop(key, None)

    async def end_claim(self, host: Host, claim: Claim) -> Go | None:
        """Return None once the claim is gone. A Host that cannot be verified keeps it."""
        if claim.quarantine:
            return Go(HostPhase.QUARANTINED, Problem("Quarantined", claim.quarantine))
        change: Json = {"claim": None}
        boot = claim.reset_from or await self._clean(host, claim)
        if isinstance(boot, Go):
            return boot
        if boot and host.spec.reset and not claim.force and not host.deleting:
            if not claim.reset_from:
                await self._patch_claim(host, claim, {"claim": {"resetFrom": boot}})
            reboots = host.spec.reset == "Reboot"
            outcome = await (self._reboot(host, boot) if reboots else self._run_hook(host))
            if isinstance(outcome, Go):
                return outcome
            if outcome:
                change["hostKey"] = outcome
        self.forget(host.key)
        await self._patch_claim(host, claim, change)
        if claim.force:
            message = "Released without verifying."
            await self.reconciler.event(host, "ForceReleased", message, warning=True)
        else:
            await self.reconciler.event(host, "Cleaned", _cleaned(host, claim))
        return None

    async def _clean(self, host: Host, claim: Claim) -> str | Go:
        """Return the id of the boot in which the Host was found clean, if it is ours to reset."""
        ready = host.status.condition("Ready")
        if ready is None or ready.reason not in _RETRYING:
            await self._show(host, "Cleaning", f"Cleaning up after {claim.machine}.")
        try:
            boot = str((await self.checker.check(host)).facts["bootID"])
            if boot == checking.own_boot():
                raise Problem("RunsManager", checking.RUNS_MANAGER)
            request: Json = {"action": "clean", "claim": claim.id, "force": bool(claim.force)}
            request["roles"] = claim.cleaning_roles
            reply = await self._ask(host, request)
        except (Problem, SshError) as error:
            if claim.force:
                return ""
            message = f"The Host is cleaned as soon as it can be. {error}"
            problem = Problem("CannotClean", message, retry=checking.RETRY_SECONDS)
            return Go(HostPhase.QUARANTINED, problem)
        if "removed" in reply:
            await self._record(host, claim, reply)
        # A borrower who is root could fake another's claim, to get round the reset. So it waits.
        unsure = reply["state"] == "foreign" and claim.lease and host.spec.reset
        if (reply["state"] == "inUse" or unsure) and not claim.force:
            return _await_others(", ".join(reply.get("schedulers", ["another cluster's work"])))
        if reply["state"] == "busy":
            message = f"{reply['cause']}. Cleaning waits for that to end."
            return Go(HostPhase.CLEANING, Waiting("JobsRunning", message, retry=10))
        if reply["state"] == "dirty":
            residue = list(map(printable, reply["residue"]))
            more = f" and {len(residue) - 8} more" if len(residue) > 8 else ""
            cause = f"Cleaning left {', '.join(residue[:8])[:1200]}{more}"
            return await self._quarantine(host, cause)
        return boot if reply["state"] == "clean" else ""

    async def _record(self, host: Host, claim: Claim, reply: Json) -> None:
        lists = {name: [printable(item) for item in reply[name]] for name in ("removed", "left")}
        counts = {name: reply[name] for name in ("removedCount", "leftCount")}
        host.status.cleaning = Cleaning.model_validate({"claimID": claim.id, **lists, **counts})
        # Before the claim ends, as a manager that starts after that would not ask again.
        await self.reconciler.publish(host)

    async def _reboot(self, host: Host, boot: str) -> Go | None:
        self.checker.forget(host.key)
        try:
            if (await self.checker.check(host)).facts["bootID"] != boot:
                return None
            if self._rebooting.get(host.key) != boot:
                if error := (await self._ask(host, {"action": "reboot"}))["error"]:
                    raise SshError("RebootFailed", error)
                self._rebooting[host.key] = boot
            cause = ""
        except (Problem, SshError) as failure:
            cause = f" {failure}"
        message = f"Waiting for the Host to come back from a reboot.{cause}"
        return Go(HostPhase.CLEANING, Waiting("Rebooting", message, retry=2))

    async def _run_hook(self, host: Host) -> str | Go | None:
        """Return the machine's new host key, if the hook names one."""
        await self._show(host, "Resetting", "The reset hook is running.")
        try:
            return await reset_hook.run(self.hook, host)
        except SluiceError as error:
            return await self._quarantine(host, str(error))

    async def _ask(self, host: Host, request: Json) -> Json:
        return await self.agents.ask(await ssh.Target.of(self.reconciler.api, host), request)

    async def _show(self, host: Host, reason: str, message: str) -> None:
        phases.enter(host, HostPhase.CLEANING)
        await self.reconciler.show(host, Waiting(reason, message))

    async def _quarantine(self, host: Host, cause: str) -> Go:
        message = f"{cause}. Remove the cause, then run `sluice host retry {host.key.name}`."
        patch = {"spec": {"claim": {"quarantine": message}}}
        await self.reconciler.api.patch(Host.KIND, host.key, patch)
        return Go(HostPhase.QUARANTINED, Problem("Quarantined", message))

    async def _patch_claim(self, host: Host, claim: Claim, change: Json) -> None:
        """Slow work came before, so read again: a mere status write must not repeat that work."""
        latest = Host.model_validate(await self.reconciler.api.get(Host.KIND, host.key))
        if latest.spec.claim and latest.spec.claim.id == claim.id:
            await self.reconciler.update(latest, {"spec": change})
        host.metadata, host.spec = latest.metadata, latest.spec


def _cleaned(host: Host, claim: Claim) -> str:
    done = host.status.cleaning
    if done is None or done.claim_id != claim.id:
        return f"Nothing of {claim.machine} was on the machine."
    return (
        f"Verified that no trace of {claim.machine} remains. Removed {done.removed_count} things, "
        f"and left {done.left_count} that are new but not the claim's. status.cleaning lists them."
    )


def _await_others(running: str) -> Go:
    message = (
        f"The machine runs {running}, which is not this claim's, so it is not cleaned or reset. "
        "Take it out of that cluster, or run `sluice host release --force`."
    )
    return Go(HostPhase.CLEANING, Problem("InUse", message, retry=2 * checking.RETRY_SECONDS))
