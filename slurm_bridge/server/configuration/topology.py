"""Keeps topology.conf in step with the nodes, where the admin has chosen topology/tree.

Slurm places a dynamic node only at a reconfigure, and refuses jobs that no placed node fits. So
this has to happen here, between one node's coming and another's going.
"""

from __future__ import annotations

import collections
import pathlib
import re
from collections.abc import Sequence

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown
from slurm_bridge.server.configuration import daemons

_HEADER = "# Written by Sluice from the Hosts' network groups.\n"
_TREE = re.compile(r"^TopologyPlugin=topology/tree$", re.IGNORECASE | re.MULTILINE)
_GROUP = re.compile(rf"{re.escape(wellknown.PROFILE_FEATURE)}(net-[-a-z0-9]+)")


def render(nodes: Sequence[pb.Node]) -> str:
    leaves = collections.defaultdict(list)
    for node in nodes:
        groups = (found[1] for found in map(_GROUP.fullmatch, node.features) if found)
        leaves[min(groups, default="unplaced")].append(node.name)
    # A switch must name some node, though that need not exist.
    switches = dict(sorted(leaves.items())) or {"unplaced": ["none"]}
    lines = [f"SwitchName={name} Nodes={','.join(sorted(own))}" for name, own in switches.items()]
    return _HEADER + "\n".join([*lines, f"SwitchName=top Switches={','.join(switches)}\n"])


class Topology:
    def __init__(self, folder: pathlib.Path) -> None:
        self._settings, self._file = folder / "slurm.conf", folder / "topology.conf"
        # What slurmctld is known to have read.
        self._placed = ""

    @property
    def wanted(self) -> bool:
        """A file that the admin wrote stays the admin's."""
        chosen = self._settings.exists() and _TREE.search(self._settings.read_text())
        ours = not self._file.exists() or self._file.read_text().startswith(_HEADER)
        return bool(chosen and ours)

    def write(self, nodes: Sequence[pb.Node]) -> None:
        if self.wanted:
            self._placed = ""
            durable.write(self._file, render(nodes), 0o644)

    async def place(self, nodes: Sequence[pb.Node]) -> None:
        if self.wanted and render(nodes) != self._placed:
            self.write(nodes)
            await daemons.reconfigure({})
            self._placed = render(nodes)
