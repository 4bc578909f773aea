"""The socket on the node through which tunnels reach the runner. Only the account can open it."""

from __future__ import annotations

import functools
import os
import socket
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from slurm_bridge.runner import threads
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.network.handle import PodNetwork

if TYPE_CHECKING:
    from slurm_bridge.runner.access.tunnels import Tunnel

_NAME = "tunnel"
_LAST_WORDS_SECONDS = 5


class Listener:
    def __init__(self, folder: str, find: Callable[[str], Run | None], network: PodNetwork) -> None:
        self.path = f"{folder}/{_NAME}"
        self._find, self._network = find, network
        self._tunnels: set[Tunnel] = set()
        self._socket = socket.socket(socket.AF_UNIX)
        # By a short name, as a socket's path may be only 107 bytes long.
        self._socket.bind(f"/proc/self/fd/{os.open(folder, os.O_PATH)}/{_NAME}")
        self._socket.listen()
        threads.start(self._accept)

    def let_sessions_end(self) -> None:
        """Slurm kills the relay with the job, and the last output may still be on its way."""
        deadline = time.monotonic() + _LAST_WORDS_SECONDS
        for tunnel in list(self._tunnels):
            tunnel.finish(deadline)

    def _accept(self) -> None:
        while True:
            threads.start(self._serve, self._socket.accept()[0])

    def _serve(self, peer: socket.socket) -> None:
        # Loaded late, as most pods never have a session.
        from slurm_bridge.runner.access import sessions, tunnels

        tunnel = tunnels.Tunnel(peer, functools.partial(sessions.handle, self._find, self._network))
        self._tunnels.add(tunnel)
        tunnel.serve()
        self._tunnels.discard(tunnel)
