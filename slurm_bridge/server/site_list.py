"""Tells job_submit.lua which sites the nodes are in."""

from __future__ import annotations

import pathlib
from collections.abc import Sequence

from slurm_bridge import wellknown
from slurm_bridge.server.ledger import write_durably
from slurm_bridge.v1 import bridge_pb2 as pb

_NAME = "sluice-sites"


def is_current(folder: pathlib.Path, nodes: Sequence[pb.Node]) -> bool:
    return _text(nodes) == ((folder / _NAME).read_text() if (folder / _NAME).exists() else "")


def write(folder: pathlib.Path, nodes: Sequence[pb.Node]) -> None:
    write_durably(folder / _NAME, _text(nodes), 0o644)


def _text(nodes: Sequence[pb.Node]) -> str:
    found = {name for node in nodes for name in node.features if wellknown.names_a_site(name)}
    return "".join(f"{name}\n" for name in sorted(found))
