"""Today's nodes by kind, and the larger and smaller pools that can be made of them."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

from simulator import model, splits
from simulator.model import Node, Side

SIDES = (Side.SLURM, Side.KUBERNETES)
_AMPLE, _AMPLE_LEAST = 4, 16


class Group(NamedTuple):
    kind: int
    side: Side


# How many nodes each group has.
Pool = collections.Counter[Group]


class Catalogue:
    """The kinds that can be bought are today's, or else only the one on offer."""

    def __init__(self, nodes: Sequence[Node], offer: dict[Side, Node]) -> None:
        self._nodes, self._members = nodes, splits.kinds(nodes)
        self.samples = [nodes[members[0]] for members in self._members]
        self.today = Pool(
            Group(kind, Side(nodes[index].side or 0))
            for kind, members in enumerate(self._members)
            for index in members
        )
        self.scales: dict[Group, int] = {} if offer else dict(self.today)
        """For each group that can be bought, how many of its nodes would double what it joins."""
        self.offered: dict[Side, Group] = {}
        for side, node in offer.items():
            group = self.offered[side] = Group(len(self.samples), side)
            self.scales[group] = math.ceil(sum(n.cpu for n in nodes if n.side == side) / node.cpu)
            self.samples.append(node)
            self._members.append([])

    def ample(self) -> Pool:
        """So large that what still waits there does not wait for nodes."""
        wanted = {group: max((_AMPLE - 1) * n, _AMPLE_LEAST) for group, n in self.scales.items()}
        share = min((model.MAX_NODES - len(self._nodes)) / sum(wanted.values()), 1)
        return self.today + Pool({group: int(count * share) for group, count in wanted.items()})

    def bought(self, pool: Pool, kind: int) -> int:
        return sum(pool[Group(kind, side)] for side in SIDES) - len(self._members[kind])

    def nodes(self, pool: Pool) -> tuple[list[Node], list[int]]:
        """With the kind of each. Today's keep their order and, where they can, their sides."""
        left, found = pool.copy(), {}
        for own in (True, False):
            for kind, members in enumerate(self._members):
                for index in (index for index in members if index not in found):
                    node = self._nodes[index]
                    side = next(side for side in SIDES if (side == node.side) == own)
                    if left[Group(kind, side)] > 0:
                        left[Group(kind, side)] -= 1
                        found[index] = (dataclasses.replace(node, side=side), kind)
        listed = [found[index] for index in sorted(found)]
        for number, (kind, side) in enumerate(sorted(left.elements())):
            new = dataclasses.replace(self.samples[kind], name=f"bought node {number}", side=side)
            listed.append((new, kind))
        return [node for node, _ in listed], [kind for _, kind in listed]

    def describe(self, kind: int) -> str:
        node = self.samples[kind]
        parts = [f"{node.cpu / 1000:g} CPU{'s' * (node.cpu != 1000)}"]
        if node.memory < model.MAX_AMOUNT:
            parts.append(f"{node.memory / 1024:,.0f} GiB")
        if node.gpus:
            parts.append(
                f"{node.gpus} {node.gpu_model} GPU{'s' * (node.gpus > 1)}".replace("  ", " ")
            )
        return ", ".join(parts) + (f" (like {node.name})" if self._members[kind] else "")
