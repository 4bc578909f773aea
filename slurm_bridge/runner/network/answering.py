"""Takes lines at a port, and connects those that have a good ticket."""

from __future__ import annotations

import contextlib
import errno
import socket
import threading
import time
from collections.abc import Callable

from slurm_bridge.runner import workers
from slurm_bridge.runner.network import lines, relaying


def answer(
    line: socket.socket,
    call: lines.Call,
    key: str,
    connect: Callable[[lines.Json], socket.socket],
) -> socket.socket | None:
    """Connect to the pod that a ticket names, and tell the caller how that went."""
    call.verify(key)
    if time.time() > call.ticket["until"]:
        raise lines.BadLine("the ticket has expired")
    try:
        inner = connect(call.ticket)
    except OSError as error:
        line.sendall(call.answer(error.errno or errno.ETIMEDOUT))
        return None
    line.sendall(call.answer())
    return inner


def serve(listener: socket.socket, handle: Callable[[socket.socket], None], most: int) -> None:
    places = threading.Semaphore(most)

    def attend(line: socket.socket) -> None:
        with contextlib.ExitStack() as stack, contextlib.suppress(OSError), line:
            stack.callback(places.release)
            line.settimeout(lines.HANDSHAKE_SECONDS)
            relaying.keep_alive(line)
            handle(line)

    while places.acquire():
        try:
            workers.run(attend, listener.accept()[0])
        except OSError:  # There are no descriptors or threads left.
            places.release()
            time.sleep(0.1)
