"""Reconciles Hosts: checks and switches them, pins their keys, and cleans them after a claim."""

import asyncio
import concurrent.futures
import contextlib
import dataclasses
import functools
import math
import pathlib
import random
import time
from typing import NoReturn

from capi_provider.hosts import reset_hook
from capi_provider.hosts.playbooks import Agents, printable
from capi_provider.hosts.power.bmcs import Bmcs
from capi_provider.hosts.power.shells import Shells
from capi_provider.hosts.power.switching import Switch
from sluice.agent import facts
from sluice.core.control.reconciling import Problem, Reconciler, Waiting
from sluice.core.control.runtime import Runtime
from sluice.core.errors import SluiceError
from sluice.core.remote import ssh
from sluice.core.remote.logins import SshError, fingerprint
from sluice.core.resources.hosts import Claim, Cleaning, Facts, Host, HostPhase
from sluice.core.resources.kinds import Json, Key
from sluice.sites.instances import Instances
from sluice.sites.links import Links

_HEALTHY_SECONDS = 60
_RETRY_SECONDS = 5
# Repeated failed logins get an address banned, so a refused key is tried again only when it
# changes, or after this long.
_REFUSED_SECONDS = 120
_RETRYING = ("CannotClean", "JobsRunning", "InUse")
_RUNS_MANAGER = (
    "Sluice's manager runs on this machine, and must not clean it or switch it off. Run the "
    "manager elsewhere, or remove the Host."
)
_MIN_PYTHON = (3, 9)


