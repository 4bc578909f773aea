"""One Host: its profile and history, and its moves."""

import asyncio
import math
import time
from typing import Annotated

from pydantic import Field

from sluice.core import clock, names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError
from sluice.core.resources import base, kinds
from sluice.core.resources.hosts import Host
from sluice.core.resources.infrastructure import SluiceMachineTemplate
from sluice.core.resources.kinds import Json, Key, Kind
from sluice.dashboard.guards import Refusal
from sluice.dashboard.routes.calls import Call, Form
from sluice.dashboard.simulating import tasks
from sluice.moves import requests
from sluice.moves.snapshots import Snapshot, by_name

_LISTED_EVENTS = 50


class Move(Form):
    to: base.ObjectName | None
    """None drains the Host, and returns it to the pool."""
    deadline_seconds: Annotated[int, Field(ge=0, le=366 * 86400)] | None = None
    fixed: bool = False
    claim: str | None = None
    """The claim that the visitor saw. The Host may have changed hands since."""
    jobs: list[str] = Field(default_factory=list)
    """The jobs that the visitor saw. A deadline must come as no surprise to others."""


class Fixing(Form):
    fixed: bool


async def describe(call: Call) -> Json:
    host = Host.model_validate(await call.api.get(Host.KIND, call.key))
    events, pool = await asyncio.gather(_events(call, host), _pool(call))
    profile, facts = host.status.profile, host.status.facts
    places = [*sorted(pool.groups), None] if pool else []
    return {
        "address": host.spec.address,
        "facts": facts and facts.to_json(),
        "profile": profile and profile.to_json(),
        "events": events,
        "destinations": [{"to": to, "objection": _objection(pool, host, to)} for to in places],
    }


async def predict(call: Call) -> Json:
    move = await _checked(call)
    task = tasks.Prediction(host=call.key.name, to=move.to, deadline=move.deadline_seconds)
    async with call.workers.turn(call.visitor.name):
        return await call.workers.run(task, call.api.credentials, call.key.namespace)


async def move(call: Call) -> Json:
    move = await _checked(call)
    seconds, tiles = move.deadline_seconds, call.visitor.board.tables.get("hosts", {})
    tile = tiles.get(call.key.name, {})
    if seconds is not None and (unseen := set(tile.get("jobs", [])) - set(move.jobs)):
        raise Refusal(409, f"Job {min(unseen)} has just started on {call.key.name}. Look again.")
    deadline = None if seconds is None else clock.format_time(math.ceil(time.time() + seconds))
    id_ = await requests.start(call.api, call.key, move.to, deadline)
    if move.fixed:
        await _fix(call, True)
    return {"id": id_}


async def cancel(call: Call) -> Json:
    await requests.cancel(call.api, call.key)
    return {}


async def fix(call: Call) -> Json:
    await _fix(call, (await call.form(Fixing)).fixed)
    return {}


async def _fix(call: Call, fixed: bool) -> None:
    labels = {names.FIXED_LABEL: "true" if fixed else None}
    await call.api.patch(Host.KIND, call.key, {"metadata": {"labels": labels}})


async def _checked(call: Call) -> Move:
    """The manager checks again, so this only spares a move that would fail."""
    move = await call.form(Move)
    host = Host.model_validate(await call.api.get(Host.KIND, call.key))
    if objection := _objection(await _pool(call), host, move.to):
        raise SluiceError(objection)
    if (host.spec.claim and host.spec.claim.id) != move.claim:
        raise Refusal(409, f"{host.key.name} has changed hands. Look again.")
    return move


def _objection(pool: Snapshot | None, host: Host, to: str | None) -> str | None:
    if host.spec.move:
        return f"{host.key.name} is moving to {host.spec.move.destination}. Cancel that first."
    if to is None and not host.spec.claim:
        return f"{host.key.name} is free already."
    return pool.objection(host, to) if pool else None


async def _pool(call: Call) -> Snapshot | None:
    """None if the visitor may not see the groups. The board spares a list of every Machine."""
    if (groups := await _if_allowed(call, kinds.MACHINE_DEPLOYMENT)) is None:
        return None
    if (templates := await _if_allowed(call, SluiceMachineTemplate.KIND)) is None:
        return None
    return Snapshot({}, call.visitor.board.machines(), by_name(groups), by_name(templates), {})


async def _if_allowed(call: Call, kind: Kind, **selectors: str) -> list[Json] | None:
    try:
        return await call.api.items(kind, call.settings.namespace, **selectors)
    except ApiError as error:
        if error.status != 403:
            raise
        return None


async def _events(call: Call, host: Host) -> list[Json] | None:
    selector = f"involvedObject.kind={Host.KIND.name},involvedObject.name={host.key.name}"
    if (events := await _if_allowed(call, kinds.EVENT, fieldSelector=selector)) is None:
        return None
    # Times are to the second. Sluice's own events have a finer one at the end of their names.
    events.sort(key=lambda event: (event["metadata"]["creationTimestamp"], Key.of(event).name))
    return [
        {name: event.get(name, "") for name in ("type", "reason", "message")}
        | {"time": event["metadata"]["creationTimestamp"]}
        for event in reversed(events[-_LISTED_EVENTS:])
    ]
