"""Follows one run with its hooks and probes, and stops it as a kubelet would."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator
from typing import Protocol

from slurm_bridge.runner import threads
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.network.handle import PodNetwork

_LEAST_GRACE_SECONDS = 2
_SERVING = ("main", "sidecar")


class Owner(Protocol):
    def running(self, run: Run, *, started: bool, ready: bool) -> None: ...

    def tell(self, reason: str, message: str, *, warning: bool = False) -> None: ...


class Health:
    def __init__(self, run: Run, owner: Owner, network: PodNetwork, grace: int) -> None:
        # Set once the run has been stopped for a fault, so that even exit code 0 is a failure.
        self.condemned = False
        self.run, self._owner, self._network, self._grace = run, owner, network, grace
        self._probes, self._hooks = run.spec["probes"], run.spec["hooks"]
        self._stopping = threading.Lock()
        self._ready = "readiness" not in self._probes

    def follow(self) -> None:
        if "postStart" in self._hooks or self._probes:
            threads.start(self._follow)
        else:
            self._owner.running(self.run, started=True, ready=self.run.spec["role"] in _SERVING)

    def stop(self, grace: float, why: str, await_turn: Callable[[float], object] = bool) -> None:
        """Return once the run has ended. A later call may shorten the grace period."""
        deadline = time.monotonic() + grace
        if not self.run.ended.is_set() and self._stopping.acquire(blocking=False):
            self._owner.tell("Killing", why)
            if grace > 0 and (failure := self._hook("preStop", grace)):
                self._owner.tell(
                    "FailedPreStopHook", f"PreStopHook failed: {failure}", warning=True
                )
            await_turn(max(0, deadline - time.monotonic()))
            # Many programs take a second TERM for an order to quit without saving.
            if self.run.stop_signal != signal.SIGTERM or not self.run.process.terminated_by_slurm():
                self.run.process.signal(self.run.stop_signal)
        if not self.run.ended.wait(max(deadline - time.monotonic(), _LEAST_GRACE_SECONDS)):
            self.run.process.signal(signal.SIGKILL, group=True)
            self.run.ended.wait()

    def _follow(self) -> None:
        if failure := self._hook("postStart", None):
            self._owner.tell(
                "FailedPostStartHook", f"PostStartHook failed: {failure}", warning=True
            )
            self._owner.running(self.run, started=False, ready=False)
            self.condemned = True
            self.stop(self._grace, "FailedPostStartHook")
            return
        if "startup" in self._probes:
            self._owner.running(self.run, started=False, ready=False)
            if not next(self._verdicts("startup"), False):
                self._condemn("startup")
                return
        self._owner.running(self.run, started=True, ready=self._ready)
        if "readiness" in self._probes:
            threads.start(self._follow_readiness)
        if "liveness" in self._probes and not all(self._verdicts("liveness")):
            self._condemn("liveness")

    def _follow_readiness(self) -> None:
        for ready in self._verdicts("readiness"):
            if ready != self._ready:
                self._ready = ready
                self._owner.running(self.run, started=True, ready=ready)

    def _condemn(self, kind: str) -> None:
        if not self.run.ended.is_set() and not self._stopping.locked():
            self.condemned = True
            grace = self._probes[kind].get("terminationGracePeriodSeconds", self._grace)
            self.stop(grace, f"Container {self.run.spec['name']} failed {kind} probe")

    def _verdicts(self, kind: str) -> Iterator[bool]:
        def warn(message: str) -> None:
            self._owner.tell("Unhealthy", message, warning=True)

        # Loaded late: HTTP and TLS would double the start-up time of a pod that has no probe.
        from slurm_bridge.runner.lifecycle import probes

        return probes.verdicts(self.run, kind, self._network, warn)

    def _hook(self, name: str, timeout: float | None) -> str | None:
        if name not in self._hooks:
            return None
        from slurm_bridge.runner.lifecycle import probes

        return probes.run_hook(self.run, self._hooks[name], self._network, timeout)
