"""Leads this node's connections to some ports of compute nodes through the gateway.

A pod on its node's network cannot tell who calls, as most CNIs give callers their node's address.
So while an ingress policy selects it, it takes a real pod's call only with the directory's ticket.
"""

import contextlib
import pathlib
import socket
from collections.abc import Set

from slurm_bridge.runner.network import lines, netlink
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.namespace import Namespace
from vkubelet.gateway.arrivals import DEVICE

_TABLE = lines.GATEWAY_PORT


class Diversions:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._diverted = namespace, frozenset[Address]()
        self.remove_all()
        netlink.add_route("0.0.0.0/0", DEVICE, _TABLE)
        # Older kernels do not look at ports when they check that an answer comes the right way.
        pathlib.Path(f"/proc/sys/net/ipv4/conf/{DEVICE}/rp_filter").write_text("2")

    def keep(self, wanted: Set[Address]) -> None:
        before, self._diverted = self._diverted, frozenset(wanted)
        hosts, hosts_before = ({host for host, _ in each} for each in (wanted, before))
        self._namespace.run(lambda: _make_local(hosts - hosts_before, hosts_before - hosts))
        for to in wanted - before:
            netlink.add_rule(_TABLE, protocol=socket.IPPROTO_TCP, to=to)
        for to in before - wanted:
            netlink.delete_rule(_TABLE, to)

    def remove_all(self) -> None:
        """Also those of a gateway that has crashed."""
        with contextlib.suppress(FileNotFoundError):
            while True:
                netlink.delete_rule(_TABLE)


def _make_local(new: Set[str], old: Set[str]) -> None:
    for host in new:
        netlink.add_route(f"{host}/32", "lo", netlink.LOCAL_TABLE)
    for host in old:
        netlink.delete_route(f"{host}/32", "lo", netlink.LOCAL_TABLE)
