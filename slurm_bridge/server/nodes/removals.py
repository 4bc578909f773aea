"""Remembers the nodes that were just removed, as a crash of slurmctld can bring them back."""

from __future__ import annotations

import json
import pathlib
import time

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.server.nodes import node_plans

# Slurm saves within 5 s. The rest is for a view that has not yet noticed an outage.
KEPT_SECONDS = 120


class Removals:
    def __init__(self, state: pathlib.Path) -> None:
        self._file = state / "removed-nodes.json"

    def add(self, name: str) -> None:
        self._save({**self._load(), name: time.time()})

    def undone(self, cluster: pb.Cluster) -> set[str]:
        """The nodes that are back without having registered anew."""
        if cluster.error or not cluster.known:
            return set()
        removed, nodes = self._load(), {node.name: node for node in cluster.nodes}
        back = {name for name in removed.keys() & nodes if not node_plans.is_joining(nodes[name])}
        kept = {
            name: moment
            for name, moment in removed.items()
            if name in back or (name not in nodes and time.time() - moment < KEPT_SECONDS)
        }
        if kept != removed:
            self._save(kept)
        return back

    def _load(self) -> dict[str, float]:
        return dict(json.loads(self._file.read_text())["nodes"]) if self._file.exists() else {}

    def _save(self, nodes: dict[str, float]) -> None:
        durable.write(self._file, json.dumps({"version": 1, "nodes": nodes}))
