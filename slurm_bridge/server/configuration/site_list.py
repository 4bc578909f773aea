"""Tells job_submit.lua which sites the nodes are in."""

from __future__ import annotations

import pathlib
from collections.abc import Collection, Sequence

from slurm_bridge import durable
from slurm_bridge.protocol import bridge_pb2 as pb
from slurm_bridge.protocol import wellknown

_NAME = "sluice-sites"


def render(nodes: Sequence[pb.Node], lost: Collection[str]) -> str:
    """A site that is only kept for queued jobs is not offered to new ones."""
    found = {name for node in nodes for name in node.features if wellknown.names_a_site(name)}
    return "".join(f"{name}\n" for name in sorted(found) if name not in lost)


def read(folder: pathlib.Path) -> str:
    return (folder / _NAME).read_text() if (folder / _NAME).exists() else ""


def write(folder: pathlib.Path, text: str) -> None:
    durable.write(folder / _NAME, text, 0o644)
