"""The engine as Python sees it."""

from collections.abc import Callable, Sequence

import numpy as np

from simulator import model
from simulator.engine import building, loop, state
from simulator.model import CPU, GPUS, MEMORY, Array, Node, Workload


class Engine:
    def __init__(
        self,
        nodes: Sequence[Node],
        workload: Workload,
        *,
        pod_policy: int,
        batch_policy: int,
        priorities: Array | None,
        asks: bool,
        seed: int,
        max_restarts: int,
    ) -> None:
        self.world = building.world(nodes, workload, priorities)
        self.pool = building.pool(nodes, workload)
        self._scoring = building.scoring(self.pool.capacity, workload, pod_policy)
        self._planning = building.planning(self.pool.capacity, batch_policy)
        self._runs, self._shares = len(self.world.runs), len(self.world.shares)
        self._widest = min(len(nodes), int(workload.jobs["tasks"].max()))
        self._workload, self._hosts_changed, self.now = workload, True, 0.0
        s = self.scalars = self.world.scalars[0]
        s["pod_policy"], s["batch_policy"], s["asks"] = pod_policy, batch_policy, asks
        s["random"], s["max_restarts"] = np.random.default_rng(seed).integers(2**62), max_restarts
        s["slowest"], s["fastest"] = self.pool.nodes["speed"].min(), self.pool.nodes["speed"].max()
        largest = self.pool.capacity.max(axis=1)
        s["largest_cpu"], s["largest_memory"] = np.maximum(largest[[CPU, MEMORY]], 1)
        s["largest_gpus"] = largest[GPUS]

    @property
    def asking(self) -> int | None:
        """The pod that waits for an `answer`."""
        return None if self.scalars["asking"] == state.NONE else int(self.scalars["asking"])

    @property
    def suggestion(self) -> int:
        """The built-in policy's node for that pod."""
        return int(self.scalars["answer"])

    def candidates(self) -> Array:
        """The nodes that the pod in question fits."""
        return np.flatnonzero(self._scoring.scores == 0)

    def answer(self, node: int) -> None:
        self.scalars["answer"] = node

    def advance(self, until: float) -> float:
        """Run through `until`, or to a question or a watched node's emptying. Returns the time
        of the next event."""
        s = self.scalars
        if self._hosts_changed:
            slurm = self.pool.serves == state.BATCH
            s["batch_cpu"] = self.pool.capacity[CPU] @ slurm
            s["idle_cpu"], s["idle_gpus"] = self.pool.free[[CPU, GPUS]] @ slurm
            s["epoch"] += 1
            s["batch_due"], self._hosts_changed = 1, False
        s["emptied"] = 0
        coming = loop.advance(self.world, self.pool, self._scoring, self._planning, float(until))
        self.now = float(s["now"])
        return coming

    def wait_until(self, time: float) -> None:
        """Move the clock, over a stretch with no events."""
        self.scalars["now"] = self.now = float(time)

    def serve(self, node: int, side: int) -> None:
        """Let a side start work on a node, or nobody with CLOSED."""
        record, s = self.pool.nodes[node], self.scalars
        self.pool.serves[node] = side
        self._hosts_changed = True
        if side != state.CLOSED:
            record["idle_since"] = s["now"]
        if side == state.PODS and not record["freed"]:
            record["freed"], self.world.freed[s["freed"]] = 1, node
            s["freed"] += 1

    def taint(self, node: int, count: int) -> None:
        """Give a node this many PreferNoSchedule taints, which no pod tolerates."""
        taints = self.pool.nodes["taints"]
        self.scalars["tainted"] += count - taints[node]
        taints[node] = count

    def refit(self, node: int, like: Node) -> None:
        """Give an empty node another's amounts and traits."""
        amounts = model.capacities([like])[:, 0]
        self.pool.capacity[:, node] = self.pool.free[:, node] = amounts
        self.pool.nodes["model"][node] = building.model_bits([like], self._workload)[0]
        self._scoring.inverse[:, node] = 1 / np.maximum(amounts[[CPU, MEMORY]], 1)

    def evict(self, node: int, ending: int) -> None:
        """Send a node's work back to its queue, at the next `advance`."""
        record = self.pool.nodes[node]
        if count := int(record["runs"]):
            record["evict"], self.scalars["evicting"] = max(record["evict"], ending), 1
            self._runs += count
            self._shares += count * self._widest
            self.world = building.enlarged(self.world, self._runs, self._shares)


# Picks the index of a node for a pod.
Chooser = Callable[[Engine, int], int]
