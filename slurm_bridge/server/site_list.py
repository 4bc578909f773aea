"""Tells job_submit.lua which sites the nodes are in."""

from __future__ import annotations

import pathlib
from collections.abc import Sequence

from slurm_bridge import wellknown
from slurm_bridge.server.ledger import write_durably
from slurm_bridge.v1 import bridge_pb2 as pb


def write(folder: pathlib.Path, nodes: Sequence[pb.Node]) -> None:
    found = {name for node in nodes for name in node.features if wellknown.names_a_site(name)}
    file, text = folder / "sluice-sites", "".join(f"{name}\n" for name in sorted(found))
    if text != (file.read_text() if file.exists() else ""):
        write_durably(file, text, 0o644)
