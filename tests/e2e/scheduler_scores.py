"""Compares the simulator's choices of nodes with the scores in kube-scheduler's log."""

import collections
import re

import simulator as sim
from simulator.clusters import emulating

# At verbosity 10, the scheduler logs each node's total.
_SCORE = re.compile(r'final score for pod" pod="[^/]+/([^"]+)" node="\S+-(\d+)" score=(\d+)')


def scenario(pods: int, seed: int) -> sim.Scenario:
    """Unlike nodes, most of them half full, and some pods that request no CPU or no memory."""
    sizes = {"type": "normal", "min": 100, "round": -1, "request_prob": 0.9}
    keys = {
        **dict.fromkeys(("cluster_nodes_cloud", "cluster_nodes_edge", "cluster_nodes_iot"), 8),
        "workload_tasks": pods,
        "workload_pods_cpu_dist": sizes | {"mean": 800, "stdev": 900},
        "workload_pods_mem_dist": sizes | {"mean": 1500, "stdev": 2000},
        "workload_pods_interarrival_dist": 1,
        "workload_pods_duration_dist": {"type": "exponential", "mean": 110},
    }
    return sim.build(sim.Settings().updated(keys), seed)


def agreement(choices: list[emulating.Choice], log: str) -> tuple[int, int]:
    """Among the placements with a choice of nodes: those that agree, and all."""
    scores: dict[str, dict[int, int]] = collections.defaultdict(dict)
    for pod, node, score in _SCORE.findall(log):
        scores[pod][int(node)] = int(score)
    contested = [choice for choice in choices if choice.candidates > 1]
    # A pod that the scheduler did not score counts against the model.
    best = {pod: max(by_node.values()) for pod, by_node in scores.items()}
    agreed = [c for c in contested if scores[c.pod].get(c.model, -1) == best.get(c.pod)]
    return len(agreed), len(contested)
