"""The life of one container: create it, run it, and restart it as the pod's policy says."""

from __future__ import annotations

import functools
import threading
import time
from collections.abc import Callable

from slurm_bridge.runner import formats, shapes, threads
from slurm_bridge.runner.errors import Blocked, StartError
from slurm_bridge.runner.lifecycle import own_job, policies
from slurm_bridge.runner.lifecycle.consoles import Console, Log
from slurm_bridge.runner.lifecycle.health import Health
from slurm_bridge.runner.lifecycle.reporting import Reporter
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.lifecycle.runtimes import Launch, Runtime

START_ERROR = 128
# A kubelet tries for ever, but here each minute holds an allocation that others wait for.
PATIENCE_SECONDS = 600
_RETRY_SECONDS = 10


class Container:
    """Its fields change under `changed`, the one condition that the whole pod waits on."""

    def __init__(
        self,
        spec: shapes.Container,
        runtime: Runtime,
        reporter: Reporter,
        changed: threading.Condition,
    ) -> None:
        self.spec, self.name, self.role = spec, spec["name"], spec["role"]
        self.tell = functools.partial(reporter.event, self.name)
        # It has had its turn: it runs, has run, or has been found unable to.
        self.tried = False
        self.has_started = False
        self.done = False
        self.gave_up: Blocked | None = None
        self.exit_code: int | None = None
        # From before a run starts until its end has been reported.
        self.busy = False
        self._runtime, self._reporter, self._changed = runtime, reporter, changed
        self._health: Health | None = None
        self._stopping = False
        self._logs: list[Log] = []
        self._endings: list[shapes.Json] = []
        self._runs = 0
        # Its runs before Slurm requeued the job.
        self._earlier = own_job.requeues() if "script" in runtime.workload else 0
        self._image_id = ""
        self._cleaners: list[threading.Thread] = []

    @property
    def run(self) -> Run | None:
        health = self._health
        return health.run if health else None

    @property
    def _attempt(self) -> int:
        return self._earlier + max(0, self._runs - 1)

    def live(self) -> None:
        try:
            self._live()
        except Blocked as error:
            self.gave_up = error
        except Exception as error:
            self.gave_up = Blocked("RunnerFailed", f"The runner lost {self.name}: {error!r}")
            raise
        finally:
            with self._changed:
                self.tried = self.done = True
                self._health, self.busy = None, False
                self._changed.notify_all()

    def update(self, spec: shapes.Container) -> None:
        with self._changed:
            self.spec = spec
            self._changed.notify_all()
            self._stop_if_replaced()

    def forbid_restarts(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def stop(self, grace: float, await_turn: Callable[[float], object]) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._health or not self.busy)
            health = self._health
        if health:
            health.stop(grace, f"Stopping container {self.name}", await_turn)
        with self._changed:
            self._changed.wait_for(lambda: not self.busy)
            if self._endings:
                self._report_ending()

    def await_cleaning(self) -> None:
        for cleaner in self._cleaners:
            cleaner.join()

    def running(self, run: Run, *, started: bool, ready: bool) -> None:
        with self._changed:
            if self.run is run:
                self.has_started |= started
                state = {"running": {"startedAt": run.started_at}}
                self._report(state, self._endings, started=started, ready=ready)

    def _live(self) -> None:
        back_off = policies.BackOff()
        while launch := self._create():
            began, image = time.monotonic(), launch.reference
            if not self._run(launch):
                return
            replaced = self.spec["image"] != image
            # A kubelet takes a second to notice an exit.
            if self._pause(1):
                return
            if not replaced and (delay := back_off.after(time.monotonic() - began)):
                self.tell(
                    "BackOff", f"Back-off restarting failed container {self.name}", warning=True
                )
                self._wait(
                    "CrashLoopBackOff", f"back-off {delay}s restarting container {self.name}"
                )
                self._pause(delay - 1, lambda: self.spec["image"] != image)  # noqa: B023

    def _create(self) -> Launch | None:
        """None means that the pod is stopping."""
        give_up, back_off = time.monotonic() + PATIENCE_SECONDS, policies.BackOff()
        fresh_since = time.time() if self._runs else self._runtime.workload["createdAt"]
        while not self._stopping:
            spec = self.spec
            try:
                launch = Launch(self._runtime, spec, fresh_since, self.tell)
            except Blocked as error:
                self.tell("Failed", str(error), warning=True)
                self._wait(error.reason, str(error))
                # Once it has run, its trouble is no reason to end the pod's other containers.
                if not self._runs and (error.final or time.monotonic() > give_up):
                    raise
                mended = functools.partial(lambda old: self.spec != old, spec)
                self._pause(_RETRY_SECONDS, mended)
                if error.reason == "ErrImagePull" and (delay := back_off.after()):
                    self.tell("BackOff", f'Back-off pulling image "{spec["image"]}"')
                    self._wait("ImagePullBackOff", f"Back-off pulling image: {error}")
                    self._pause(delay, mended)
                continue
            with self._changed:
                self.busy = not self._stopping
                return launch if self.busy else None
        return None

    def _run(self, launch: Launch) -> bool:
        """Return whether there is to be another run."""
        self._runs += 1
        self._image_id = launch.image.id
        self.tell("Created", f"Created container: {self.name}")
        health = None
        ending: shapes.Json
        try:
            run = launch.start(self._new_console())
        except (StartError, Blocked, OSError) as error:
            self.tell("Failed", f"Error: {error}", warning=True)
            times = dict.fromkeys(("startedAt", "finishedAt"), formats.timestamp())
            ending = {
                "exitCode": START_ERROR,
                "reason": "StartError",
                "message": str(error),
                **times,
            }
        else:
            self.tell("Started", f"Started container {self.name}")
            grace = self._runtime.workload["graceSeconds"]
            health = Health(run, self, self._runtime.network, grace)
            with self._changed:
                self._health = health
                self._changed.notify_all()
                self._stop_if_replaced()
            health.follow()
            ending = run.finish(launch.message_file)
        for log in self._logs:
            log.close()
        launch.release()
        self._cleaners = [threads.start(launch.remove)]
        with self._changed:
            self._endings = [*self._endings[-1:], ending]
            self._health, self.busy, self.exit_code = None, False, ending["exitCode"]
            policy, code = self._runtime.workload["restartPolicy"], ending["exitCode"]
            usual = policies.should_restart(policy, self.role, failed=bool(code))
            condemned = bool(health and health.condemned)
            replaced = self.spec["image"] != launch.reference and self.role != "init"
            again = usual or replaced or (condemned and policy != "Never")
            # The API server lets no container come back from an exit that its policy makes final.
            if again and not usual and not self._stopping:
                self._wait("ContainerCreating", "The container is being restarted.")
            else:
                self._report_ending()
            return again

    def _stop_if_replaced(self) -> None:
        if self._health and self._health.run.spec["image"] != self.spec["image"]:
            why = f"Container {self.name} definition changed, will be restarted"
            threads.start(self._health.stop, self._runtime.workload["graceSeconds"], why)

    def _new_console(self) -> Console:
        # As on a kubelet, only the previous run's log is kept.
        if len(self._logs) == 2:
            self._logs.pop(0).remove()
        path = f"{self._runtime.spool}/{formats.log_name(self.name, self._attempt)}"
        self._logs.append(Log(path, self._runtime.workload["logLimit"]))
        return Console(self._logs[-1])

    def _pause(self, seconds: float, or_until: Callable[[], bool] = bool) -> bool:
        with self._changed:
            self._changed.wait_for(lambda: self._stopping or or_until(), seconds)
            return self._stopping

    def _wait(self, reason: str, message: str) -> None:
        with self._changed:
            if not self._stopping:
                self._report({"waiting": {"reason": reason, "message": message}}, self._endings)

    def _report_ending(self) -> None:
        *earlier, last = self._endings
        self._report(
            {"terminated": last}, earlier, ready=self.role == "init" and not self.exit_code
        )

    def _report(
        self,
        state: shapes.Json,
        earlier: list[shapes.Json],
        *,
        started: bool = False,
        ready: bool = False,
    ) -> None:
        entry: shapes.ContainerReport = {
            "state": state,
            "lastState": {"terminated": earlier[-1]} if earlier else {},
            "restartCount": self._attempt,
            "started": started,
            "ready": ready,
            "imageID": self._image_id,
        }
        self._reporter.container(self.name, entry)
        self.tried = True
        self._changed.notify_all()
