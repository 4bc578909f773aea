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
from collections.abc import Callable, Iterator

from slurm_bridge.runner import linux, workers

_SOCKET, _CLOSED = socket.SOL_SOCKET, 7
_PIPE_BYTES, _SET_PIPE_SIZE = 1 << 20, 1031
# An account has room for only 64 pipes of that size, so idle connections hold none.
_SPARE_PIPES = 4
_pipes: list[tuple[int, int]] = []


def reset_on_close(connection: socket.socket, wanted: bool = True) -> None:
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", wanted, 0))


def resets_on_close(connection: socket.socket) -> bool:
    return bool(connection.getsockopt(_SOCKET, socket.SO_LINGER))


def relay(
    inner: socket.socket, line: socket.socket, sent: Callable[[], object] = lambda: None
) -> None:
    """Returns with both closed. It calls `sent` once `inner` has no more to say."""
    with inner, line:
        for end in (inner, line):
            end.settimeout(None)
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            # So that the death of this process cannot pass for the end of the data.
            reset_on_close(end)
        inward, outward = _Direction(line, inner), _Direction(inner, line)
        workers.run(inward.run, outward)
        outward.run(inward)
        sent()
        inward.ended.wait()


def is_closed(connection: socket.socket) -> bool:
    """Or has never been connected."""
    return connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 1)[0] == _CLOSED


class _Direction:
    def __init__(self, source: socket.socket, sink: socket.socket) -> None:
        self._source, self._sink = source, sink
        self.ended = threading.Event()
        # The source has gone with no end to its data, or the sink has.
        self._source_failed = self._sink_failed = False

    def run(self, opposite: _Direction) -> None:
        with contextlib.suppress(OSError):
            try:
                self._pass_on(opposite)
            finally:
                self.ended.set()

    def _pass_on(self, opposite: _Direction) -> None:
        readable = select.poll()
        readable.register(self._source, select.POLLIN)
        try:
            while readable.poll() and self._move():
                pass
        except _SinkError as error:
            # What the sink has sent before it went must still be passed on.
            self._sink_failed = error.errno != errno.EPIPE
            return
        except OSError:
            self._source_failed = True
        if self._source_failed or self._was_reset(opposite):
            self._source_failed = True
            self._sink.shutdown(socket.SHUT_RD)
        elif not opposite._source_failed:
            self._sink.shutdown(socket.SHUT_WR)
            reset_on_close(self._sink, False)

    def _was_reset(self, opposite: _Direction) -> bool:
        """The kernel tells only one thread of a reset, and to the other it looks like the end."""
        if is_closed(self._source) and not self._source.getsockopt(_SOCKET, socket.SO_ERROR):
            opposite.ended.wait(1)
        return opposite._sink_failed

    def _move(self) -> bool:
        """Return whether there may be more."""
        with _pipe() as (reading, writing):
            left = linux.splice(self._source.fileno(), writing, _PIPE_BYTES)
            if not left:
                return self._move_past_urgent_byte()
            try:
                while left:
                    left -= linux.splice(reading, self._sink.fileno(), left)
            except OSError as error:
                raise _SinkError(error.errno, error.strerror) from None
        return True

    def _move_past_urgent_byte(self) -> bool:
        """splice stops at one as it does at the end."""
        with contextlib.suppress(BlockingIOError):
            if not (data := self._source.recv(1, socket.MSG_DONTWAIT)):
                return False
            self._sink.sendall(data)
        return True


class _SinkError(OSError):
    pass


def keep_alive(line: socket.socket) -> None:
    """The other end's machine may vanish, and a pod's own keep-alives end at the relay."""
    line.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60)
    line.setsockopt(socket.IPPROTO_TCP, socket.TCP_KEEPINTVL, 30)


@contextlib.contextmanager
def _pipe() -> Iterator[tuple[int, int]]:
    try:
        pipe = _pipes.pop()
    except IndexError:
        pipe = os.pipe()
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe[1], _SET_PIPE_SIZE, _PIPE_BYTES)
    emptied = False
    try:
        yield pipe
        emptied = True
    finally:
        if emptied and len(_pipes) < _SPARE_PIPES:
            _pipes.append(pipe)
        else:
            for end in pipe:
                os.close(end)
