"""Opens firewalld to the cluster, and refuses any other firewall that would keep it out."""

from __future__ import annotations

import contextlib
import ipaddress
import json
import os
import pathlib
import re
import shutil
from collections.abc import Iterable, Iterator

from sluice.agent import firewalld, system
from sluice.agent.slurm_setup import filters, folders, paths
from sluice.agent.slurm_setup.filters import Network
from sluice.agent.slurm_setup.orders import COMPUTE, Order, Refusal, run
from slurm_bridge.protocol import wellknown

_EPHEMERAL = pathlib.Path("/proc/sys/net/ipv4/ip_local_port_range")
# Open MPI gives each rank the next free port from here on.
_OPEN_MPI = 1024
# Where the ranks of a gang meet, as PyTorch's do by default.
_MEETING = range(20000, 30000)


def check(order: Order) -> None:
    managed = order.firewall and firewalld.is_running()
    programs = ("nft", "iptables-save") if order.firewall else ()
    if not managed and not any(map(shutil.which, programs)):
        return
    if managed:
        folders.require_local(firewalld.ZONES)
    networks = _networks(order)
    inside = [item for item in networks if _holds_a_controller(item, order)]
    if managed and not inside and any(_controllers(order)):
        raise Refusal(
            f"This machine has firewalld, and its controller {order.controllers[0]} is outside "
            f"{', '.join(map(str, networks))}. List all of the cluster's in clusterNetworks."
        )
    # The first controller cannot know on which of its networks the nodes will be.
    blockers = {item: _blocker(item, managed=managed) for item in inside or networks}
    if blockers and all(blockers.values()):
        network, name = next(iter(blockers.items()))
        rule = f"Run `ufw allow from {network}`" if name == "ufw" else f"Accept all from {network}"
        raise Refusal(
            f"This machine's firewall, {name}, would keep the cluster out. {rule}. If your own "
            "rules let the cluster in already, set firewall to Ignore."
        )


def open_ports(order: Order) -> None:
    if order.firewall and firewalld.is_running():
        firewalld.accept(_rules(order), pathlib.Path(paths.SETTINGS))


def ranges(ports: Iterable[int]) -> list[str]:
    runs: list[list[int]] = []
    for port in sorted(set(ports)):
        if runs and runs[-1][1] == port - 1:
            runs[-1][1] = port
        else:
            runs.append([port, port])
    return [f"{first}-{last}" if first < last else str(first) for first, last in runs]


def _rules(order: Order) -> Iterator[str]:
    ports = [f'port="{item}" protocol="tcp"' for item in [*order.ports, *_job_ports(order)]]
    if order.is_controller:
        ports.append(f'port="{wellknown.PORT}" protocol="udp"')
        # The manager's address is not known here, and these two ask for its certificate.
        for port in ranges([wellknown.PORT, wellknown.INSTALLER_PORT]):
            yield f'port port="{port}" protocol="tcp"'
    for network in _networks(order):
        source = f'family="ipv{network.version}" source address="{network}"'
        yield from (f"{source} port {port}" for port in ports)


def _job_ports(order: Order) -> list[str]:
    """Where srun and MPI listen, but for the ports that the machine's own services have."""
    first, last = map(int, _EPHEMERAL.read_text().split())
    ports = set(range(first, last + 1))
    if order.role == COMPUTE:
        ports.update(_MEETING, range(_OPEN_MPI, _OPEN_MPI + 64 + (os.cpu_count() or 0)))
    listening = re.findall(r":(\d+)\s", run("ss", "--no-header", "--listening", "--tcp", "-n"))
    return ranges(ports.difference(map(int, listening)))


def _blocker(network: Network, *, managed: bool) -> str:
    rules = system.run("iptables-save" if network.version == 4 else "ip6tables-save").stdout
    # With its iptables back end, firewalld's own rules end in a rejection.
    if not (managed and ":INPUT_ZONES" in rules) and filters.iptables_blocks(rules, network):
        return "ufw" if ":ufw" in rules else "iptables"
    table = filters.nftables_blocker(system.run("nft", "list", "ruleset").stdout, network)
    return table and f"the nftables table {table}"


def _networks(order: Order) -> list[Network]:
    """By default, the machine's private networks and that of its controller, or else all it has."""
    if order.networks:
        return [ipaddress.ip_network(item, strict=False) for item in order.networks]
    links = json.loads(system.run("ip", "-json", "address", "show", "up").stdout or "[]")
    own = [
        ipaddress.ip_network(f"{item['local']}/{item['prefixlen']}", strict=False)
        for link in links
        for item in link.get("addr_info", ())
        if item.get("scope") == "global"
    ]
    near = [item for item in own if item.is_private or _holds_a_controller(item, order)]
    return list(dict.fromkeys(near or own))


def _holds_a_controller(network: Network, order: Order) -> bool:
    return any(address in network for address in _controllers(order))


def _controllers(order: Order) -> Iterator[ipaddress.IPv4Address | ipaddress.IPv6Address]:
    for address in order.controllers:
        # It may be a name.
        with contextlib.suppress(ValueError):
            yield ipaddress.ip_address(address)
