"""Runs a container's probes and hooks."""

from __future__ import annotations

import signal
import threading
import time
from collections.abc import Callable, Iterator

from slurm_bridge.runner import shapes
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.lifecycle import actions
from slurm_bridge.runner.lifecycle.runs import Run
from slurm_bridge.runner.network.handle import PodNetwork
from slurm_bridge.runner.processes import Streams

_OUTPUT_BYTES = 512
_HTTP_HOOK_SECONDS = 3600


class Streak:
    """Turns a probe's results into verdicts, by its thresholds."""

    def __init__(self, probe: shapes.Json) -> None:
        self._needed = {True: probe["successThreshold"], False: probe["failureThreshold"]}
        self._last, self._length = True, 0

    def decides(self, passed: bool) -> bool:
        self._length = self._length + 1 if passed == self._last else 1
        self._last = passed
        return bool(self._length >= self._needed[passed])


def verdicts(
    run: Run, kind: str, network: PodNetwork, warn: Callable[[str], None]
) -> Iterator[bool]:
    """Probe until the container ends."""
    probe = run.spec["probes"][kind]
    streak, period = Streak(probe), probe["periodSeconds"]
    # A kubelet's first tick comes a period in, and pods rely on that. Readiness does no harm.
    first = time.monotonic() + (0 if kind == "readiness" else period)
    due = max(run.began + probe.get("initialDelaySeconds", 0), first)
    while not run.ended.wait(max(0, due - time.monotonic())):
        due = time.monotonic() + period
        try:
            failure = _probe(run, probe, network)
        except StartError as error:
            if not run.ended.is_set():
                warn(f"{kind.title()} probe errored and resulted in unknown state: {error}")
            continue
        if run.ended.is_set():
            return
        if failure is not None:
            warn(f"{kind.title()} probe failed: {failure}")
        if streak.decides(failure is None):
            yield failure is None


def run_hook(run: Run, hook: shapes.Json, network: PodNetwork, timeout: float | None) -> str | None:
    """Why the hook failed, if it did."""
    try:
        if "exec" in hook:
            return _execute(run, hook["exec"].get("command", []), timeout)
        if "httpGet" in hook:
            # Any answer will do for a hook, as on a kubelet.
            actions.get(hook["httpGet"], network, timeout or _HTTP_HOOK_SECONDS, "kube-lifecycle/1")
        elif "sleep" in hook:
            seconds = hook["sleep"]["seconds"]
            run.ended.wait(min(seconds, timeout or seconds))
        else:
            return "a hook must have exec, httpGet or sleep"
    except (OSError, StartError) as error:
        return str(error)
    return None


def _probe(run: Run, probe: shapes.Json, network: PodNetwork) -> str | None:
    timeout = probe["timeoutSeconds"]
    if "exec" in probe:
        return _execute(run, probe["exec"].get("command", []), timeout)
    (action,) = (probe[name] for name in ("httpGet", "tcpSocket", "grpc") if name in probe)
    if isinstance(action["port"], str):
        raise StartError(f"the container has no port named {action['port']!r}")
    try:
        if "httpGet" in probe:
            status = actions.get(action, network, timeout, "kube-probe/1")
            return None if 200 <= status < 400 else f"HTTP probe failed with statuscode: {status}"
        (actions.check_health if "grpc" in probe else actions.connect)(action, network, timeout)
    except (OSError, UnicodeError) as error:
        return str(error)
    return None


def _execute(run: Run, argv: list[str], timeout: float | None) -> str | None:
    process, output, late = run.execute(argv, Streams()), bytearray(), threading.Event()

    def keep(data: bytes) -> None:
        output.extend(data[: _OUTPUT_BYTES - len(output)])

    def give_up() -> None:
        late.set()
        process.signal(signal.SIGKILL, group=True)

    timer = threading.Timer(timeout or threading.TIMEOUT_MAX, give_up)
    timer.daemon = True
    timer.start()
    code = process.finish(keep, keep)
    timer.cancel()
    if not code:
        return None
    if late.is_set():
        return f"command timed out after {timeout:.0f}s"
    return output.decode(errors="replace").strip() or f"the command exited with {code}"
