"""The runner's end of a tunnel: a thread reads the frames, and each channel has its own."""

from __future__ import annotations

import contextlib
import json
import queue
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from slurm_bridge.runner import frames, threads
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.frames import Frame

# A client that reads nothing for this long is dropped, as it would hold up the container.
_STALL_SECONDS = 600


class Channel:
    def __init__(self, number: int, write: Callable[[Frame], None]) -> None:
        self.closed = False
        self._number, self._write = number, write
        self._inbox: queue.SimpleQueue[Frame | None] = queue.SimpleQueue()
        self._credit = frames.WINDOW
        self._credited = threading.Condition()

    def send(self, kind: int, data: bytes = b"") -> None:
        """Waits for the client to read. Once it has gone, data is dropped."""
        with self._credited:
            if not self._credited.wait_for(lambda: self._credit > 0 or self.closed, _STALL_SECONDS):
                self.close()
            self._credit -= len(data)
        if not self.closed:
            self._write(Frame(kind, self._number, data))

    def incoming(self) -> Iterator[Frame]:
        read = 0
        for frame in iter(self._inbox.get, None):
            yield frame
            if (read := read + len(frame.data)) >= frames.CREDIT_STEP:
                self._write(Frame(frames.CREDIT, self._number, frames.COUNT.pack(read)))
                read = 0

    def deliver(self, frame: Frame) -> None:
        if frame.kind == frames.CLOSE:
            self.close()
        elif frame.kind == frames.CREDIT:
            with self._credited:
                self._credit += frames.COUNT.unpack(frame.data)[0]
                self._credited.notify_all()
        else:
            self._inbox.put(frame)

    def close(self) -> None:
        with self._credited:
            self.closed = True
            self._credited.notify_all()
        self._inbox.put(None)


class Tunnel:
    def __init__(self, peer: socket.socket, handle: Callable[[Channel, Any], int]) -> None:
        self._channels: dict[int, Channel] = {}
        self._peer, self._handle = peer, handle
        self._writing = threading.Lock()
        self._workers: weakref.WeakValueDictionary[int, threading.Thread]
        self._workers = weakref.WeakValueDictionary()
        self._over = threading.Event()

    def serve(self) -> None:
        decoder = frames.Decoder()
        with self._peer, contextlib.suppress(OSError, ValueError):
            self._peer.sendall(frames.GREETING)
            while data := self._peer.recv(1 << 18):
                for frame in decoder.feed(data):
                    self._dispatch(frame)
        for channel in list(self._channels.values()):
            channel.close()
        self._over.set()

    def finish(self, deadline: float) -> None:
        for worker in list(self._workers.values()):
            worker.join(max(0, deadline - time.monotonic()))
        with contextlib.suppress(OSError):
            self._peer.shutdown(socket.SHUT_WR)
        self._over.wait(max(0, deadline - time.monotonic()))

    def _dispatch(self, frame: Frame) -> None:
        if frame.kind == frames.OPEN:
            self._channels[frame.channel] = Channel(frame.channel, self._write)
            self._workers[frame.channel] = threads.start(self._run, frame)
        elif channel := self._channels.get(frame.channel):
            channel.deliver(frame)

    def _run(self, opening: Frame) -> None:
        channel = self._channels[opening.channel]
        result: dict[str, Any] = {"error": "the runner failed; its output has the cause"}
        try:
            result = {"code": self._handle(channel, json.loads(opening.data))}
        except (StartError, OSError) as error:
            result = {"error": str(error)}
        finally:
            if channel.closed:
                result = {"error": "the client stopped reading"}
            self._write(Frame(frames.CLOSE, opening.channel, json.dumps(result).encode()))
            channel.close()
            del self._channels[opening.channel]

    def _write(self, frame: Frame) -> None:
        with self._writing, contextlib.suppress(OSError):
            self._peer.sendall(frame.encode())
