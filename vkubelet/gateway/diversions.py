"""Leads this node's connections to some ports of compute nodes through the gateway.

A pod on its node's network cannot tell who calls, as most CNIs give callers their node's address.
So while an ingress policy selects it, it takes a real pod's call only with the directory's ticket.
"""

import contextlib
import pathlib
import socket
from collections.abc import Callable, Set

from slurm_bridge.runner.network import lines, netlink
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.namespace import Namespace
from vkubelet.gateway.arrivals import DEVICE

_TABLE = lines.GATEWAY_PORT


class Diversions:
    def __init__(self, namespace: Namespace) -> None:
        self._namespace, self._diverted = namespace, set[Address]()
        self.remove_all()
        netlink.add_route("0.0.0.0/0", DEVICE, _TABLE)
        # Older kernels do not look at ports when they check that an answer comes the right way.
        pathlib.Path(f"/proc/sys/net/ipv4/conf/{DEVICE}/rp_filter").write_text("2")

    def keep(self, wanted: Set[Address]) -> None:
        """After an error, the next call goes on where this one has stopped."""
        for to in self._diverted - wanted:
            with contextlib.suppress(FileNotFoundError):
                netlink.delete_rule(_TABLE, to)
            self._diverted.remove(to)
            if not any(host == to[0] for host, _ in self._diverted):
                self._change_route(netlink.delete_route, to[0])
        for to in wanted - self._diverted:
            self._change_route(netlink.add_route, to[0])
            netlink.add_rule(_TABLE, protocol=socket.IPPROTO_TCP, to=to)
            self._diverted.add(to)

    def remove_all(self) -> None:
        """Also those of a gateway that has crashed."""
        with contextlib.suppress(FileNotFoundError):
            while True:
                netlink.delete_rule(_TABLE)

    def _change_route(self, change: Callable[[str, str, int], None], host: str) -> None:
        self._namespace.run(lambda: change(f"{host}/32", "lo", netlink.LOCAL_TABLE))
