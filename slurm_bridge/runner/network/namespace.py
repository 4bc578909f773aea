"""A new network namespace. One thread lives in it, so that the others keep the node's."""

from __future__ import annotations

import contextlib
import functools
import os
import queue
import socket
from collections.abc import Callable
from typing import Any, TypeVar

from slurm_bridge.runner import linux, threads
from slurm_bridge.runner.network import lines, netlink

T = TypeVar("T")

_CONNECT_SECONDS = 8
_PORT_AT_CONNECT = 24


class Namespace:
    def __init__(self) -> None:
        self._work: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        threads.start(self._serve)
        self.run(functools.partial(linux.unshare, linux.NEW_NETWORK))
        self.descriptor = self.run(lambda: os.open("/proc/thread-self/ns/net", os.O_RDONLY))
        self.run(lambda: netlink.raise_link("lo"))
        # Its connections stay on this machine, where BBR's pacing would halve their speed.
        with contextlib.suppress(OSError):
            self.set("ipv4/tcp_congestion_control", "reno")
            self.set("ipv4/tcp_tw_reuse", 1)

    def run(self, work: Callable[[], T]) -> T:
        outcomes: queue.SimpleQueue[Any] = queue.SimpleQueue()

        def attempt() -> None:
            try:
                outcomes.put(work())
            except OSError as error:
                outcomes.put(error)

        self._work.put(attempt)
        if isinstance(outcome := outcomes.get(), OSError):
            raise outcome
        result: T = outcome
        return result

    def set(self, name: str, value: int | str) -> None:
        def write() -> None:
            with open(f"/proc/sys/net/{name}", "w") as file:
                file.write(str(value))

        self.run(write)

    def connect(self, source: str, destination: lines.Address, mark: int = 0) -> socket.socket:
        """From any address, so that the pod sees who has really called."""
        with contextlib.ExitStack() as on_failure:
            inner = on_failure.enter_context(self.run(socket.socket))
            inner.setsockopt(socket.IPPROTO_IP, socket.IP_TRANSPARENT, 1)
            # Or one caller's ended connections would use up its ports.
            inner.setsockopt(socket.IPPROTO_IP, _PORT_AT_CONNECT, 1)
            if mark:
                inner.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, mark)
            inner.settimeout(_CONNECT_SECONDS)
            inner.bind((source, 0))
            inner.connect(destination)
            on_failure.pop_all()
        return inner

    def _serve(self) -> None:
        while True:
            self._work.get()()
