"""A simulation as a series of rewarded choices."""

import dataclasses

import numpy as np

from simulator import scenarios
from simulator.bidding import features
from simulator.inputs import keys, synthetic
from simulator.inputs.settings import Settings
from simulator.learning import rewards
from simulator.model import GPUS, Array
from simulator.policies import Policy
from simulator.results import Result
from simulator.simulation import Scenario, Simulation


class Episode:
    def __init__(self, scenario: Scenario, settings: Settings) -> None:
        self.simulation = Simulation(scenario, asks=True)
        self._engine, self._mix = self.simulation.engine, rewards.weights(settings)
        self._observer = features.Observer(settings["scheduler_daro_features"], scenario.nodes)
        self._capacity = self._engine.pool.capacity[:GPUS]
        self._cheapness = features.cheapness(scenario.nodes)
        self.pod = self.simulation.next_question()
        """The pod to place, or None at the end."""

    def observe(self) -> Array:
        return self._observer(self._engine, self.pod)

    def feasible(self) -> Array:
        fits = np.zeros(self._capacity.shape[1], bool)
        fits[self._engine.candidates()] = self.pod is not None
        return fits

    def reward(self, node: int, *, placed: bool = True) -> Array:
        """For each node, if the pod went to this one; or, not `placed`, as things stand."""
        need, taken = self._engine.world.needs[self.pod, :GPUS], self._capacity.copy()
        taken -= self._engine.pool.free[:GPUS]
        taken[:, node] += need * placed
        used, candidates = taken / np.maximum(self._capacity, 1), self._engine.candidates()
        placement = rewards.Placement(used, node, candidates, bool(need[-1]), self._cheapness)
        return rewards.for_each_node(self._mix, placement)

    def place(self, node: int) -> Array:
        reward = self.reward(node)
        self._engine.answer(node)
        self.pod = self.simulation.next_question()
        return reward


def scenario(settings: Settings, seed: int, *, varied: bool = False) -> Scenario:
    """For a caller who places the pods. If `varied`, the training_ keys give its sizes."""
    changes: dict[str, object] = {"scheduler_type": "default"}
    if varied:
        random = synthetic.stream(seed, "episode")
        changes |= {key: int(random.integers(a, b + 1)) for key, (a, b) in ranges(settings).items()}
    built = scenarios.build(settings.updated(changes), seed)
    return dataclasses.replace(built, policy=Policy("round-robin"))


def ranges(settings: Settings) -> dict[str, tuple[int, int]]:
    sizes = {f"cluster_nodes_{kind}": f"training_{kind}_nodes" for kind in keys.CLASSES}
    found = {}
    for key, prefix in (sizes | {"workload_tasks": "training_tasks"}).items():
        least, most = (settings[f"{prefix}_per_episode_{end}"] for end in ("min", "max"))
        if (least is None) != (most is None) or (least or 0) > (most or 0):
            raise settings.fault(f"{prefix}_per_episode_min", "it needs a _max that is no less.")
        if least is not None:
            found[key] = (least, most)
    return found


def rewarded(played: Scenario, settings: Settings) -> tuple[Result, dict[str, Array]]:
    """Run a scenario with its own policy, and make a table of each placement's reward."""
    episode = Episode(played, settings)
    chooser = played.policy.chooser(played.nodes, played.workload, played.seed)
    engine, rows = episode.simulation.engine, []
    while (pod := episode.pod) is not None:
        node, now = chooser(engine, pod) if chooser else engine.suggestion, engine.now
        rows.append((now, pod, node, episode.place(node)[node]))
    times, pods, nodes, earned = np.reshape(rows, (-1, 4)).T
    names = np.array([node.name for node in played.nodes], dtype=object)[nodes.astype(int)]
    jobs = played.workload.names[pods.astype(int)].astype(object)
    table = {"time_s": times, "job": jobs, "node": names, "reward": earned}
    return episode.simulation.result(), table


def mean_reward(table: dict[str, Array]) -> dict[str, float]:
    return {"mean_reward": float(table["reward"].mean())} if len(table["reward"]) else {}
