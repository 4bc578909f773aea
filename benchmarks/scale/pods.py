"""One virtual kubelet takes on Nodes and pods, is killed, catches up, and rests."""

import asyncio
import collections
import json
import time

from benchmarks.scale import resting
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Key
from tests.simulated import audit, objects, watching

SIZE = 10_000
PODS_A_NODE = 10
_ENDING_ONE_IN = 100
_CREATORS = 8


async def measure(stage, size, rest_seconds):
    count, nodes, pods = size // PODS_A_NODE, {}, {}
    credentials = stage.api.credentials
    async with asyncio.TaskGroup() as group:
        watches = [
            group.create_task(watching.follow(credentials, kinds.NODE, _node_state, nodes)),
            group.create_task(watching.follow(credentials, kinds.POD, objects.pod_state, pods)),
        ]
        await objects.start_site(stage, count)
        figures = await _load(stage, count, nodes, pods)
        figures |= await _restart(stage, nodes, pods, rest_seconds)
        for watch in watches:
            watch.cancel()
    return figures


async def _load(stage, count, nodes, pods):
    began, cpu = time.time(), stage.cpu_seconds()
    stage.start_vkubelet()
    await stage.until("the Nodes", lambda: sum(s["ready"] for s in nodes.values()) == count + 1)
    nodes_at, size = time.time(), count * PODS_A_NODE
    numbers = iter(range(size))

    async def create():
        for number in numbers:
            await stage.api.fetch(
                "POST", kinds.POD.path("default"), objects.bound_pod(f"work-{number}")
            )

    await asyncio.gather(*(create() for _ in range(_CREATORS)))
    running = count * objects.CPUS_A_NODE
    wanted = {"Running": running, "Queued": size - running}

    def census():
        return collections.Counter(pods.values())

    await stage.until("the pods", lambda: census() == wanted, lambda: f"{dict(census())}.")
    shown_at = time.time()
    settled_at = await resting.settle(stage)
    requests = [request for request in stage.audit.since(began) if request.is_sluices]
    sample = await stage.api.get(kinds.POD, Key("default", "work-0"))
    return {
        "nodes seconds": nodes_at - began,
        "pods seconds": shown_at - nodes_at,
        "load seconds": settled_at - began,
        "load cpu seconds": stage.cpu_seconds() - cpu,
        "load writes": audit.tally(audit.writes(requests)),
        "load megabytes": stage.peak_megabytes("vkubelet"),
        "lease gap seconds": audit.longest_lease_gap(requests),
        "pod bytes": len(json.dumps(sample, separators=(",", ":"))),
    }


async def _restart(stage, nodes, pods, rest_seconds):
    stage.kill("vkubelet")
    news = await stage.site("churn", every=_ENDING_ONE_IN)
    await stage.api.create(kinds.POD, objects.bound_pod("latecomer"))
    wanted, drained = news["pods"] | {"latecomer": "Queued"}, objects.node_name(news["drained"])
    began, cpu = time.time(), stage.cpu_seconds()
    stage.start_vkubelet()

    def is_in_step():
        shown = wanted.items() <= pods.items() and nodes[drained]["drained"]
        return shown and all(state["ready"] for state in nodes.values())

    def has_renewed():
        return nodes.keys() <= {r.name for r in stage.audit.since(began) if r.resource == "leases"}

    await stage.until("the virtual kubelet to catch up", lambda: is_in_step() and has_renewed())
    figures = {"restart seconds": time.time() - began}
    await resting.settle(stage)
    figures["restart cpu seconds"] = stage.cpu_seconds() - cpu
    figures |= await resting.observe(stage, rest_seconds)
    writes = [request for request in audit.writes(stage.audit.since(began)) if request.is_sluices]
    needless = _needless(
        writes, wanted.keys() | set(map(objects.node_name, news["nodes"])) | {drained}
    )
    spools = await stage.site("spools", since=began)
    # The latecomer's is due.
    extra = {"spools rewritten": spools["written"] - 1, "second jobs": spools["jobs"] - len(pods)}
    return figures | {
        "restart writes": audit.tally(writes),
        "restart needless": audit.tally(needless) | {k: n for k, n in extra.items() if n},
        "restart megabytes": stage.peak_megabytes("vkubelet"),
    }


def _needless(writes, changed):
    """All but the writes on what has changed, and the latecomer's token."""
    tokens = [request for request in writes if request.resource == "serviceaccounts/token"]
    others = [request for request in writes if request.resource != "serviceaccounts/token"]

    def subject(request):
        return request.name.rpartition(".")[0] if request.resource == "events" else request.name

    return [request for request in others if subject(request) not in changed] + tokens[1:]


def _node_state(node):
    return {"ready": watching.holds(node, "Ready"), "drained": watching.holds(node, "SlurmDrain")}
