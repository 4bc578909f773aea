"""What a channel can open: `kubectl exec`, `attach`, `port-forward`, and a line of the network."""

from __future__ import annotations

import contextlib
import functools
import signal
import socket
import threading
from collections.abc import Callable

from slurm_bridge.runner import frames, shapes, threads
from slurm_bridge.runner.access.tunnels import Channel
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.network import relaying
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.processes import Process, Streams

_CONNECT_SECONDS = 10


def handle(
    find: Callable[[str], Run | None], network: PodNetwork, channel: Channel, request: shapes.Json
) -> int:
    if request["type"] == "forward":
        return _forward(channel, request["port"], network)
    if request["type"] == "line":
        return _carry_line(channel, network)
    run = find(request["container"])
    if run is None:
        raise StartError(f'container not found ("{request["container"]}")')
    return (_execute if request["type"] == "exec" else _attach)(channel, request, run)


def _execute(channel: Channel, request: shapes.Json, run: Run) -> int:
    process = run.execute(request["command"], Streams(request["stdin"], request["tty"], True))
    channel.send(frames.OPEN)

    def feed() -> None:
        _feed(channel, process, may_end=True)
        if request["tty"]:
            process.signal(signal.SIGHUP, group=True)

    threads.start(feed)
    sinks = (functools.partial(channel.send, kind) for kind in (frames.DATA, frames.STDERR))
    return process.finish(*sinks)


def _attach(channel: Channel, request: shapes.Json, run: Run) -> int:
    def feed() -> None:
        _feed(channel, run.process, may_end=request["stdin"] and run.spec["stdinOnce"])
        over.set()

    over = threading.Event()
    channel.send(frames.OPEN)
    run.console.listeners.append(channel.send)
    run.when_ended(over.set)
    threads.start(feed)
    over.wait()
    run.console.listeners.remove(channel.send)
    return 0


def _feed(channel: Channel, process: Process, *, may_end: bool) -> None:
    for frame in channel.incoming():
        if frame.kind == frames.DATA:
            process.write(frame.data)
        elif frame.kind == frames.RESIZE:
            process.resize(*frames.SIZE.unpack(frame.data))
        elif may_end:
            process.end_input()
    if may_end:
        process.end_input()


def _forward(channel: Channel, port: int, network: PodNetwork) -> int:
    with _connect(port, network) as peer:
        _carry(channel, peer)
    return 0


def _carry_line(channel: Channel, network: PodNetwork) -> int:
    """Over TCP, which unlike a pair of local sockets can tell a failure from an end."""
    listener = socket.create_server(("127.0.0.1", 0))
    with listener, socket.create_connection(listener.getsockname()) as theirs:
        while (accepted := listener.accept())[1] != theirs.getsockname():
            accepted[0].close()
        network.take_line(theirs)
    with accepted[0] as peer:
        relaying.reset_on_close(peer)
        feeding = _carry(channel, peer)
        # If the other thread was told of a reset, it has looked like the end to this one.
        if relaying.is_closed(peer) and relaying.resets_on_close(peer):
            raise ConnectionResetError("the connection was reset")
        channel.send(frames.END_OF_DATA)
        feeding.join()
    return 0


def _carry(channel: Channel, peer: socket.socket) -> threading.Thread:
    """Until the peer has no more to say. The thread goes on until the channel has none."""

    def feed() -> None:
        with contextlib.suppress(OSError):
            for frame in channel.incoming():
                if frame.kind == frames.DATA:
                    peer.sendall(frame.data)
                else:
                    relaying.reset_on_close(peer, False)
                    peer.shutdown(socket.SHUT_WR)
            peer.shutdown(socket.SHUT_RD)

    peer.settimeout(None)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    channel.send(frames.OPEN)
    feeding = threads.start(feed)
    while not channel.closed and (data := peer.recv(frames.MAX_DATA)):
        channel.send(frames.DATA, data)
    return feeding


def _connect(port: int, network: PodNetwork) -> socket.socket:
    for host in ("127.0.0.1", "::1"):
        with contextlib.suppress(OSError):
            return network.connect_inside(host, port, _CONNECT_SECONDS)
    try:
        return network.connect_inside(network.address, port, _CONNECT_SECONDS)
    except OSError as error:
        raise OSError(f"failed to connect to localhost:{port}: {error.strerror or error}") from None
