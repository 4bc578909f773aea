"""The HYPER-AI simulator's rewards, taken just after a pod is placed."""

from typing import NamedTuple

import numpy as np

from simulator import scores
from simulator.inputs.settings import Settings
from simulator.model import BANDWIDTH, Array


class Placement(NamedTuple):
    used: Array
    """Shares of CPU, memory, storage and bandwidth by node, with the pod."""
    node: int
    candidates: Array
    wants_bandwidth: bool
    cheapness: Array


def weights(settings: Settings) -> dict[str, float]:
    if settings["scheduler_reward_type"] != "CompositeReward":
        return {settings["scheduler_reward_type"]: 1.0}
    parts = settings["scheduler_composite_reward_parts"]
    given = settings["scheduler_composite_reward_weights"] or [1.0] * len(parts)
    if not parts or len(set(parts)) != len(given) or len(parts) != len(given):
        problem = "CompositeReward needs different parts, and one weight for each."
        raise settings.fault("scheduler_composite_reward_parts", problem)
    return {part: weight for part, weight in zip(parts, given, strict=True) if weight}


def for_each_node(mix: dict[str, float], placement: Placement) -> Array:
    total = np.zeros(placement.used.shape[1])
    for name, weight in mix.items():
        total += weight * _reward(name, placement)
    return total


def _reward(name: str, placement: Placement) -> Array | float:
    used, node = placement.used, placement.node
    match name:
        case "Cluster_LB_reward":
            return scores.cluster_balance(used)
        case "Node_LB_reward":
            return float(scores.node_balance(used).mean())
        case "Coop_LB_reward":
            return float(scores.cluster_balance(used) + scores.node_balance(used).mean())
        case "Indiv_LB_reward":
            chosen = np.arange(used.shape[1]) == node
            own: Array = scores.cluster_balance(used) + scores.node_balance(used) + chosen
            return own
        case "Fragmentation_reward":
            return float(scores.evenness_of_free(used)[placement.candidates].mean())
        case "Bandwidth_reward":
            return float(placement.wants_bandwidth / (1 + np.exp(-8 * (1 - used[BANDWIDTH, node]))))
        case _:
            return float(placement.cheapness[node])
