"""The real kube-scheduler places each pod, on emulated Nodes, while virtual time stands still."""

import asyncio
import pathlib
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from simulator.clusters import emulated_nodes, fences, sandboxes
from simulator.engine import state
from simulator.engine.driving import Engine
from simulator.model import GPUS, SLOTS, WHOLE_GPU
from simulator.results import Result
from simulator.simulation import Scenario, Simulation
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key

_MAX_NODES, _MAX_PODS = 5000, 200_000
_PATIENCE_SECONDS = 90


class Choice(NamedTuple):
    pod: str
    scheduler: int
    """The node that kube-scheduler chose."""
    model: int
    """The one that the scenario's policy would have."""
    candidates: int


def run(
    scenario: Scenario,
    kubeconfig: pathlib.Path,
    on_progress: Callable[[float], None] = lambda done: None,
    on_choice: Callable[[Choice], None] = lambda choice: None,
) -> Result:
    pods = int((scenario.workload.jobs["side"] == state.PODS).sum())
    if len(scenario.nodes) > _MAX_NODES or not 0 < pods <= _MAX_PODS:
        raise SluiceError(f"This back end takes 1 to {_MAX_PODS:,} pods, on {_MAX_NODES:,} nodes.")
    simulation = Simulation(scenario, asks=True)
    engine, first = simulation.engine, simulation.next_question()

    async def play(pod: int | None) -> None:
        async with Client(Credentials(kubeconfig)) as api:
            await fences.refuse_if_wanted(api)
            async with sandboxes.sandbox(api) as box:
                await fences.put_up(box)
                async with emulated_nodes.running(box, scenario.nodes, kubeconfig):
                    scheduler = _Scheduler(box, engine)
                    while pod is not None:
                        choice = await scheduler.place(pod)
                        on_choice(choice)
                        on_progress(int(engine.scalars["runs"]) / len(scenario.workload))
                        engine.answer(choice.scheduler)
                        pod = simulation.next_question()

    asyncio.run(play(first))
    return simulation.result()


class _Scheduler:
    def __init__(self, box: sandboxes.Sandbox, engine: Engine) -> None:
        self._box, self._engine = box, engine
        self._live: list[int] = []

    async def place(self, pod: int) -> Choice:
        engine, api = self._engine, self._box.api
        ended = engine.world.runs["ending"][self._live] != state.RUNNING
        for run in np.compress(ended, self._live).tolist():
            await api.delete(kinds.POD, Key(self._box.name, f"run-{run}"), grace_seconds=0)
        run, candidates = int(engine.scalars["runs"]), engine.candidates().tolist()
        self._live = [*np.compress(~ended, self._live).tolist(), run]
        body = await self._box.create(kinds.POD, self._manifest(f"run-{run}", pod))
        deadline, pause = time.monotonic() + _PATIENCE_SECONDS, 0.002
        while "nodeName" not in body["spec"]:
            if time.monotonic() > deadline:
                said = [c.get("message") for c in body["status"].get("conditions", [])]
                raise SluiceError(f"kube-scheduler did not place a pod: {said or 'is it running?'}")
            await asyncio.sleep(pause := min(pause * 1.5, 0.5))
            body = await api.get(kinds.POD, Key.of(body))
        nodes = {emulated_nodes.name_of(self._box, index): index for index in candidates}
        if (node := nodes.get(body["spec"]["nodeName"])) is None:
            raise SluiceError(
                f"A pod was bound to {body['spec']['nodeName']}, which it cannot fit."
            )
        return Choice(f"run-{run}", node, engine.suggestion, len(candidates))

    def _manifest(self, name: str, pod: int) -> Json:
        engine, box = self._engine, self._box
        need = engine.world.needs[pod]
        requests = emulated_nodes.quantities(need[:SLOTS])
        limits = {key: amount for key, amount in requests.items() if "/" in key}
        resources = {"requests": requests, "limits": limits}
        spec: Json = {
            "containers": [{"name": "work", "image": "simulated", "resources": resources}],
            "nodeSelector": {names.SIMULATION_LABEL: box.name},
            "tolerations": [{"operator": "Exists"}],
            "automountServiceAccountToken": False,
        }
        if fields := [
            {"key": "metadata.name", "operator": "NotIn", "values": [node]}
            for node in self._barred(pod)
        ]:
            required = {"nodeSelectorTerms": [{"matchFields": fields}]}
            affinity = {"requiredDuringSchedulingIgnoredDuringExecution": required}
            spec["affinity"] = {"nodeAffinity": affinity}
        return {"metadata": box.metadata(name), "spec": spec}

    def _barred(self, pod: int) -> list[str]:
        """Nodes that are out for reasons which the scheduler cannot see, such as shared GPUs."""
        pool = self._engine.pool
        seen_free = pool.free.copy()
        seen_free[GPUS] += (pool.shared < WHOLE_GPU).sum(axis=1)
        roomy = np.flatnonzero((seen_free >= self._engine.world.needs[pod, :, None]).all(axis=0))
        barred = np.union1d(roomy, np.flatnonzero(pool.serves != state.PODS))
        barred = np.setdiff1d(barred, self._engine.candidates())
        return [emulated_nodes.name_of(self._box, node) for node in barred.tolist()]
