"""The runner's side of a pod's network. It gives the pod the most that the node allows."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import socket
from collections.abc import Callable, Sequence

from slurm_bridge.runner import linux, processes, seccomp, shapes, threads
from slurm_bridge.runner.network import filters
from slurm_bridge.runner.network.ports import Reservation
from slurm_bridge.runner.users.identities import Identity

_MESSAGE_BYTES = 4096


class PodNetwork:
    def __init__(
        self, workload: shapes.Workload, node: str, gang: Sequence[str], resolvers: list[str]
    ) -> None:
        """The addresses are the node's, those of the pod's gang, and the node's name servers."""
        plan = workload.get("network") or {"address": "", "ports": [], "cluster": None}
        self.address, self.own, self._resolvers = node, False, resolvers
        # None, unless the pod is part of its cluster's network.
        self.cluster: shapes.Cluster | None = None
        # What the pod lacks, and why.
        self.shortfall = ""
        self._pid, self._facts = 0, shapes.Json()
        self._service: socket.socket | None = None
        # Why the containers' calls cannot be answered, if they cannot.
        self.unanswered = ""
        cluster = plan["cluster"]
        if cluster and plan["address"] and self._start(cluster, [plan["address"]], workload):
            self.address, self.own = plan["address"], True
        elif workload["modules"] is None:
            self._start(cluster, [node, *gang], None)
        asked = workload.get("sysctls", {})
        self.ignored_sysctls = [x for x in asked if x not in self._facts.get("sysctls", ())]
        self.ports = Reservation([] if self.own else plan["ports"])

    @property
    def port(self) -> int:
        """Where the node takes lines for the pod."""
        return int(self._facts.get("port", 0))

    @property
    def descriptors(self) -> list[int]:
        """Those that `watch_calls` needs."""
        return [self._service.fileno()] if self._service else []

    def namespaces(self, *, with_network: bool = True) -> list[str]:
        if not self.own:
            return []
        users, ipc = (f"/proc/{self._pid}/ns/{kind}" for kind in ("user", "ipc"))
        if not with_network:
            return [users]
        # The account has no right to join its node's, even though it is in that.
        own_ipc = [ipc] if os.readlink(ipc) != os.readlink("/proc/self/ns/ipc") else []
        return [users, f"/proc/{self._pid}/fd/{self._facts['namespace']}", *own_ipc]

    def follow(self, on_call: Callable[[bool], None], on_loss: Callable[[], None]) -> None:
        def listen(service: socket.socket) -> None:
            with contextlib.suppress(OSError):
                while data := service.recv(_MESSAGE_BYTES):
                    on_call(json.loads(data)["calling"])
            on_loss()

        if self._service:
            threads.start(listen, self._service)

    def update(self, workload: shapes.Workload) -> None:
        cluster = workload["network"]["cluster"] if "network" in workload else None
        if cluster and self.cluster and cluster != self.cluster:
            self.cluster = cluster
            self._order({"type": "update", "cluster": cluster})

    @property
    def rules(self) -> seccomp.Rules:
        return filters.rules(own_network=self.own) if self.cluster else {}

    def answer_calls(self, listener: int, identity: Identity | None = None) -> None:
        self._order({"type": "filter", "identity": identity}, listener)
        os.close(listener)

    def watch_calls(self, rules: seccomp.Rules, identity: Identity | None) -> None:
        """In a process that is about to become the pod's. `rules` add to the network's."""
        if self._service:
            self.answer_calls(seccomp.install(self.rules | rules), identity)
            self._service.close()

    def take_line(self, line: socket.socket) -> None:
        self._order({"type": "line"}, line.fileno())

    def connect(self, host: str, port: int, seconds: float) -> socket.socket:
        """From the node, as a kubelet does, unless it is to an address of the cluster."""
        if self.own and host == self.address:
            return self.connect_inside(host, port, seconds)
        if self.cluster and host != self.address:
            line = self._borrow({"type": "dial", "to": [host, port]}, seconds)
            if line:
                return line
        return socket.create_connection((host, port), seconds)

    def connect_inside(self, host: str, port: int, seconds: float) -> socket.socket:
        if not self.own:
            return socket.create_connection((host, port), seconds)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        if not (inner := self._borrow({"type": "socket", "family": family}, seconds)):
            raise OSError("the pod's network has no such socket")
        with contextlib.ExitStack() as on_failure:
            on_failure.enter_context(inner)
            inner.connect((host, port))
            on_failure.pop_all()
        return inner

    def close(self) -> None:
        """Once the last that the pod has written is on its way."""
        if self._service:
            self._service.shutdown(socket.SHUT_WR)
            os.waitpid(self._pid, 0)

    def _borrow(self, order: shapes.Json, seconds: float) -> socket.socket | None:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                self._order(order, theirs.fileno())
            ours.settimeout(seconds)
            if not (lent := socket.recv_fds(ours, 1, 1)[1]):
                return None
        found = socket.socket(fileno=lent[0])
        found.settimeout(seconds)
        return found

    def _order(self, order: shapes.Json, *descriptors: int) -> None:
        if self._service is None or not (self.cluster or order["type"] == "filter"):
            raise OSError("the pod is not part of the cluster's network")
        socket.send_fds(self._service, [json.dumps(order).encode()], descriptors)

    def _start(
        self, cluster: shapes.Cluster | None, addresses: list[str], own: shapes.Workload | None
    ) -> bool:
        # Loaded only now, as the relay of `kubectl exec` and a pod with no container need neither.
        from slurm_bridge.runner.network import reach, service

        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if (pid := os.fork()) == 0:
            try:
                # A finalizer would close a descriptor whose number has been used again.
                gc.freeze()
                processes.close_others(theirs.fileno())
                linux.name_process("sluice-network")
                places = reach.Reach(cluster, addresses, self._resolvers) if cluster else None
                service.main(theirs, places, own)
            finally:
                os._exit(0)
        theirs.close()
        facts = json.loads(ours.recv(_MESSAGE_BYTES) or b'{"error": "its process has ended"}')
        if "error" not in facts:
            self._service, self._pid, self._facts, self.cluster = ours, pid, facts, cluster
            return True
        ours.close()
        os.waitpid(pid, 0)
        lack = "an address of its own" if own else "the cluster's names and Services"
        cause, self.unanswered = facts["error"], "" if own else facts["error"]
        if cluster:
            self.shortfall = f"The pod runs on its node's network, without {lack}: {cause}."
        return False
