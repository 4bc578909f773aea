"""Removes free Hosts, all or none. The machines themselves are not touched."""

import asyncio
import contextlib
import functools
import logging
import time
from collections.abc import Awaitable, Callable, Sequence

from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client, Conflict, NotFound
from sluice.core.resources import bodies
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json, Key
from sluice.registration import adding
from sluice.registration.pools import Pool
from sluice.registration.transactions import Transaction

_HOLD = "remove"
_ATTEMPTS = 20
_GONE_SECONDS = 30

log = logging.getLogger(__name__)


def objection(host: Host) -> str | None:
    name, claim, ready = host.key.name, host.spec.claim, host.status.condition("Ready")
    forget = f"To drop only its record, run `kubectl delete host {name}`."
    if claim and claim.lease and not claim.released:
        return f"{name} is lent to lease {claim.lease}. End that with `sluice lease release`."
    if host.spec.instance:
        # Nothing could bring it back if a later Host of the same command were refused.
        return (
            f"{name} is a machine of Site {host.spec.site}. To destroy it, once it is free, run "
            f"`kubectl delete host {name}`."
        )
    if host.is_hypervisor:
        return f"{name} is a Site's hypervisor. Take it out of that Site's spec.driver first."
    if host.spec.move:
        return (
            f"{name} is moving to {host.spec.move.destination}. Let it arrive, or run "
            f"`sluice move {name} --cancel`."
        )
    if claim and not claim.released:
        return (
            f"{name} is claimed by {claim.machine} of cluster {claim.cluster}. To drain and remove "
            f"it, run `kubectl delete host {name} --wait=false`, then delete its Machine, which "
            "waits for running jobs. Its group then takes another Host, unless you scale it down. "
            "Do that to a Slurm controller only if it has a stateDir."
        )
    if claim and claim.quarantine:
        return (
            f"{name} is quarantined, and may still hold its last owner's keys and data. Run "
            f"`sluice host retry {name}`, or `sluice host release {name} --force`."
        )
    if claim:
        return f"{name} is not yet clean after {claim.machine}. See `sluice status`, and wait."
    if ready and ready.reason == "InUse":
        return f"{name} serves a cluster that is not Sluice's, and may be running work. {forget}"
    if host.status.facts and host.status.facts.claim_id and not host.status.is_true("Ready"):
        return (
            f"{name} was last seen under claim {host.status.facts.claim_id}, and may be running "
            f"work. If that is over, clean it with `sluice host retry {name}`. {forget}"
        )
    return None


async def remove(transaction: Transaction, namespace: str, wanted: Sequence[str]) -> None:
    api, pool = transaction.api, await Pool.read(transaction.api, namespace)
    present = [name for name in wanted if name in pool.hosts]
    holds = (pool.hosts[name].metadata.annotations.get(names.HOLD_ANNOTATION) for name in present)
    # A run that was cut short has deleted the first, and left the rest on hold.
    if _HOLD in holds and len(present) < len(wanted):
        log.warning("%d of these Hosts are gone already.", len(wanted) - len(present))
        wanted = present
    objections = [
        objection(pool.hosts[name])
        if name in pool.hosts
        else f"There is no Host {name[:80]!r}; `sluice host list` shows them."
        for name in wanted
    ]
    if any(objections):
        raise SluiceError("\n".join([*filter(None, objections), "Nothing was removed."]))
    if dark := [name for name in wanted if pool.hosts[name].down]:
        log.warning("Sluice has switched off %s, and will not switch it on again.", ", ".join(dark))
    keys = [Key(namespace, name) for name in wanted]

    async def hold(body: Json) -> None:
        log.info("Putting %s on hold", Key.of(body).name)
        patch = {"metadata": {"annotations": {names.HOLD_ANNOTATION: _HOLD}}}
        await api.patch(Host.KIND, Key.of(body), bodies.if_unchanged(body, patch))

    async def delete(body: Json) -> None:
        before = pool.hosts[Key.of(body).name].metadata.to_json()
        # One that someone else has deleted is not ours to bring back.
        ours = "deletionTimestamp" not in body["metadata"]
        restore = {"metadata": before, "spec": body["spec"]} if ours else None
        await transaction.delete(Host.KIND, body, restore=restore)

    # All are held before any goes, so that a claim on the last cannot come after the first is lost.
    for key in () if transaction.dry_run else keys:
        if not pool.hosts[key.name].held:
            transaction.on_failure(f"Host {key.name}", functools.partial(_unhold, api, key))
            await _while_free(api, key, hold)
    for key in keys:
        await _while_free(api, key, delete)
    transaction.commit()
    if not transaction.dry_run:
        await _await_gone(api, namespace, wanted)


async def _while_free(api: Client, key: Key, write: Callable[[Json], Awaitable[None]]) -> None:
    """A claim is taken with a version check too, so only one of the two can succeed."""
    for _ in range(_ATTEMPTS):
        if (body := await api.find(Host.KIND, key)) is None:
            return None
        if refusal := objection(Host.model_validate(body)):
            raise SluiceError(refusal)
        with contextlib.suppress(Conflict):
            return await write(body)
    raise SluiceError(f"{key.name} keeps changing. Try again.")


async def _unhold(api: Client, key: Key) -> None:
    with contextlib.suppress(NotFound):
        await adding.lift_hold(api, key)


async def _await_gone(api: Client, namespace: str, wanted: Sequence[str]) -> None:
    deadline = time.monotonic() + _GONE_SECONDS
    while True:
        hosts = (await Pool.read(api, namespace)).hosts
        left = [name for name in wanted if name in hosts and hosts[name].deleting]
        if not left:
            return
        if time.monotonic() > deadline:
            raise SluiceError(
                f"{left[0]} is deleted and cannot be claimed, but the manager has not let it go. "
                "See that `sluice manager` runs, and that the Host is not paused."
            )
        await asyncio.sleep(0.1 + len(hosts) / 1000)
