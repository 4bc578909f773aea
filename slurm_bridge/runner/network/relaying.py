"""Joins two connections. Their data stays in the kernel, and a failure of one resets the other."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import select
import socket
import struct
import threading
import time
from collections.abc import Callable

from slurm_bridge.runner import linux
from slurm_bridge.runner.network import lines, workers

_PIPE_BYTES, _SET_PIPE_SIZE = 1 << 20, 1031
# An account has room for only 64 pipes of that size, so idle connections hold none.
_SPARE_PIPES = 4
_pipes: list[tuple[int, int]] = []


def reset_on_close(connection: socket.socket, wanted: bool = True) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", wanted, 0))


def relay(
    inner: socket.socket, line: socket.socket, sent: Callable[[], object] = lambda: None
) -> None:
    """Returns with both closed. It calls `sent` once `inner` has no more to say."""
    failed, ended = threading.Event(), threading.Semaphore(0)

    def pass_on(source: socket.socket, sink: socket.socket) -> None:
        try:
            _pump(source, sink)
            if not failed.is_set():
                sink.shutdown(socket.SHUT_WR)
                reset_on_close(sink, False)
        except OSError:
            # What `sink` has sent before it closed must still be passed on.
            if source.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == linux.TCP_CLOSED:
                failed.set()
                with contextlib.suppress(OSError):
                    sink.shutdown(socket.SHUT_RD)
        finally:
            ended.release()

    with inner, line:
        for end in (inner, line):
            end.settimeout(None)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # So that the death of this process cannot pass for the end of the data.
            reset_on_close(end)
        workers.run(pass_on, line, inner)
        pass_on(inner, line)
        sent()
        for _ in range(2):
            ended.acquire()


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
        with contextlib.suppress(OSError), line:
            line.settimeout(lines.HANDSHAKE_SECONDS)
            keep_alive(line)
            handle(line)
        places.release()

    while places.acquire():
        try:
            workers.run(attend, listener.accept()[0])
        except (OSError, RuntimeError):  # There are no descriptors or threads left.
            places.release()
            time.sleep(0.1)


def keep_alive(line: socket.socket) -> None:
    """The other end's machine may vanish, and a pod's own keep-alives end at the relay."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 30)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    readable = select.poll()
    readable.register(source, select.POLLIN)
    while readable.poll():
        pipe = _take_pipe()
        try:
            left = count = linux.splice(source.fileno(), pipe[1], _PIPE_BYTES)
            while left:
                left -= linux.splice(pipe[0], sink.fileno(), left)
        except OSError:
            _close(pipe)
            raise
        (_pipes.append if len(_pipes) < _SPARE_PIPES else _close)(pipe)
        if not count:
            return


def _take_pipe() -> tuple[int, int]:
    with contextlib.suppress(IndexError):
        return _pipes.pop()
    pipe = os.pipe()
    with contextlib.suppress(OSError):
        fcntl.fcntl(pipe[1], _SET_PIPE_SIZE, _PIPE_BYTES)
    return pipe


def _close(pipe: tuple[int, int]) -> None:
    for end in pipe:
        os.close(end)