@dataclasses.dataclass(frozen=True)
class _Check:
    target: ssh.Target
    expires: float
    outcome: ssh.Findings | SshError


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
        links: Links | None = None,
    ) -> None:
        super().__init__(runtime)
        self._agents = agents
        self._hook = hook
        # The boot that each Host has been told to end.
        self._rebooting: dict[Key, str] = {}
        self._threads = concurrent.futures.ThreadPoolExecutor(32, "ssh")
        self._checks: dict[Key, _Check] = {}
        links = links or Links(runtime)
        self._switch = Switch(self, bmcs, shells, links.guests_on)
        self._instances = Instances(self, links, shells)
        # Conditions are one list, so the profile's are written here, with the others.
        runtime.watch(Host.KIND, self.queue, lambda body: [Key.of(body)], _verdicts)

    async def reconcile(self, host: Host) -> float:
        await self._report_profile(host)
        _report_mesh(host)
        if host.down:
            self._checks.pop(host.key, None)
        await self._switch.while_down(host)
        due = await self._instances.while_down(host) if host.spec.instance else math.inf
        if host.spec.claim and host.spec.claim.released:
            await self._end_claim(host, host.spec.claim)
        host.status.phase = HostPhase.CLAIMED if host.spec.claim else HostPhase.UNAVAILABLE
        try:
            findings = await self._check(host)
            if host.spec.claim is None:
                _require_free(findings)
                host.status.phase = HostPhase.AVAILABLE
        except Problem as problem:
            await self._switch.while_unusable(host, problem)
            raise
        host.set_condition("Ready", True, "Reachable")
        soonest = await self._switch.while_up(host, findings.facts["bootID"])
        return min(soonest, due, _HEALTHY_SECONDS * random.uniform(1, 1.2))

    async def finalize(self, host: Host) -> None:
        claim = host.spec.claim
        if claim and not claim.released and not claim.quarantine:
            holder = f"lease {claim.lease}" if claim.lease else claim.machine
            end = "that is released" if claim.lease else "that Machine is deleted"
            raise Waiting("Claimed", f"The Host is in use by {holder}. It goes once {end}.")
        if host.spec.instance:
            await self._instances.destroy(host)
        elif claim and not claim.quarantine and not claim.reset_from:
            await self._end_claim(host, claim)

    async def forget(self, key: Key) -> None:
        self._checks.pop(key, None)
        self._rebooting.pop(key, None)
        self._switch.forget(key)
        self._instances.forget(key)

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

    async def _check(self, host: Host) -> ssh.Findings:
        try:
            target = await ssh.Target.of(self.api, host)
            findings = await self._remembered(host.key, target)
        except SshError as error:
            raise Problem(error.reason, str(error), retry=_RETRY_SECONDS) from None
        if target.host_key is None:
            await self.update(host, {"spec": {"hostKey": findings.host_key}})
            await self.event(host, "HostKeyPinned", f"Pinned {fingerprint(findings.host_key)}.")
            pinned = dataclasses.replace(target, host_key=findings.host_key)
            self._checks[host.key] = dataclasses.replace(self._checks[host.key], target=pinned)
        host.status.facts = Facts.model_validate(findings.facts)
        _require_supported(findings)
        return findings

    async def _remembered(self, key: Key, target: ssh.Target) -> ssh.Findings:
        check = self._checks.get(key)
        if check is None or check.target != target or check.expires < time.monotonic():
            outcome: ssh.Findings | SshError
            try:
                loop = asyncio.get_running_loop()
                outcome = await loop.run_in_executor(self._threads, ssh.check, target)
                lifetime = _RETRY_SECONDS
            except SshError as error:
                outcome = error
                lifetime = _REFUSED_SECONDS if error.reason == "AuthenticationFailed" else 0
            check = self._checks[key] = _Check(target, time.monotonic() + lifetime, outcome)
        if isinstance(check.outcome, SshError):
            raise check.outcome.with_traceback(None)
        return check.outcome

    async def _end_claim(self, host: Host, claim: Claim) -> None:
        """Return once the claim is gone. A Host that cannot be verified keeps it."""
        if claim.quarantine:
            host.status.phase = HostPhase.QUARANTINED
            raise Problem("Quarantined", claim.quarantine)
        change: Json = {"claim": None}
        boot = claim.reset_from or await self._clean(host, claim)
        if boot and host.spec.reset and not claim.force and not host.deleting:
            if not claim.reset_from:
                await self._patch_claim(host, claim, {"claim": {"resetFrom": boot}})
            if host.spec.reset == "Reboot":
                await self._reboot(host, boot)
            elif key := await self._run_hook(host):
                change["hostKey"] = key
        self._checks.pop(host.key, None)
        self._rebooting.pop(host.key, None)
        await self._patch_claim(host, claim, change)
        if claim.force:
            await self.event(host, "ForceReleased", "Released without verifying.", warning=True)
        else:
            await self.event(host, "Cleaned", _cleaned(host, claim))

    async def _clean(self, host: Host, claim: Claim) -> str:
        """Return the id of the boot in which the Host was found clean, if it is ours to reset."""
        ready = host.status.condition("Ready")
        if ready is None or ready.reason not in _RETRYING:
            await self._show(host, "Cleaning", f"Cleaning up after {claim.machine}.")
        try:
            boot = str((await self._check(host)).facts["bootID"])
            if boot == _own_boot():
                raise Problem("RunsManager", _RUNS_MANAGER)
            request = {"action": "clean", "claim": claim.id, "force": bool(claim.force)}
            reply = await self._agents.ask(await ssh.Target.of(self.api, host), request)
        except (Problem, SshError) as error:
            if claim.force:
                return ""
            host.status.phase = HostPhase.QUARANTINED
            message = f"The Host is cleaned as soon as it can be. {error}"
            raise Problem("CannotClean", message, retry=_RETRY_SECONDS) from None
        if "removed" in reply:
            await self._record(host, claim, reply)
        # A borrower who is root could fake another's claim, to get round the reset. So it waits.
        unsure = reply["state"] == "foreign" and claim.lease and host.spec.reset
        if (reply["state"] == "inUse" or unsure) and not claim.force:
            _await_others(host, ", ".join(reply.get("schedulers", ["another cluster's work"])))
        if reply["state"] == "busy":
            host.status.phase = HostPhase.CLEANING
            raise Waiting(
                "JobsRunning", f"{reply['cause']}. Cleaning waits for that to end.", retry=10
            )
        if reply["state"] == "dirty":
            residue = list(map(printable, reply["residue"]))
            more = f" and {len(residue) - 8} more" if len(residue) > 8 else ""
            await self._quarantine(host, f"Cleaning left {', '.join(residue[:8])[:1200]}{more}")
        return boot if reply["state"] == "clean" else ""

    async def _record(self, host: Host, claim: Claim, reply: Json) -> None:
        lists = {name: [printable(item) for item in reply[name]] for name in ("removed", "left")}
        counts = {name: reply[name] for name in ("removedCount", "leftCount")}
        host.status.cleaning = Cleaning.model_validate({"claimID": claim.id, **lists, **counts})
        # Before the claim ends, as a manager that starts after that would not ask again.
        await self.publish(host)

    async def _reboot(self, host: Host, boot: str) -> None:
        host.status.phase = HostPhase.CLEANING
        self._checks.pop(host.key, None)
        try:
            if (await self._check(host)).facts["bootID"] != boot:
                return
            if self._rebooting.get(host.key) != boot:
                target = await ssh.Target.of(self.api, host)
                if error := (await self._agents.ask(target, {"action": "reboot"}))["error"]:
                    raise SshError("RebootFailed", error)
                self._rebooting[host.key] = boot
            cause = ""
        except (Problem, SshError) as failure:
            cause = f" {failure}"
        raise Waiting(
            "Rebooting", f"Waiting for the Host to come back from a reboot.{cause}", retry=2
        )

    async def _run_hook(self, host: Host) -> str | None:
        await self._show(host, "Resetting", "The reset hook is running.")
        try:
            return await reset_hook.run(self._hook, host)
        except SluiceError as error:
            await self._quarantine(host, str(error))

    async def _show(self, host: Host, reason: str, message: str) -> None:
        host.status.phase = HostPhase.CLEANING
        host.set_condition("Ready", False, reason, message)
        await self.publish(host)

    async def _quarantine(self, host: Host, cause: str) -> NoReturn:
        message = f"{cause}. Remove the cause, then run `sluice host retry {host.key.name}`."
        await self.api.patch(Host.KIND, host.key, {"spec": {"claim": {"quarantine": message}}})
        host.status.phase = HostPhase.QUARANTINED
        raise Problem("Quarantined", message)

    async def _patch_claim(self, host: Host, claim: Claim, change: Json) -> None:
        """Slow work came before, so read again: a mere status write must not repeat that work."""
        latest = Host.model_validate(await self.api.get(Host.KIND, host.key))
        if latest.spec.claim and latest.spec.claim.id == claim.id:
            await self.update(latest, {"spec": change})
        host.metadata, host.spec = latest.metadata, latest.spec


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


