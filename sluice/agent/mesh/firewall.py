"""Lets the tunnels through firewalld, with no more rights than the peers would have without them.

Only the running configuration is changed, so the admin's files stay as they are. What a reload
drops, the manager's next visit puts back.
"""

from __future__ import annotations

import json

from sluice.agent import firewalld, system
from sluice.agent.mesh import network, records
from sluice.agent.mesh.records import Json

UNIT = "firewalld.service"


def admit(plan: Json) -> None:
    if not firewalld.is_running():
        return
    zone = _zone_of(plan["address"])
    wanted = [[zone, f"port={plan['port']}/udp"], [zone, f"interface={network.DEVICE}"]]
    _take_back(keep=wanted)
    shown = _ask(f"--zone={zone}", "--list-all").split()
    for opening in wanted:
        if opening[1].partition("=")[2] not in shown:
            # First, and never for what the admin has opened.
            if opening not in (own := system.load(records.OPENINGS, [])):
                system.save(records.OPENINGS, [*own, opening])
            _ask(f"--zone={zone}", f"--add-{opening[1]}")


def remove() -> None:
    if firewalld.is_running():
        _take_back(keep=[])


def _take_back(keep: list[list[str]]) -> None:
    own = system.load(records.OPENINGS, [])
    for zone, item in [opening for opening in own if opening not in keep]:
        # The admin may have opened it for good since, or deleted the zone.
        if _holds(zone, item) and not _holds(zone, item, "--permanent"):
            _ask(f"--zone={zone}", f"--remove-{item}")
        own.remove([zone, item])
        system.save(records.OPENINGS, own)


def _zone_of(address: str) -> str:
    """That of the device with this address or, behind NAT, with the default route."""
    links = json.loads(network.run("ip", "-4", "-json", "address", "show", "to", address))
    routes = json.loads(network.run("ip", "-4", "-json", "route", "show", "default"))
    names = [*(link.get("ifname") for link in links), *(route.get("dev") for route in routes)]
    device = next((name for name in names if name not in (None, network.DEVICE)), None)
    bound = system.run("firewall-cmd", f"--get-zone-of-interface={device}") if device else None
    return (bound.stdout if bound and not bound.returncode else _ask("--get-default-zone")).strip()


def _holds(zone: str, item: str, *options: str) -> bool:
    return not system.run("firewall-cmd", *options, f"--zone={zone}", f"--query-{item}").returncode


def _ask(*words: str) -> str:
    return network.run("firewall-cmd", *words)
