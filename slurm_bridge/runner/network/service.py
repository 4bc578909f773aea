"""The process that keeps a pod's network, and answers its calls. It ends with its runner."""

from __future__ import annotations

import contextlib
import functools
import io
import json
import os
import socket
import threading
from collections.abc import Callable

from slurm_bridge.runner import linux, renames, seccomp, shapes, threads, workers
from slurm_bridge.runner.network import answering, lines, relaying, sysctls
from slurm_bridge.runner.network.calls import Calls
from slurm_bridge.runner.network.datagrams import Datagrams
from slurm_bridge.runner.network.guard import Guard
from slurm_bridge.runner.network.namespace import Namespace
from slurm_bridge.runner.network.reach import Reach
from slurm_bridge.runner.network.stand_ins import StandIns
from slurm_bridge.runner.network.tun import Tun
from slurm_bridge.runner.network.uplink import Uplink
from slurm_bridge.runner.users import switching
from slurm_bridge.runner.users.identities import Identity

MAX_CONNECTIONS = 4096
_LAST_WORDS_SECONDS = 5


class Service:
    def __init__(self, runner: socket.socket, reach: Reach, own: shapes.Workload | None) -> None:
        """`own` is a pod that is to have namespaces. Raises OSError if the node allows none."""
        self._runner, self._reach, self._address = runner, reach, reach.address
        asked, applied = own.get("sysctls", {}) if own else {}, []
        if own:
            linux.enter_own_users()
            with contextlib.suppress(OSError):
                applied = [] if own.get("hostIPC", True) else sysctls.enter_own_ipc(asked)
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
        self.facts: shapes.Json = {"port": listener.getsockname()[1]}
        if self._namespace:
            self._read_datagrams(self._namespace)
            self.facts["namespace"] = self._namespace.descriptor
            self.facts["sysctls"] = applied + sysctls.set_in(self._namespace, asked)

    def serve(self) -> None:
        _take_orders(self._runner, self._obey)
        with self._sent:
            self._sent.wait_for(lambda: not self._unsent, _LAST_WORDS_SECONDS)

    def _obey(self, order: lines.Json, descriptors: list[int]) -> None:
        if order["type"] == "filter":
            workers.run(self._calls.serve, io.FileIO(descriptors[0]), _Container(order).answer)
        elif order["type"] == "line":
            workers.run(self._take_bridged, socket.socket(fileno=descriptors[0]))
        elif order["type"] in ("socket", "dial"):
            workers.run(self._lend, order, socket.socket(fileno=descriptors[0]))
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

    def _lend(self, order: lines.Json, asker: socket.socket) -> None:
        """For a probe or a hook: a new socket in the pod, or a connection into the cluster."""
        with contextlib.suppress(OSError), asker:
            if self._namespace and order["type"] == "socket":
                new = self._namespace.run(lambda: socket.socket(order["family"]))
            elif self._reach.is_in_cluster(order["to"][0]):
                new = self._uplink.dialer.connect({"to": order["to"]})
            else:
                return
            with new:
                socket.send_fds(asker, [b"."], [new.fileno()])

    def _hear(self, news: lines.Json) -> None:
        if "ranges" in news:
            self._reach.widen(news["ranges"])
        else:
            self._datagrams.hear(news)

    def _call(self, calling: bool) -> None:
        self._runner.send(json.dumps({"calling": calling}).encode())


class _Container:
    """Answers one filter's calls about users and files."""

    def __init__(self, order: lines.Json) -> None:
        self._users = order["identity"] and switching.Switcher(Identity(*order["identity"]))

    def answer(self, call: seccomp.Stopped) -> bool:
        if call.name in renames.RULES:
            renames.answer(call)
        elif call.name in switching.CALLS:
            self._users.answer(call)
        else:
            return False
        return True

    def serve(self, listener: io.FileIO) -> None:
        for call in seccomp.calls(listener):
            self.answer(call)


def main(runner: socket.socket, reach: Reach | None, own: shapes.Workload | None) -> None:
    """With no `reach`, the pod is no part of the cluster's network."""
    try:
        service = Service(runner, reach, own) if reach else None
        if not service:
            _require_seccomp()
    except OSError as error:
        runner.send(json.dumps({"error": str(error)}).encode())
        os._exit(1)
    runner.send(json.dumps(service.facts if service else {}).encode())
    if service:
        service.serve()
    else:
        _take_orders(runner, lambda x, fds: workers.run(_Container(x).serve, io.FileIO(fds[0])))


def _take_orders(runner: socket.socket, obey: Callable[[lines.Json, list[int]], None]) -> None:
    while (received := socket.recv_fds(runner, lines.MAX_MESSAGE, 1))[0]:
        # Either means that the account has no threads or descriptors to spare.
        with contextlib.suppress(OSError, IndexError):
            obey(json.loads(received[0]), received[1])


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
