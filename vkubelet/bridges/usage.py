"""Carries a question for Slurm's accounting from `sluice usage` to a bridge, and the answer back.

It goes by the kubelet port, so the person who asks needs no key to the site and no route there.
"""

import json

from aiohttp import web

from sluice.core.control.reconciling import Waiting
from sluice.core.errors import SluiceError
from sluice.core.kube.client import ApiError, Client
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.protocol.client import BridgeError
from vkubelet.bridges.placements import Placements
from vkubelet.mapping import partitions
from vkubelet.nodes import virtual

_ANSWER_SECONDS = 120
_AMOUNTS = ("cpu_seconds", "gpu_seconds")


async def serve(request: web.Request, placements: Placements, node: str) -> web.StreamResponse:
    """For a caller that has a right on that Node."""
    found = placements.nodes.get(Key("", node))
    if not (bridge := virtual.bridge_of(found) if found else None):
        raise web.HTTPNotFound(text=f"There is no virtual Node {node}.")
    try:
        period = pb.Period(since=int(request.query["since"]), until=int(request.query["until"]))
    except (KeyError, ValueError):
        raise web.HTTPBadRequest(text="Give since and until, in seconds since 1970.") from None
    # The headers go first, as sacct may take longer than clients wait for those.
    response = web.StreamResponse(headers={"Content-Type": "application/json"})
    await response.prepare(request)
    try:
        charges = await placements.link(bridge).client.accounting(period)
        fields = pb.Charge.DESCRIPTOR.fields_by_name
        rows = [{name: getattr(item, name) for name in fields} for item in charges.charges]
        answer: Json = {"charges": rows, "counts_gpus": charges.counts_gpus}
    except (Waiting, BridgeError) as error:
        answer = {"error": str(error) or "The virtual kubelet is still connecting to it"}
    await response.write_eof(json.dumps(answer).encode())
    return response


async def read(api: Client, name: str | None, since: int, until: int) -> tuple[Key, pb.Charges]:
    """`name` is a SlurmBridge's, with or without its namespace. None will do if there is one."""
    bridge, node = _choose(await api.items(kinds.NODE, labelSelector=partitions.SELECTOR), name)
    totals: dict[tuple[str, str, bool], pb.Charge] = {}
    counts_gpus = True
    for start in range(since, until, wellknown.MAX_PERIOD_SECONDS):
        answer = await _ask(api, node, start, min(start + wellknown.MAX_PERIOD_SECONDS, until))
        if "error" in answer:
            raise SluiceError(f"SlurmBridge {bridge}: {answer['error'].rstrip('.')}.")
        counts_gpus = answer["counts_gpus"]
        for row in answer["charges"]:
            key = row["namespace"], row["user"], row["pods"]
            before = totals.get(key, pb.Charge())
            totals[key] = pb.Charge(**row | {x: row[x] + getattr(before, x) for x in _AMOUNTS})
    return bridge, pb.Charges(charges=totals.values(), counts_gpus=counts_gpus)


def _choose(nodes: list[Json], name: str | None) -> tuple[Key, Key]:
    """Never several, as two SlurmBridges may lead to one Slurm, and would count its jobs twice."""
    known = {bridge: Key.of(node) for node in nodes if (bridge := virtual.bridge_of(node))}
    if not known:
        raise SluiceError("No Slurm cluster is connected. See: kubectl get slurmbridges -A")
    meant = [bridge for bridge in known if name in (None, bridge.name, str(bridge))]
    if len(meant) != 1:
        cause = "There are several Slurm clusters" if meant else f"There is no SlurmBridge {name!r}"
        raise SluiceError(f"{cause}. Name one of {', '.join(sorted(map(str, meant or known)))}.")
    return meant[0], known[meant[0]]


async def _ask(api: Client, node: Key, since: int, until: int) -> Json:
    path = kinds.NODE.path(*node, f"proxy/nodes/{node.name}/usage")
    query = {"since": str(since), "until": str(until)}
    try:
        async with api.stream(path, query, _ANSWER_SECONDS) as pieces:
            answer: Json = json.loads(b"".join([piece async for piece in pieces]))
            return answer
    except (ApiError, ValueError) as error:
        denied = isinstance(error, ApiError) and error.status in (401, 403)
        right = f"You need `get` on nodes/proxy of the Node {node.name}."
        remedy = right if denied else "Run `sluice doctor`."
        cause = str(error).rstrip(".")
        raise SluiceError(f"Cannot ask the virtual kubelet: {cause}. {remedy}") from None