def _require_supported(findings: ssh.Findings) -> None:
    python = findings.facts["python"]
    if tuple(map(int, python.split(".")[:2])) < _MIN_PYTHON:
        message = f"The host has Python {python}. Install 3.9 or later, or correct spec.python."
        raise Problem("PythonTooOld", message, retry=_HEALTHY_SECONDS)
    if not findings.facts["systemd"]:
        message = "The host does not run systemd. Install a distribution that does."
        raise Problem("SystemdMissing", message, retry=_HEALTHY_SECONDS)


def _cleaned(host: Host, claim: Claim) -> str:
    done = host.status.cleaning
    if done is None or done.claim_id != claim.id:
        return f"Nothing of {claim.machine} was on the machine."
    return (
        f"Verified that no trace of {claim.machine} remains. Removed {done.removed_count} things, "
        f"and left {done.left_count} that are new but not the claim's. status.cleaning lists them."
    )


def _await_others(host: Host, running: str) -> NoReturn:
    host.status.phase = HostPhase.CLEANING
    message = (
        f"The machine runs {running}, which is not this claim's, so it is not cleaned or reset. "
        "Take it out of that cluster, or run `sluice host release --force`."
    )
    raise Problem("InUse", message, retry=2 * _RETRY_SECONDS)


@functools.cache
def _own_boot() -> str | None:
    """A pod has the boot id of its node. Not every system that the manager runs on has one."""
    with contextlib.suppress(OSError):
        return facts.boot_id()
    return None


def _require_free(findings: ssh.Findings) -> None:
    if findings.facts["bootID"] == _own_boot():
        raise Problem("InUse", _RUNS_MANAGER, retry=2 * _RETRY_SECONDS)
    if claim := findings.facts["claimID"]:
        raise Problem(
            "ForeignClaim",
            f"The machine is still under claim {claim}, perhaps as another Host or of another "
            "management cluster. If that claim is over, run `sluice host retry` to clean it.",
            retry=2 * _RETRY_SECONDS,
        )
    if running := findings.facts["schedulers"]:
        raise Problem(
            "InUse",
            f"The machine already serves a cluster ({', '.join(running)}), so Sluice leaves it "
            "alone. Take it out of that cluster first.",
            retry=2 * _RETRY_SECONDS,
        )
