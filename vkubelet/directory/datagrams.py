"""Sends one pod's datagrams into the cluster from this process, and passes the answers back."""

import asyncio
import contextlib
import dataclasses
import socket
from collections.abc import Callable

from slurm_bridge.runner.network import datagrams
from slurm_bridge.runner.network.lines import Address
from slurm_bridge.runner.network.reach import DNS_PORT

_MAX_FLOWS = 64
_IDLE_SECONDS, _DNS_SECONDS = 120, 5


@dataclasses.dataclass
class _Flow:
    socket: socket.socket
    to: Address
    expiry: asyncio.TimerHandle


class Flows:
    def __init__(self, answer: Callable[[int, bytes], None]) -> None:
        self._answer, self._loop = answer, asyncio.get_running_loop()
        self._flows: dict[int, _Flow] = {}

    def endpoint(self, number: int) -> Address | None:
        return self._flows[number].to if number in self._flows else None

    def send(self, number: int, to: Address, data: bytes) -> None:
        if self.endpoint(number) not in (None, to):
            self._end(number)
        if flow := self._flows.pop(number, None):
            flow.expiry.cancel()
        elif len(self._flows) >= _MAX_FLOWS:
            self._end(next(iter(self._flows)))
        own = flow.socket if flow else self._open(number)
        seconds = _DNS_SECONDS if to[1] == DNS_PORT else _IDLE_SECONDS
        self._flows[number] = _Flow(own, to, self._loop.call_later(seconds, self._end, number))
        with contextlib.suppress(OSError):
            if not flow:
                own.connect(to)
            own.send(data)

    def close(self) -> None:
        for number in list(self._flows):
            self._end(number)

    def _open(self, number: int) -> socket.socket:
        def read() -> None:
            try:
                self._answer(number, own.recv(datagrams.MAX_BYTES))
            except BlockingIOError:
                pass
            except OSError:
                self._end(number)

        own = socket.socket(type=socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._loop.add_reader(own, read)
        return own

    def _end(self, number: int) -> None:
        flow = self._flows.pop(number)
        flow.expiry.cancel()
        self._loop.remove_reader(flow.socket)
        flow.socket.close()
