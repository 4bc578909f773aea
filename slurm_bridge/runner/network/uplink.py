"""A pod's ways to the directory: through a real node's gateway, or else through the bridge.

No runner can call the bridge. It says in its journal that it is calling, and is offered a line.
"""

from __future__ import annotations

import contextlib
import queue
import socket
import time
from collections.abc import Callable

from slurm_bridge.runner.network import dialing, lines
from slurm_bridge.runner.network.reach import Reach
from slurm_bridge.runner.network.session import Session

# Through the bridge, a session takes a job step and a process on the login node.
_IDLE_SECONDS = 120
# Less than a resolver waits.
_OPEN_SECONDS = 4
_RETRY_SECONDS = 0.5


class Uplink:
    def __init__(
        self, reach: Reach, hear: Callable[[lines.Json], None], call: Callable[[bool], None]
    ) -> None:
        self._reach, self._call = reach, call
        self._offers: queue.SimpleQueue[socket.socket] = queue.SimpleQueue()
        self._bridged = False
        self.session = Session(self._open_session, hear, _IDLE_SECONDS)
        self.dialer = dialing.Dialer(self.session, self._new_line)

    def offer(self, line: socket.socket) -> None:
        self._offers.put(line)
        # Whoever began to call may have given up.
        with contextlib.suppress(lines.BadLine):
            self.session.tell({"type": "ping", "id": -1})

    def _open_session(self) -> socket.socket:
        deadline = time.monotonic() + _OPEN_SECONDS
        while time.monotonic() < deadline:
            for bridged in (False, True):
                ticket, secret = self._reach.cluster["ticket"], self._reach.cluster["key"]
                with contextlib.suppress(lines.BadLine):
                    line = self._called_for() if bridged else self._through_gateway()
                    line, self._bridged = dialing.show(line, ticket, secret, session=True), bridged
                    self._call(False)
                    return line
        raise lines.BadLine("the directory is out of reach")

    def _called_for(self) -> socket.socket:
        self._call(True)
        return self._offered(_RETRY_SECONDS)

    def _new_line(self) -> socket.socket:
        if not self._bridged:
            return self._through_gateway()
        self.session.tell({"type": "line"})
        return self._offered(_OPEN_SECONDS)

    def _through_gateway(self) -> socket.socket:
        for host in self._reach.cluster["gateways"]:
            with contextlib.suppress(lines.BadLine):
                return self.dialer.reach((host, lines.GATEWAY_PORT))
        raise lines.BadLine("no gateway can be reached")

    def _offered(self, seconds: float) -> socket.socket:
        try:
            return self._offers.get(timeout=seconds)
        except queue.Empty:
            raise lines.BadLine("the bridge has offered no line") from None
