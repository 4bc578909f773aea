"""What a host remembers of its tunnels, which outlives the manager and any reboot."""

from __future__ import annotations

import pathlib
from typing import Any

from sluice.agent import system

VERSION = 1
FOLDER = pathlib.Path("/var/lib/sluice/mesh")
PROGRAM = FOLDER / "program.pyz"
PLAN = FOLDER / "plan.json"
PRIVATE_KEY = FOLDER / "private-key"
ENDPOINTS = FOLDER / "endpoints.json"
OPENINGS = FOLDER / "firewall.json"
INSTALL_LOG = FOLDER / "install.log"

Json = dict[str, Any]


class Refusal(Exception):
    def __init__(self, reason: str, message: str) -> None:
        super().__init__(message)
        self.reason = reason


def load() -> Json:
    plan: Json = system.load(PLAN, {})
    if plan.get("version", VERSION) != VERSION:
        raise Refusal("NewerRecord", "A newer Sluice set up this host's tunnels. Upgrade Sluice.")
    return plan


def settle(wanted: list[Json], had: list[Json], *, serving: bool) -> list[Json]:
    """The peers to keep. One with an address and no key is cut off.

    The manager may not know a peer's key: not yet, or no longer, after `clusterctl move`. What the
    host had for that peer then stands. If it had nothing, and serves already, their jobs may be
    talking, so it leaves that peer alone until both can switch to the tunnel.
    """
    before = {peer["claim"]: peer for peer in had}
    known = [peer for peer in wanted if peer["key"]]
    kept = [before[p["claim"]] for p in wanted if not p["key"] and p["claim"] in before]
    barred = [] if serving else [p for p in wanted if not p["key"] and p["address"]]
    peers: list[Json] = []
    taken: set[str] = set()
    for peer in (*known, *kept, *barred):
        marks = {peer["claim"], peer["address"], peer["key"]} - {None}
        if taken.isdisjoint(marks):
            taken |= marks
            peers.append(peer)
    return peers
