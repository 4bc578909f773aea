"""What `sluice lease` asks of the API server, with a borrower's rights alone."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable

from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client, Conflict
from sluice.core.resources.base import Condition
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease, HostLeaseSpec, LeasePhase
from sluice.leases import offers

Tell = Callable[[str], None]
_PASSING = (*offers.WAITS, "Starting", "InternalError")


async def create(api: Client, key: Key, spec: HostLeaseSpec) -> None:
    try:
        await api.create(HostLease.KIND, {"metadata": key._asdict(), "spec": spec.to_json()})
    except Conflict:
        remedy = "Renew or release it, or choose another name."
        raise SluiceError(f"There is a lease {key.name} already. {remedy}") from None


async def granted(api: Client, key: Key, timeout: float, tell: Tell) -> HostLease:
    """A new lease that is refused is deleted again. One that only has to wait stays."""
    async for lease, ready in _follow(api, key, timeout, tell):
        if ready.status == "True":
            return lease
        if lease.status.started_at:
            _require_running(lease, ready)
        elif ready.reason not in _PASSING:
            await api.delete(HostLease.KIND, key, uid=lease.metadata.uid)
            raise SluiceError(ready.message)
    raise AssertionError


async def renew(api: Client, key: Key, until: str, timeout: float, tell: Tell) -> HostLease:
    before = await _get(api, key)
    if before.status.phase is LeasePhase.ENDED:
        raise SluiceError(f"Lease {key.name} has ended. Release it, and create another.")
    current = before.status.until or before.spec.until
    if until < current:
        raise SluiceError(
            f"Lease {key.name} runs until {current}, so that would shorten it. --for counts from "
            "now. To end it early, release it or edit its spec.until."
        )
    await _change(api, before, {"until": until})
    async for lease, ready in _follow(api, key, timeout, tell):
        renewed = _current(lease, "Renewed")
        pending = lease.status.phase is LeasePhase.PENDING and ready.reason not in _PASSING
        if refusal := ready if pending else renewed and renewed.status == "False" and renewed:
            await _change(api, lease, {"until": current})
            raise SluiceError(f"{refusal.message} The lease still ends at {current}.")
        if lease.status.phase is LeasePhase.ENDED:
            raise SluiceError(ready.message)
        if renewed and renewed.status == "True" and ready.reason != "Starting":
            if ready.status != "True":
                tell(ready.message)
            return lease
    raise AssertionError


async def wake(api: Client, key: Key, timeout: float, tell: Tell) -> HostLease:
    await _change(api, await _get(api, key), {"wake": clock.now_micro()})
    async for lease, ready in _follow(api, key, timeout, tell):
        if ready.status == "True" or ready.reason == "MachineLost":
            return lease
        _require_running(lease, ready)
    raise AssertionError


async def release(api: Client, key: Key, timeout: float) -> None:
    uid, deadline = (await _get(api, key)).metadata.uid, time.monotonic() + timeout
    await api.delete(HostLease.KIND, key, uid=uid)
    while (body := await api.find(HostLease.KIND, key)) and body["metadata"]["uid"] == uid:
        if time.monotonic() > deadline:
            raise SluiceError(f"Lease {key.name} is still being released. See `sluice lease list`.")
        await asyncio.sleep(0.2)


def _require_running(lease: HostLease, ready: Condition) -> None:
    if lease.status.phase in (LeasePhase.EXPIRED, LeasePhase.ENDED):
        raise SluiceError(ready.message)


async def _get(api: Client, key: Key) -> HostLease:
    if (body := await api.find(HostLease.KIND, key)) is None:
        remedy = "`sluice lease list` shows those that it has."
        raise SluiceError(f"Namespace {key.namespace} has no lease {key.name}. {remedy}")
    return HostLease.model_validate(body)


async def _change(api: Client, lease: HostLease, spec: Json) -> None:
    patch = {"metadata": {"uid": lease.metadata.uid}, "spec": spec}
    await api.patch(HostLease.KIND, lease.key, patch)


def _current(lease: HostLease, type_: str) -> Condition | None:
    found = lease.status.condition(type_)
    return found if found and found.observed_generation == lease.metadata.generation else None


async def _follow(
    api: Client, key: Key, timeout: float, tell: Tell
) -> AsyncIterator[tuple[HostLease, Condition]]:
    """The lease and its Ready, whenever that answers the latest spec. It ends only by raising."""
    started, told = time.monotonic(), ""
    while (waited := time.monotonic() - started) < timeout:
        lease = await _get(api, key)
        if ready := _current(lease, "Ready"):
            yield lease, ready
            if ready.message not in ("", told) and ready.reason != "Expired":
                tell(told := ready.message)
        await asyncio.sleep(min(0.1 + waited / 20, 2))
    cause = told or "The manager has not answered."
    raise SluiceError(
        f"Lease {key.name} is not ready after {timeout} s. {cause} The request stands: see "
        "`sluice lease list`, or release it."
    )
