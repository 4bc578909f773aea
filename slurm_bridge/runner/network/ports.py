"""Holds a pod's declared ports on its node, so that no neighbour answers at its address."""

from __future__ import annotations

import contextlib
import errno
import socket
from collections.abc import Sequence

_FIRST_FREE = "/proc/sys/net/ipv4/ip_unprivileged_port_start"
_KINDS = {"TCP": socket.SOCK_STREAM, "UDP": socket.SOCK_DGRAM}


class Reservation:
    def __init__(self, ports: Sequence[tuple[str, int]]) -> None:
        self._ports = ports
        self._locks: list[socket.socket] = []

    def privileged(self) -> list[int]:
        """Those on which only the node's root may listen."""
        first = 1024
        with contextlib.suppress(OSError), open(_FIRST_FREE) as file:
            first = int(file.read())
        return [port for _, port in self._ports if port < first]

    def take(self) -> str:
        """All of them or none. Return the one that is in the way, if one is."""
        for protocol, port in self._ports[len(self._locks) :]:
            self._locks.append(lock := socket.socket(socket.AF_UNIX))
            try:
                # Such a name is the node's, whatever the account, and goes with its process.
                lock.bind(f"\0sluice/ports/{protocol}/{port}")
                _require_free(protocol, port)
            except OSError:
                while self._locks:
                    self._locks.pop().close()
                return f"{port}/{protocol}"
        return ""


def _require_free(protocol: str, port: int) -> None:
    with socket.socket(type=_KINDS.get(protocol, socket.SOCK_STREAM)) as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, protocol != "UDP")
        try:
            probe.bind(("", port))
        except PermissionError:
            probe.settimeout(1)
            if protocol == "TCP" and probe.connect_ex(("127.0.0.1", port)) == 0:
                raise OSError(errno.EADDRINUSE, "the node's own service has it") from None
