"""The runner's side of a pod's network. It gives the pod the most that the node allows."""

from __future__ import annotations

import contextlib
import gc
import json
import os
import socket
from collections.abc import Callable, Sequence

from slurm_bridge.runner import linux, processes, shapes, threads
from slurm_bridge.runner.network.ports import Reservation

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
        self._pid, self._facts = 0, dict[str, int]()
        self._service: socket.socket | None = None
        if cluster := plan["cluster"]:
            if plan["address"] and self._start(cluster, [plan["address"]], own=True):
                self.address, self.own = plan["address"], True
            else:
                self._start(cluster, [node, *gang], own=False)
        self.ports = Reservation([] if self.own else plan["ports"])

    @property
    def port(self) -> int:
        """Where the node takes lines for the pod."""
        return self._facts.get("port", 0)

    @property
    def descriptors(self) -> list[int]:
        """Those that `watch_calls` needs."""
        return [self._service.fileno()] if self._service else []

    def namespaces(self, *, with_network: bool = True) -> list[str]:
        if not self.own:
            return []
        network = [f"/proc/{self._pid}/fd/{self._facts['namespace']}"] if with_network else []
        return [f"/proc/{self._pid}/ns/user", *network]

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

    def watch_calls(self) -> None:
        """In a process that is about to become the pod's."""
        if self._service:
            from slurm_bridge.runner.network import seccomp

            listener = seccomp.install(own_network=self.own)
            self._order({"type": "filter"}, listener)
            os.close(listener)
            self._service.close()

    def take_line(self, line: socket.socket) -> None:
        self._order({"type": "line"}, line.fileno())

    def connect(self, host: str, port: int, seconds: float) -> socket.socket:
        """From the node, as a kubelet does, unless it is to the pod's own address."""
        if self.own and host == self.address:
            return self.connect_inside(host, port, seconds)
        return socket.create_connection((host, port), seconds)

    def connect_inside(self, host: str, port: int, seconds: float) -> socket.socket:
        if not self.own:
            return socket.create_connection((host, port), seconds)
        ours, theirs = socket.socketpair()
        with ours, contextlib.ExitStack() as on_failure:
            with theirs:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                self._order({"type": "socket", "family": family}, theirs.fileno())
            if not (lent := socket.recv_fds(ours, 1, 1)[1]):
                raise OSError("the pod's network has no such socket")
            inner = on_failure.enter_context(socket.socket(fileno=lent[0]))
            inner.settimeout(seconds)
            inner.connect((host, port))
            on_failure.pop_all()
        return inner

    def close(self) -> None:
        """Once the last that the pod has written is on its way."""
        if self._service:
            self._service.shutdown(socket.SHUT_WR)
            os.waitpid(self._pid, 0)

    def _order(self, order: shapes.Json, *descriptors: int) -> None:
        if self._service is None:
            raise OSError("the pod is not part of the cluster's network")
        socket.send_fds(self._service, [json.dumps(order).encode()], descriptors)

    def _start(self, cluster: shapes.Cluster, addresses: list[str], *, own: bool) -> bool:
        # Loaded only now, but before any fork, after which a process may see other files.
        from slurm_bridge.runner.network import reach, service

        ours, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        if (pid := os.fork()) == 0:
            try:
                # A finalizer would close a descriptor whose number has been used again.
                gc.freeze()
                processes.close_others(theirs.fileno())
                linux.name_process("sluice-network")
                service.main(theirs, reach.Reach(cluster, addresses, self._resolvers), own=own)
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
        self.shortfall = f"The pod runs on its node's network, without {lack}: {facts['error']}."
        return False
