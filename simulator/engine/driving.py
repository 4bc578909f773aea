"""The engine as Python sees it."""

from collections.abc import Callable, Sequence

import numpy as np

from simulator import model, partitions, placements
from simulator.engine import building, loop, queues, state
from simulator.engine.site import building as site
from simulator.model import CPU, GPUS, MEMORY, Array, Node, Workload
from simulator.slurm import Slurm

# Gets the time, and the waiting batch jobs. Returns them in the order in which they are to start.
Sorter = Callable[[float, list[int]], list[int]]


class Engine:
    def __init__(
        self,
        nodes: Sequence[Node],
        workload: Workload,
        *,
        pod_policy: int,
        batch_policy: int,
        priorities: Array | None,
        sorter: Sorter | None,
        slurm: Slurm | None,
        asks: bool,
        seed: int,
        max_restarts: int,
    ) -> None:
        self.world = building.world(nodes, workload, priorities)
        self.pool = building.pool(nodes, workload)
        self._scoring = building.scoring(nodes, self.pool.capacity, workload, pod_policy)
        self._planning = None if slurm else building.planning(self.pool.capacity, batch_policy)
        self._site = site.site(slurm, nodes, workload) if slurm else None
        self._sorter, self._ranks = sorter, np.zeros(len(workload) if sorter else 0, np.int64)
        self._runs, self._shares = len(self.world.runs), len(self.world.shares)
        self._widest = min(len(nodes), int(workload.jobs["tasks"].max()))
        self._workload, self._hosts_changed, self.now = workload, True, 0.0
        s = self.scalars = self.world.scalars[0]
        s["pod_policy"], s["batch_policy"], s["asks"] = pod_policy, batch_policy, asks
        s["orders"] = sorter is not None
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
        arrays = self.pool, self._scoring, self._planning, self._site
        while True:
            coming = loop.advance(self.world, *arrays, float(until))
            if s["ordering"]:
                self._sort()
            elif s["preemptions"]:
                self._make_rows(int(s["preemptions"]))
                s["preemptions"] = 0
            else:
                break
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
        self.pool.nodes["model"][node] = partitions.model_bits([like], self._workload)[0]
        self._scoring.inverse[:, node] = 1 / np.maximum(amounts[[CPU, MEMORY]], 1)
        if len(self._scoring.verdicts):
            self._scoring.verdicts[:, node] = placements.verdicts([like], self._workload)[:, 0]

    def evict(self, node: int, ending: int) -> None:
        """Send a node's work back to its queue, at the next `advance`."""
        record = self.pool.nodes[node]
        if count := int(record["runs"]):
            record["evict"], self.scalars["evicting"] = max(record["evict"], ending), 1
            self._make_rows(count)

    def _make_rows(self, restarts: int) -> None:
        self._runs += restarts
        self._shares += restarts * self._widest
        self.world = building.enlarged(self.world, self._runs, self._shares)

    def _sort(self) -> None:
        """The waiting batch jobs trade their places in the tree."""
        assert self._sorter
        w, s = self.world, self.scalars
        ranks = self._ranks[: queues.waiting(w.tree, s["pod_count"], self._ranks)]
        jobs = self._sorter(float(s["now"]), np.sort(w.by_rank[ranks]).tolist())
        sizes = w.tree[len(w.tree) // 2 + w.progress["rank"][jobs]]
        w.by_rank[ranks], w.progress["rank"][jobs] = jobs, ranks
        queues.refill(w.tree, ranks, sizes)


# Picks the index of a node for a pod.
Chooser = Callable[[Engine, int], int]
