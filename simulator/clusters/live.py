"""Runs a workload for real: each job is a pod that sleeps, and batch jobs go through Slurm."""

import asyncio
import collections
import time
from collections.abc import Callable

import numpy as np

from simulator.clusters import sandboxes
from simulator.engine import state
from simulator.model import CPU, GPUS, MEMORY, Array, Side
from simulator.results import Result
from simulator.simulation import Scenario
from sluice.core import names
from sluice.core.errors import SluiceError
from sluice.core.kube.client import Client
from sluice.core.kube.credentials import Credentials
from sluice.core.resources import kinds
from sluice.core.resources.kinds import Json, Key

_MAX_JOBS, _MAX_SECONDS = 5000, 86400
_POLL_SECONDS = 0.2
# With nothing running or still to come, how long the rest gets to start.
_PATIENCE_SECONDS = 120


def run(
    scenario: Scenario,
    credentials: Credentials,
    namespace: str,
    image: str,
    speedup: float,
    on_progress: Callable[[float], None],
) -> Result:
    jobs = scenario.workload.jobs
    length = ((jobs["submit"] + jobs["duration"]).max() - jobs["submit"][0]) / speedup
    if len(jobs) > _MAX_JOBS or length > _MAX_SECONDS:
        raise SluiceError(
            f"A live run takes at most {_MAX_JOBS:,} jobs and one day. "
            "Use less work, or raise simulation_speedup."
        )
    if (jobs["tasks"] > 1).any() or scenario.script or scenario.mean_time_to_failure:
        raise SluiceError("A live run has only jobs of one task, and does nothing to hosts.")

    async def play() -> Result:
        async with Client(credentials) as api, sandboxes.sandbox(api, namespace) as box:
            return await _Replay(scenario, box, image, speedup).play(on_progress)

    return asyncio.run(play())


class _Replay:
    def __init__(
        self, scenario: Scenario, box: sandboxes.Sandbox, image: str, speedup: float
    ) -> None:
        self._scenario, self._box, self._image, self._speedup = scenario, box, image, speedup
        count = len(scenario.workload)
        self._ready, self._starts, self._ends = np.full((3, count), np.inf)
        self._endings, self._nodes = np.zeros((2, count), int)
        self._places = {node.name: index for index, node in enumerate(scenario.nodes)}
        self._blockers = np.bincount(scenario.workload.dependencies[:, 1], minlength=count)
        self._children = collections.defaultdict(list)
        for parent, child in scenario.workload.dependencies.tolist():
            self._children[parent].append(child)

    async def play(self, on_progress: Callable[[float], None]) -> Result:
        submits, began = self._scenario.workload.jobs["submit"], time.monotonic()
        busy = began
        while True:
            pods = await self._box.pods()
            now = submits[0] + (time.monotonic() - began) * self._speedup
            for pod in pods:
                await self._observe(pod, now)
            due = np.flatnonzero((submits <= now) & (self._blockers == 0) & (self._ready == np.inf))
            for job in due.tolist():
                self._ready[job] = now
                await self._box.create(kinds.POD, self._manifest(job))
            over = self._ends < np.inf
            on_progress(float(over.mean()))
            if len(due) or now < submits[-1] or (~over & (self._starts < np.inf)).any():
                busy = time.monotonic()
            elif over[self._ready < np.inf].all() or time.monotonic() > busy + _PATIENCE_SECONDS:
                self._explain(pods)
                return self._result(now)
            await asyncio.sleep(_POLL_SECONDS)

    async def _observe(self, pod: Json, now: float) -> None:
        job, phase = int(Key.of(pod).name.rpartition("-")[2]), pod["status"]["phase"]
        if phase == "Pending" or self._ends[job] < np.inf:
            return
        if self._starts[job] == np.inf:
            # A pod that was never seen running began a sleep's length ago.
            unseen = self._scenario.workload.jobs["duration"][job] * (phase == "Succeeded")
            self._nodes[job] = self._node(pod)
            self._starts[job] = max(now - unseen, self._ready[job])
        if phase in ("Succeeded", "Failed"):
            good = phase == "Succeeded"
            self._ends[job], self._endings[job] = now, state.COMPLETED if good else state.CRASHED
            np.subtract.at(self._blockers, self._children[job], int(good))
            await self._box.api.delete(kinds.POD, Key.of(pod))

    def _node(self, pod: Json) -> int:
        name = pod["spec"]["nodeName"]
        if "runtimeClassName" in pod["spec"]:  # Its Node is the partition's.
            slurm = [i for i, node in enumerate(self._scenario.nodes) if node.side == Side.SLURM]
            running = self._nodes[(self._starts < np.inf) & (self._ends == np.inf)].tolist()
            name = self._scenario.nodes[min(slurm, key=running.count)].name if slurm else name
        if name not in self._places:
            raise SluiceError(
                f"A pod ran on {name}, which is not among the nodes. Use --nodes live."
            )
        return self._places[name]

    def _explain(self, pods: list[Json]) -> None:
        """If nothing ever ran, figures would only hide why."""
        if pods and not (self._endings == state.COMPLETED).any():
            status = pods[0]["status"]
            waiting = [c["state"].get("waiting", {}) for c in status.get("containerStatuses", [])]
            said = (
                item.get("message") for item in [status, *waiting, *status.get("conditions", [])]
            )
            raise SluiceError(f"No pod completed: {next(filter(None, said), status['phase'])}")

    def _manifest(self, job: int) -> Json:
        spec, need = self._scenario.workload.jobs[job], self._scenario.workload.needs[job]
        requests = {"cpu": f"{need[CPU]:.0f}m", "memory": f"{need[MEMORY]:.0f}Mi"}
        gpus = need[GPUS] or int(spec["gpu_share"] > 0)
        container = {
            "name": "work",
            "image": self._image,
            "command": ["sleep", f"{spec['duration'] / self._speedup:.3f}"],
            "resources": {
                "requests": requests,
                "limits": {"nvidia.com/gpu": f"{gpus:.0f}"} if gpus else {},
            },
        }
        pod: Json = {"containers": [container], "restartPolicy": "Never"}
        pod |= {"runtimeClassName": names.RUNTIME_CLASS} if spec["side"] == Side.SLURM else {}
        return {"metadata": self._box.metadata(f"{self._box.name}-{job}"), "spec": pod}

    def _result(self, now: float) -> Result:
        jobs: Array = np.argsort(self._starts, kind="stable")[: (self._starts < np.inf).sum()]
        runs, shares = np.zeros(len(jobs), state.RUN), np.zeros(len(jobs), state.SHARE)
        runs["job"], runs["start"], runs["end"] = jobs, self._starts[jobs], self._ends[jobs]
        runs["first"] = shares["run"] = np.arange(len(jobs))
        runs["count"] = shares["tasks"] = 1
        runs["ending"], shares["node"] = self._endings[jobs], self._nodes[jobs]
        given = self._scenario
        return Result(
            given.nodes,
            given.workload,
            self._ready,
            runs,
            shares,
            float(now),
            energy_price=given.energy_price,
            max_restarts=0,
        )
