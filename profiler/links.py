"""Measures the TCP path between two hosts, one of which listens."""

from __future__ import annotations

import contextlib
import hmac
import socket
import struct
import threading
import time
from collections.abc import Callable

from profiler.values import Json

PORT = 6852
TOKEN_BYTES = 32
_PINGS = 50
_BULK_SECONDS = 0.1
_TIMEOUT = 3
_CHUNK = 1 << 20
_PING, _BULK, _REFUSED = b"p", b"b", b"n"
_RECEIPT = struct.Struct("!Qd")


class Listener:
    """Answers those that have the token. It takes no bulk data while `is_busy` says so."""

    def __init__(self, address: str, port: int, token: bytes, is_busy: Callable[[], bool]) -> None:
        family = socket.AF_INET6 if ":" in address else socket.AF_INET
        self._socket = socket.create_server((address, port), family=family)
        self.port: int = self._socket.getsockname()[1]
        self._token, self._is_busy = token, is_busy
        threading.Thread(target=self._serve, daemon=True).start()

    def close(self) -> None:
        self._socket.shutdown(socket.SHUT_RDWR)
        self._socket.close()

    def _serve(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                link, _ = self._socket.accept()
                with link, contextlib.suppress(OSError):
                    self._answer(_tuned(link))

    def _answer(self, link: socket.socket) -> None:
        if not hmac.compare_digest(_receive(link, TOKEN_BYTES), self._token):
            return
        while (word := link.recv(1)) == _PING:
            link.sendall(_PING)
        if word != _BULK or self._is_busy():
            link.sendall(_REFUSED)
            return
        link.sendall(_BULK)
        buffer, total = bytearray(_CHUNK), 0
        link.recv_into(buffer)
        began = time.monotonic()
        while size := link.recv_into(buffer):
            total += size
        link.sendall(_RECEIPT.pack(total, time.monotonic() - began))


def measure(address: str, port: int, token: bytes, *, bulk: bool) -> Json:
    """The least round trip in microseconds and, if both ends are free, one stream's Gbit/s."""
    with _tuned(socket.create_connection((address, port), _TIMEOUT)) as link:
        link.sendall(token)
        trips = []
        for _ in range(_PINGS):
            began = time.perf_counter()
            link.sendall(_PING)
            _receive(link, 1)
            trips.append(time.perf_counter() - began)
        found = {"latency": min(trips) * 1e6}
        if bulk:
            link.sendall(_BULK)
            if _receive(link, 1) == _BULK:
                found["bandwidth"] = _flood(link)
        return found


def _flood(link: socket.socket) -> float:
    data, deadline = bytes(_CHUNK), time.monotonic() + _BULK_SECONDS
    link.sendall(data)
    link.sendall(data)
    while time.monotonic() < deadline:
        link.sendall(data)
    link.shutdown(socket.SHUT_WR)
    total, seconds = _RECEIPT.unpack(_receive(link, _RECEIPT.size))
    return float(8 * total / seconds / 1e9)


def _tuned(link: socket.socket) -> socket.socket:
    link.settimeout(_TIMEOUT)
    link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return link


def _receive(link: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := link.recv(size - len(data))):
            raise ConnectionError("the other host closed the connection")
        data += more
    return data
