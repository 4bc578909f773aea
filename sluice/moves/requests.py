"""What the command line asks of Hosts. Each request is stored in the Host; the manager acts."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator, Callable, Sequence

from sluice.core import clock
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client, Conflict
from sluice.core.names import BOOT_RETRY_ANNOTATION
from sluice.core.resources import bodies
from sluice.core.resources.bootstrap import Role
from sluice.core.resources.hosts import DOWN, Claim, Host, HostPhase, Move, MovePhase, MoveStatus
from sluice.core.resources.infrastructure import SluiceMachine
from sluice.core.resources.kinds import Json, Key
from sluice.core.resources.leases import HostLease
from sluice.moves import views
from sluice.moves.snapshots import Snapshot
from sluice.moves.views import HostView

_POLL_SECONDS = 0.3
_ATTEMPTS = 20
_MOVABLE = {HostPhase.AVAILABLE, HostPhase.CLAIMED, *DOWN} - {HostPhase.SET_ASIDE}


class TooLate(SluiceError):
    """There is no move left to cancel."""


async def select(
    api: Client,
    namespace: str,
    to: str,
    names: Sequence[str],
    count: int | None,
    source: str | None,
) -> list[HostView]:
    """The Hosts to move: all those named, or the `count` that come free soonest."""
    pool = await Snapshot.read(api, namespace)
    if objection := pool.objection_to_group(to):
        raise SluiceError(objection)
    found = {view.name: view for view in await views.describe(api, pool)}

    def objection_to(view: HostView) -> str | None:
        if view.moving_to == to:
            return None
        if view.moving_to:
            cancel = f"Cancel that first: `sluice move {view.name} --cancel`."
            return f"{view.name} is moving to {view.moving_to}. {cancel}"
        return pool.objection(Host.model_validate(pool.hosts[view.name]), to)

    for name in names:
        if objection := objection_to(found[name]) if name in found else _no_such_host(name):
            raise SluiceError(f"{objection} Nothing was moved.")
    if count is None:
        return [found[name] for name in dict.fromkeys(names)]
    # A node that an admin has closed is empty too, and would open again on the other side.
    settled = (v for v in found.values() if v.phase in _MOVABLE and not (v.moving_to or v.closed))
    # A login node looks idle, but people are working on it.
    wanted = (v for v in settled if (v.group == source if source else v.role != Role.LOGIN))
    candidates = [view for view in wanted if not objection_to(view)]
    if len(candidates) < count:
        raise SluiceError(
            f"Only {len(candidates)} Hosts can move to {to}, not {count}. See `sluice status`."
        )
    return sorted(candidates, key=lambda view: view.soonest)[:count]


async def start(api: Client, key: Key, to: str | None, deadline: str | None) -> str:
    """Return the move's id. Asking again follows the same move, and can set its deadline."""

    def change(host: Host) -> Json:
        move = host.spec.move
        if move and move.to != to:
            raise SluiceError(f"{key.name} has just been asked to move to {move.destination}.")
        move = move or Move(id=secrets.token_hex(6), to=to)
        asked = move.model_copy(update={"deadline": deadline or move.deadline}).to_json()
        # A Balancer's move becomes the person's, or the Balancer could call it off.
        return {"move": asked | {"by": None, "evict": True} if move.by else asked}

    move = (await _change(api, key, change)).spec.move
    assert move is not None
    return move.id


async def cancel(api: Client, key: Key) -> None:
    def change(host: Host) -> Json:
        if host.spec.move is None:
            raise TooLate(f"{key.name} is not moving.")
        if host.spec.move.committed:
            raise TooLate(f"{key.name} is past draining. Let it arrive, then move it back.")
        return {"move": None}

    await _change(api, key, change)


async def follow(
    api: Client, namespace: str, moves: dict[str, str]
) -> AsyncIterator[tuple[str, MoveStatus]]:
    """Each change in the progress of these moves, by Host, until all have ended."""
    seen: dict[str, MoveStatus] = {}
    pending = dict(moves)
    while pending:
        for name, id_ in list(pending.items()):
            body = None
            try:
                body = await api.find(Host.KIND, Key(namespace, name))
                status = _status_of(body, id_)
            except ApiError as error:
                status = MoveStatus(id=id_, to="", phase=MovePhase.WAITING, message=str(error))
            if status != seen.get(name):
                seen[name] = status
                yield name, status
            # Until the manager has removed the request, the Host would refuse a new one.
            if status.phase.final and (body or {}).get("spec", {}).get("move", {}).get("id") != id_:
                del pending[name]
        await asyncio.sleep(_POLL_SECONDS if pending else 0)


