"""Holds a pod on its node's network to its ingress policies, at each of its servers' sockets.

The kernel then lets in only the node itself, the pod's gang, and the addresses that a policy names.
A pod that is allowed in comes on a line, with the directory's ticket, and so from the node itself.
"""

from __future__ import annotations

import contextlib
import errno
import glob
import os
import socket
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from slurm_bridge.runner import seccomp, shapes
from slurm_bridge.runner.network import dialing

_REMEMBERED_SOCKETS, _CONNECT_SECONDS = 4096, 8


class _Server(NamedTuple):
    protocol: str
    port: int
    blocked: frozenset[str] = frozenset()


class Guard:
    def __init__(self, own: Sequence[str], admitted: list[shapes.Admitted] | None) -> None:
        """`own` has the pod's address, and then its gang's."""
        self._own, self._admitted, self._changing = own, admitted, threading.Lock()
        # By inode. A policy may come after them.
        self._servers: dict[int, _Server] = {}

    def begins_to_serve(self, own: socket.socket, protocol: str, port: int) -> None:
        with self._changing:
            if len(self._servers) >= _REMEMBERED_SOCKETS:
                self._servers = {x: self._servers[x] for x in map(_inode, self._still_open())}
            self._servers.setdefault(_inode(own), _Server(protocol, port))
            if self._admitted is not None:
                self._block(own)

    def update(self, admitted: list[shapes.Admitted] | None) -> None:
        with self._changing:
            if admitted != self._admitted:
                self._admitted = admitted
                for own in self._still_open():
                    with contextlib.suppress(OSError):
                        self._block(own)

    def connect(self, port: int) -> socket.socket:
        """Never to a neighbour's port, which the ticket is not good for."""
        if ("TCP", port) not in (server[:2] for server in list(self._servers.values())):
            raise OSError(errno.ECONNREFUSED, "the pod does not listen there")
        return dialing.dial((self._own[0], port), socket.AF_INET, _CONNECT_SECONDS)

    def _still_open(self) -> Iterator[socket.socket]:
        links = {f"socket:[{inode}]" for inode in self._servers}
        for path in glob.iglob("/proc/[0-9]*/fd/*"):
            with contextlib.suppress(OSError):
                if os.readlink(path) in links:
                    _, _, process, _, descriptor = path.split("/")
                    with socket.socket(fileno=seccomp.borrow(int(process), int(descriptor))) as own:
                        yield own

    def _block(self, own: socket.socket) -> None:
        from slurm_bridge.runner.network import blocking

        server, blocked = self._servers[_inode(own)], frozenset[str]()
        if self._admitted is not None:
            named = [
                network
                for network, protocol, first, last in self._admitted
                if protocol == server.protocol and first <= server.port <= last
            ]
            blocked = blocking.all_but(self._own, named)
        blocking.block(own, blocked, server.blocked)
        self._servers[_inode(own)] = server._replace(blocked=blocked)


def _inode(own: socket.socket) -> int:
    return os.fstat(own.fileno()).st_ino
