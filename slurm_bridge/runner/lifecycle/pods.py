"""The order in which a pod's containers start and stop."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence

from slurm_bridge.runner import shapes, threads
from slurm_bridge.runner.lifecycle import containers
from slurm_bridge.runner.lifecycle.containers import Container
from slurm_bridge.runner.lifecycle.reporting import Reporter
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.lifecycle.runtimes import Runtime

_MOUNT_RETRY_SECONDS = 2
# For a pod that is ending to let go of its ports.
_PORT_SECONDS, _PORT_RETRY_SECONDS = 35, 0.5


class Pod:
    def __init__(self, runtime: Runtime, reporter: Reporter) -> None:
        self.containers: dict[str, Container] = {}
        # The reason and the message for which the pod fails, whatever its containers' exits.
        self.failure: tuple[str, str] | None = None
        self._runtime, self._reporter = runtime, reporter
        self._changed = threading.Condition()
        self._syncing = threading.Lock()
        self.stopping = False
        self._stoppers: list[threading.Thread] = []
        self._prepared = False
        self._adopt(runtime.workload)

    @property
    def exit_code(self) -> int:
        """The first failing container's, so that Slurm's record is true too."""
        codes = [item.exit_code for item in self._with_role("init", "main")]
        return next(filter(None, codes), 0) or int(None in codes or self.failure is not None)

    def find_run(self, name: str) -> Run | None:
        return self.containers[name].run if name in self.containers else None

    def live(self) -> None:
        if self._connect() and self._prepare() and self._initialize():
            mains = self._with_role("main")
            for container in mains:
                self._begin(container, lambda: container.tried)  # noqa: B023
            self._await(lambda: all(container.done for container in mains))
        if blocked := next((item.gave_up for item in self._needed() if item.gave_up), None):
            self.failure = self.failure or (blocked.reason, str(blocked))
        self.stop()
        while self._stoppers:
            self._stoppers.pop().join()

    def update(self, workload: shapes.Workload) -> None:
        # An annotation can change, but a pod must not leave its containers on a restart.
        workload["modules"] = self._runtime.workload["modules"]
        workload.pop("script", None)
        if "script" in self._runtime.workload:
            workload["script"] = self._runtime.workload["script"]
        self._runtime.workload = workload
        self._runtime.network.update(workload)
        for failure in self._sync_volumes():
            self._reporter.event("", "FailedMount", failure, warning=True)
        self._adopt(workload)

    def fail(self, reason: str, message: str) -> None:
        if not self.stopping:
            self.failure = (reason, message)
            self.stop()

    def stop(self, grace: float | None = None) -> None:
        """Begin to stop every container. Only a later call with a grace period can hasten that."""
        with self._changed:
            if self.stopping and grace is None:
                return
            self.stopping = True
            for container in self.containers.values():
                container.forbid_restarts()
            usual = self._runtime.workload["graceSeconds"]
            self._stoppers.append(threads.start(self._stop, usual if grace is None else grace))

    def _stop(self, grace: float) -> None:
        """Sidecars wait for the other containers, and then for those declared after them."""
        sidecars, others = self._with_role("sidecar"), self._with_role("init", "main", "ephemeral")

        def stop(container: Container, earlier: Sequence[Container]) -> None:
            def await_turn(seconds: float) -> None:
                with self._changed:
                    self._changed.wait_for(lambda: not any(i.busy for i in earlier), seconds)

            container.stop(grace, await_turn)

        turns = [(item, [*others, *sidecars[n + 1 :]]) for n, item in enumerate(sidecars)]
        turns += [(item, []) for item in others]
        for thread in [threads.start(stop, *turn) for turn in turns]:
            thread.join()

    def _connect(self) -> bool:
        network, give_up = self._runtime.network, time.monotonic() + _PORT_SECONDS
        lost = "The process that kept the pod's network has ended. The job may lack memory."
        network.follow(self._reporter.calling, lambda: self.fail("NetworkLost", lost))
        if network.shortfall:
            self._reporter.event("", "NodeNetwork", network.shortfall, warning=True)
        if names := ", ".join(network.ignored_sysctls):
            message = f"Not set: {names}. That needs a network of the pod's own, and a valid value."
            self._reporter.event("", "SysctlIgnored", message, warning=True)
        while taken := network.ports.take():
            message = f"The pod is on its node's network, where port {taken} is taken."
            # Two gangs that each waited for the other's ports would never start.
            if self._runtime.facts.rank:
                self._reporter.event("", "NodePorts", f"{message} It has no address.", warning=True)
                break
            self._reporter.event("", "NodePorts", message, warning=True)
            if time.monotonic() > give_up:
                self.fail("NodePorts", message)
            with self._changed:
                if self._changed.wait_for(lambda: self.stopping, _PORT_RETRY_SECONDS):
                    return False
        self._reporter.connected(network.port, own=network.own, addressed=not taken)
        return True

    def _prepare(self) -> bool:
        give_up = time.monotonic() + containers.PATIENCE_SECONDS
        while failures := self._sync_volumes():
            for failure in failures:
                self._reporter.event("", "FailedMount", failure, warning=True)
            if time.monotonic() > give_up:
                self.fail("FailedMount", failures[0])
            with self._changed:
                if self._changed.wait_for(lambda: self.stopping, _MOUNT_RETRY_SECONDS):
                    return False
        self._reporter.prepared()
        with self._changed:
            self._prepared = True
            for container in self._with_role("ephemeral"):
                threads.start(container.live)
        return True

    def _sync_volumes(self) -> list[str]:
        with self._syncing:
            return self._runtime.volumes.sync(self._runtime.workload)

    def _initialize(self) -> bool:
        for item in self._with_role("init", "sidecar"):
            sidecar = item.role == "sidecar"
            self._begin(item, lambda: item.has_started if sidecar else item.done)  # noqa: B023
            if not (item.has_started if sidecar else item.done and item.exit_code == 0):
                return False
        return True

    def _begin(self, container: Container, until: Callable[[], bool]) -> None:
        threads.start(container.live)
        self._await(lambda: until() or container.done)

    def _await(self, condition: Callable[[], bool]) -> None:
        def over() -> bool:
            return self.stopping or any(item.gave_up for item in self._needed())

        with self._changed:
            self._changed.wait_for(lambda: condition() or over())

    def _adopt(self, workload: shapes.Workload) -> None:
        for spec in workload["containers"]:
            with self._changed:
                if known := self.containers.get(spec["name"]):
                    known.update(spec)
                elif not self.stopping:
                    new = Container(spec, self._runtime, self._reporter, self._changed)
                    self.containers = {**self.containers, new.name: new}
                    if self._prepared:
                        threads.start(new.live)

    def _needed(self) -> list[Container]:
        return self._with_role("init", "sidecar", "main")

    def _with_role(self, *roles: str) -> list[Container]:
        return [item for item in self.containers.values() if item.role in roles]
