"""Connects to an address of the cluster: straight to its end, or else through the directory."""

from __future__ import annotations

import contextlib
import errno
import os
import socket
import time
from collections.abc import Callable

from slurm_bridge.runner.network import lines, relaying
from slurm_bridge.runner.network.lines import Address, Json
from slurm_bridge.runner.network.session import Session

# For a directory that restarts, or has not yet heard of a pod's start.
PATIENCE_SECONDS = 15
_RETRY_SECONDS = 0.1
_DIAL_SECONDS, _OUTSIDE_SECONDS = 0.5, 120
_UNREACHABLE_SECONDS = 20


class Dialer:
    def __init__(self, session: Session, line_to_directory: Callable[[], socket.socket]) -> None:
        self._session, self._line_to_directory = session, line_to_directory
        self._unreachable: dict[str, float] = {}

    def connect(self, question: Json, family: int = socket.AF_INET) -> socket.socket:
        """Raises OSError, with the errno that the program is to get."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            with contextlib.suppress(lines.BadLine):
                answer = self._session.ask({"type": "connect", **question})
                if "outside" in answer:
                    return dial(answer["outside"], family, _OUTSIDE_SECONDS)
                if "ticket" in answer:
                    return self._follow(answer, family)
                if answer["errno"] != errno.EAGAIN:
                    raise _error(answer["errno"])
            time.sleep(_RETRY_SECONDS)
        raise _error(errno.ETIMEDOUT)

    def reach(self, address: Address, family: int = socket.AF_INET) -> socket.socket:
        """Raises BadLine. A machine that gives no answer is not tried again for a while."""
        host, now = address[0], time.monotonic()
        if self._unreachable.get(host, 0) < now:
            try:
                line = dial(address, family, _DIAL_SECONDS)
                relaying.keep_alive(line)
                return line
            except ConnectionRefusedError:
                pass
            except OSError:
                self._unreachable[host] = now + _UNREACHABLE_SECONDS
        raise lines.BadLine(f"there is no way to {host}")

    def _follow(self, answer: Json, family: int) -> socket.socket:
        try:
            return show(self.reach(answer["at"], family), answer["ticket"], answer["secret"])
        except lines.BadLine:
            return show(self._line_to_directory(), answer["ticket"], answer["secret"])


def show(line: socket.socket, ticket: str, secret: str, *, session: bool = False) -> socket.socket:
    """Return the line, once its other end has accepted the ticket. It is closed otherwise."""
    try:
        number = lines.call(line, ticket, secret)
        if session:
            lines.meet_challenge(line, secret)
    except OSError as error:
        line.close()
        raise lines.BadLine(str(error)) from None
    if number:
        line.close()
        raise _error(number)
    return line


def dial(address: Address, family: int, seconds: float) -> socket.socket:
    host, port = address
    family = socket.AF_INET6 if ":" in host else family
    line = socket.socket(family)
    try:
        line.settimeout(seconds)
        line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        line.connect((spelled(host, family).encode(), port))
    except OSError:
        line.close()
        raise
    return line


def spelled(host: str, family: int) -> str:
    """Java, among others, reaches IPv4 addresses through IPv6 sockets."""
    return f"::ffff:{host}" if family == socket.AF_INET6 and ":" not in host else host


def _error(number: int) -> OSError:
    return OSError(number, os.strerror(number))
