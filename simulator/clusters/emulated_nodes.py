"""Nodes with no machine behind them. KWOK keeps them alive if it is installed, and else we do."""

import asyncio
import contextlib
import pathlib
import shutil
import tempfile
from collections.abc import AsyncIterator, Sequence

from simulator import model
from simulator.clusters.sandboxes import Sandbox
from simulator.model import Array, Node
from sluice.core import clock, names
from sluice.core.errors import SluiceError
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key

_HEARTBEAT_SECONDS = 20
_RESOURCES = {
    "cpu": "m",
    "memory": "Mi",
    f"{names.SIMULATED_RESOURCE_PREFIX}storage": "",
    f"{names.SIMULATED_RESOURCE_PREFIX}bandwidth": "",
    f"{names.SIMULATED_RESOURCE_PREFIX}gpus": "",
}
# So that they count neither in the health of the real Nodes, nor for load balancers or scaling.
_LABELS = {
    "node.kubernetes.io/exclude-disruption": "",
    "node.kubernetes.io/exclude-from-external-load-balancers": "",
}
_ANNOTATIONS = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
# The scheduler multiplies bytes by 100, in 64 bits.
_LARGEST = 2**35


def quantities(amounts: Array) -> Json:
    pairs = zip(_RESOURCES.items(), amounts.tolist(), strict=False)
    return {name: f"{min(amount, _LARGEST):.0f}{unit}" for (name, unit), amount in pairs if amount}


def name_of(box: Sandbox, index: int) -> str:
    return f"{box.name}-{index}"


@contextlib.asynccontextmanager
async def running(
    box: Sandbox, nodes: Sequence[Node], kubeconfig: pathlib.Path
) -> AsyncIterator[None]:
    for index, amounts in enumerate(model.capacities(nodes).T):
        capacity = quantities(amounts) | {"pods": str(nodes[index].pods)}
        metadata = box.metadata(name_of(box, index), _LABELS) | {"annotations": _ANNOTATIONS}
        spec = {"taints": [{"key": names.SIMULATION_LABEL, "effect": "NoSchedule"}]}
        status = {"capacity": capacity, "allocatable": capacity}
        await box.create(kinds.NODE, {"metadata": metadata, "spec": spec, "status": status})
    kwok = shutil.which("kwok")
    keeper = asyncio.create_task(_kwok(box, kwok, kubeconfig) if kwok else _beat(box, len(nodes)))
    try:
        yield
    finally:
        keeper.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            await keeper


async def _beat(box: Sandbox, count: int) -> None:
    while True:
        for index in range(count):
            ready = {"type": "Ready", "status": "True", "lastHeartbeatTime": clock.now()}
            key, patch = Key("", name_of(box, index)), {"status": {"conditions": [ready]}}
            await box.api.patch(kinds.NODE, key, patch, subresource="status")
        await asyncio.sleep(_HEARTBEAT_SECONDS)


async def _kwok(box: Sandbox, program: str, kubeconfig: pathlib.Path) -> None:
    selector = f"--manage-nodes-with-label-selector={box.selector}"
    stages = pathlib.Path(__file__).with_name("kwok.yaml")
    flags = [f"--kubeconfig={kubeconfig}", f"--config={stages}", selector]
    with tempfile.TemporaryFile("w+") as log:
        process = await asyncio.create_subprocess_exec(program, *flags, stdout=log, stderr=log)
        try:
            await process.wait()
            log.seek(0)
            raise SluiceError(f"{program} stopped: {log.read()[-500:]}")
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