async def retry(api: Client, key: Key) -> str:
    """Return what is being done to the Host."""
    body = await api.find(Host.KIND, key)
    host = Host.model_validate(body) if body else None
    aside = host is not None and host.status.phase is HostPhase.SET_ASIDE
    if aside and host and host.spec.instance:
        if not (host.status.facts and host.status.facts.claim_id):
            raise SluiceError(_beyond_repair(key.name))
    elif aside:
        await api.annotate(Host.KIND, key, {BOOT_RETRY_ANNOTATION: clock.now()})
        return "booted"
    await _end_claim(api, key, {})
    return "cleaned"


async def switch(api: Client, key: Key, *, online: bool) -> None:
    def change(host: Host) -> Json:
        name, claim = key.name, host.spec.claim
        if host.spec.power is None and host.spec.instance is None:
            raise SluiceError(f"{name} has no spec.power. See `kubectl explain host.spec.power`.")
        if claim and claim.lease and not claim.released:
            raise SluiceError(_lent(name, claim))
        if online and host.status.phase is HostPhase.SET_ASIDE:
            if host.spec.instance:
                raise SluiceError(_beyond_repair(name))
            raise SluiceError(f"{name} did not boot. Mend it, then run `sluice host retry {name}`.")
        if not online and claim and not claim.released:
            raise SluiceError(f"{name} is in use by {claim.machine}. Scale its group down first.")
        if not online and host.spec.move:
            raise SluiceError(f"{name} is moving to {host.spec.move.to}. Cancel that first.")
        return host.wish(online=online)

    await _change(api, key, change)


async def force_release(api: Client, key: Key) -> None:
    await _end_claim(api, key, {"force": True})


async def _end_claim(api: Client, key: Key, extra: Json) -> None:
    machines = {Key.of(body).name for body in await api.items(SluiceMachine.KIND, key.namespace)}
    hosts = await api.items(Host.KIND, key.namespace)
    holders = {body["spec"].get("claim", {}).get("id"): Key.of(body).name for body in hosts}
    own = next((body for body in hosts if Key.of(body) == key), None)
    lease = own["spec"].get("claim", {}).get("lease") if own else None
    lent = lease and await api.find(HostLease.KIND, Key(*lease.partition("/")[::2]))

    def change(host: Host) -> Json:
        claim, recorded = host.spec.claim, host.status.facts and host.status.facts.claim_id
        if claim is None and not recorded:
            raise SluiceError(f"{key.name} has no claim to end.")
        if claim is None and recorded in holders:
            raise SluiceError(
                f"{key.name} is the same machine as Host {holders[recorded]}. Delete one."
            )
        claim = claim or Claim(id=str(recorded), machine="unknown")
        if lent and claim.lease == lease and not claim.released:
            raise SluiceError(_lent(key.name, claim))
        if not claim.released and claim.machine in machines:
            raise SluiceError(f"{key.name} is in use by {claim.machine}. Move it, or scale down.")
        return {"claim": {**claim.to_json(), "released": True, "quarantine": None, **extra}}

    await _change(api, key, change)


def _lent(name: str, claim: Claim) -> str:
    return f"{name} is lent to lease {claim.lease}. End that with `sluice lease release`."


def _beyond_repair(name: str) -> str:
    return f"{name}'s machine has failed. See `kubectl describe host {name}`, then delete the Host."


def _status_of(body: Json | None, id_: str) -> MoveStatus:
    host = Host.model_validate(body) if body else None
    asked = host is not None and host.spec.move is not None and host.spec.move.id == id_
    status = host.status.move if host and host.status.move and host.status.move.id == id_ else None
    if status and (asked or status.phase.final):
        return status
    if asked:
        return MoveStatus(id=id_, to="", phase=MovePhase.WAITING, message="For the manager.")
    return MoveStatus(id=id_, to="", phase=MovePhase.CANCELLED, message="The request is gone.")


async def _change(api: Client, key: Key, change: Callable[[Host], Json]) -> Host:
    """Patch the spec, deciding afresh whenever the manager has written in between."""
    for _ in range(_ATTEMPTS):
        body = await api.find(Host.KIND, key)
        if body is None:
            raise SluiceError(_no_such_host(key.name))
        patch = bodies.if_unchanged(body, {"spec": change(Host.model_validate(body))})
        with contextlib.suppress(Conflict):
            return Host.model_validate(await api.patch(Host.KIND, key, patch))
    raise SluiceError(f"{key.name} keeps changing. Try again.")


def _no_such_host(name: str) -> str:
    return f"There is no Host {name!r}; `sluice host list` shows them."
