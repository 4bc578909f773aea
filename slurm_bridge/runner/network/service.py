"""The process that keeps a pod's network. It ends when the runner closes its socket."""

from __future__ import annotations

import contextlib
import functools
import json
import os
import socket
import threading

from slurm_bridge.runner import linux, threads
from slurm_bridge.runner.network import answering, lines, relaying, seccomp, workers
from slurm_bridge.runner.network.calls import Calls
from slurm_bridge.runner.network.datagrams import Datagrams
from slurm_bridge.runner.network.guard import Guard
from slurm_bridge.runner.network.namespace import Namespace
from slurm_bridge.runner.network.reach import Reach
from slurm_bridge.runner.network.stand_ins import StandIns
from slurm_bridge.runner.network.tun import Tun
from slurm_bridge.runner.network.uplink import Uplink

MAX_CONNECTIONS = 4096
_LAST_WORDS_SECONDS = 5


class Service:
    def __init__(self, runner: socket.socket, reach: Reach, *, own: bool) -> None:
        """Raises OSError for what the node does not allow."""
        self._runner, self._reach, self._address = runner, reach, reach.address
        if own:
            linux.enter_own_users()
        self._namespace = Namespace() if own else None
        _require_seccomp()
        linux.allow_all_files()
        self._uplink = Uplink(self._reach, self._hear, self._call)
        self._datagrams = Datagrams(self._reach, self._uplink.session.tell)
        stand_ins = None if own else StandIns(self._datagrams)
        self._guard = Guard(reach.addresses, reach.cluster["admitted"])
        self._calls = Calls(reach, self._uplink.dialer, self._relay, self._guard, stand_ins)
        self._unsent: set[socket.socket] = set()
        self._sent = threading.Condition()
        listener = socket.create_server(("", 0), backlog=MAX_CONNECTIONS)
        threads.start(answering.serve, listener, self._take, MAX_CONNECTIONS)
        self.facts = {"port": listener.getsockname()[1]}
        if self._namespace:
            self._read_datagrams(self._namespace)
            self.facts["namespace"] = self._namespace.descriptor

    def serve(self) -> None:
        while True:
            data, descriptors, _, _ = socket.recv_fds(self._runner, lines.MAX_MESSAGE, 1)
            if not data:
                break
            # Either means that the account has no threads or descriptors to spare.
            with contextlib.suppress(OSError, IndexError):
                self._obey(json.loads(data), descriptors)
        with self._sent:
            self._sent.wait_for(lambda: not self._unsent, _LAST_WORDS_SECONDS)

    def _obey(self, order: lines.Json, descriptors: list[int]) -> None:
        if order["type"] == "filter":
            workers.run(self._calls.serve, os.fdopen(descriptors[0], "rb", 0))
        elif order["type"] == "line":
            workers.run(self._take_bridged, socket.socket(fileno=descriptors[0]))
        elif order["type"] == "socket":
            self._lend_socket(order["family"], socket.socket(fileno=descriptors[0]))
        else:
            self._reach.update(order["cluster"])
            self._guard.update(order["cluster"]["admitted"])

    def _read_datagrams(self, namespace: Namespace) -> None:
        tun = Tun(namespace, self._address)

        def read() -> None:
            if packet := tun.receive():
                answer = functools.partial(tun.answer, packet)
                self._datagrams.send(packet.source, packet.destination, packet.rest, answer)

        self._datagrams.watch(tun.descriptor, read)

    def _take(self, line: socket.socket, first: lines.Json | None = None) -> None:
        def connect(ticket: lines.Json) -> socket.socket:
            if self._namespace is None:
                return self._guard.connect(ticket["to"][1])
            return self._namespace.connect(ticket["source"], (self._address, ticket["to"][1]))

        call = lines.Call(first or lines.receive(line))
        if inner := answering.answer(line, call, self._reach.cluster["key"], connect):
            self._relay(inner, line)

    def _take_bridged(self, line: socket.socket) -> None:
        with contextlib.suppress(OSError), line:
            # Any other message may be a caller's, which the directory has only passed on.
            if (first := lines.receive(line)) == lines.OFFER:
                self._uplink.offer(line.dup())
            else:
                self._take(line, first)

    def _relay(self, inner: socket.socket, line: socket.socket) -> None:
        """A pod may end the moment that it has written its last byte."""

        def sent() -> None:
            with self._sent:
                self._unsent.discard(inner)
                self._sent.notify()

        self._unsent.add(inner)
        try:
            relaying.relay(inner, line, sent)
        finally:
            sent()

    def _lend_socket(self, family: int, asker: socket.socket) -> None:
        assert self._namespace
        with contextlib.suppress(OSError), asker:
            new = self._namespace.run(lambda: socket.socket(family))
            with new:
                socket.send_fds(asker, [b"."], [new.fileno()])

    def _hear(self, news: lines.Json) -> None:
        if "ranges" in news:
            self._reach.widen(news["ranges"])
        else:
            self._datagrams.hear(news)

    def _call(self, calling: bool) -> None:
        self._runner.send(json.dumps({"calling": calling}).encode())


def main(runner: socket.socket, reach: Reach, *, own: bool) -> None:
    try:
        service = Service(runner, reach, own=own)
    except OSError as error:
        runner.send(json.dumps({"error": str(error)}).encode())
        os._exit(1)
    runner.send(json.dumps(service.facts).encode())
    service.serve()


def _require_seccomp() -> None:
    failures: list[OSError] = []

    def attempt() -> None:
        try:
            seccomp.require_support()
        except OSError as error:
            failures.append(error)

    threads.start(attempt).join()
    if failures:
        raise failures[0]
