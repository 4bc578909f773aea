"""Runs one pod, and watches for what may change or end it: signals, the spool, its limits."""

from __future__ import annotations

import contextlib
import errno
import functools
import json
import os
import signal
import sys
import threading
import time
from typing import TYPE_CHECKING

from slurm_bridge.runner import formats, freshness, login, shapes, threads
from slurm_bridge.runner.access.listening import Listener
from slurm_bridge.runner.errors import StartError
from slurm_bridge.runner.inputs import environment, fabric, network
from slurm_bridge.runner.lifecycle import own_job, policies
from slurm_bridge.runner.lifecycle.metering import Meter
from slurm_bridge.runner.lifecycle.pods import Pod
from slurm_bridge.runner.lifecycle.reporting import Reporter
from slurm_bridge.runner.lifecycle.runtimes import Runtime

if TYPE_CHECKING:
    from slurm_bridge.runner.inputs import gangs

# The bridge sends URG to say that the spool has news. Unlike most, it harms no process that has
# not begun to wait for it. Slurm sends CONT just before TERM.
_SIGNALS = {signal.SIGTERM, signal.SIGURG, signal.SIGCONT}
# What --signal and scancel may send to a batch script. A script's runner passes them on.
_FOR_SCRIPT = {
    *(signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGUSR1, signal.SIGUSR2),
    *(signal.SIGALRM, signal.SIGXCPU, signal.SIGABRT, signal.SIGWINCH, signal.SIGTSTP),
    *range(signal.SIGRTMIN, signal.SIGRTMAX + 1),
}
_TICK_SECONDS = 2.0
_FULL_DISK_SECONDS = 600
_MENDING_SECONDS = 60


class Runner:
    def __init__(
        self, spool: str, workload: shapes.Workload, reporter: Reporter, gang: gangs.Gang | None
    ) -> None:
        self._spool, self._reporter, self._gang = spool, reporter, gang
        facts = _facts(reporter.doorbell["host"], gang)
        self._runtime = Runtime(spool, workload, facts)
        self._network = self._runtime.network
        self._pod = Pod(self._runtime, reporter)
        self._meter = Meter(spool, self._pod, self._runtime)
        self.listener = Listener(self._runtime.volumes.disk, self._pod.find_run, self._network)
        self._began = self._mended = time.monotonic()
        self._edition: object = None
        self._asked_grace: int | None = None
        self._terminated = False
        self._continued = float("-inf")
        self._over = False
        self._script = workload["containers"][0]["name"] if "script" in workload else ""

    def run(self) -> int:
        self._check_stop()
        threads.start(self._live)
        # A gang's ranks stop together.
        grace = self._gang.grace if self._gang else self._runtime.workload["graceSeconds"]
        told = f"{self._spool}/{formats.ENDS}" if "folder" in self._reporter.doorbell else ""
        stop = functools.partial(self._pod.fail, *policies.TIME_LIMIT)
        if not self._script:
            threads.start(own_job.stop_in_time, grace, stop, told)
        while self._await_signal(self._time_to_wait()):
            self._check_stop()
            self._check_gang()
            self._reload()
            self._mend_spool()
            self._meter.tick()
            if self._time_to_wait() == 0:
                self._pod.fail(*policies.DEADLINE_EXCEEDED)
        # Where Slurm signals each process, a container may hear of the end before we do.
        self._await_signal(max(0, self._continued + 1 - time.monotonic()))
        if self._gang:
            self._settle_with(self._gang)
        self._network.close()
        self._report_outcome()
        self.listener.let_sessions_end()
        for container in self._pod.containers.values():
            container.await_cleaning()
        self._runtime.use.end()
        self._runtime.volumes.remove()
        if self._gang:
            return self._gang.leave(self._pod.exit_code)
        if self._asked_grace is not None and not self._terminated:
            own_job.cancel()
        return self._pod.exit_code

    def _live(self) -> None:
        try:
            self._pod.live()
        except Exception as error:
            self._pod.failure = ("RunnerFailed", f"The runner lost the pod: {error!r}")
            raise
        finally:
            self._over = True
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGURG)

    def _await_signal(self, seconds: float) -> bool:
        """Return whether the pod goes on."""
        deadline = time.monotonic() + seconds
        awaited = _SIGNALS | _FOR_SCRIPT if self._script else _SIGNALS
        while found := signal.sigtimedwait(awaited, max(0, deadline - time.monotonic())):
            if found.si_signo == signal.SIGCONT:
                self._continued = time.monotonic()
                continue
            if found.si_pid != os.getpid() and (script := self._pod.find_run(self._script)):
                # Even TERM may be only a warning. If it is not, Slurm's KILL follows.
                script.process.pass_on(found.si_signo)
                self._terminated |= found.si_signo == signal.SIGTERM
            elif found.si_signo == signal.SIGTERM and not self._terminated:
                self._terminated = True
                self._pod.stop()
            deadline = 0
        return not self._over

    def _time_to_wait(self) -> float:
        limit = self._runtime.workload["deadlineSeconds"]
        if limit is None or self._pod.stopping:
            return _TICK_SECONDS
        return min(_TICK_SECONDS, max(0, self._began + limit - time.monotonic()))

    def _check_stop(self) -> None:
        with (
            contextlib.suppress(OSError, ValueError),
            open(f"{self._spool}/{formats.STOP}") as file,
        ):
            freshness.renew(file.fileno())
            grace = int(file.read())
            if grace != self._asked_grace:
                self._asked_grace = grace
                self._pod.stop(grace)

    def _check_gang(self) -> None:
        if self._gang is None or self._pod.failure:
            return
        if self._asked_grace is not None or self._terminated:
            self._gang.give_up()
        elif not self._pod.stopping and (failure := self._gang.failure()):
            self._pod.fail(formats.GANG_FAILED, failure)

    def _settle_with(self, gang: gangs.Gang) -> None:
        """Tell the other ranks how the pod has done and, where that counts, wait for theirs."""
        if self._pod.failure and self._pod.failure[0] == formats.GANG_FAILED:
            return
        if self._pod.exit_code or self._asked_grace is not None or self._terminated:
            gang.give_up()
            return
        gang.succeed()
        for pause in gang.pauses():
            if failure := gang.failure() if gang.indivisible else "":
                self._pod.failure = (formats.GANG_FAILED, failure)
            elif self._asked_grace is not None or self._terminated:
                self._pod.failure = (formats.GANG_FAILED, "The pod was stopped before its gang.")
                gang.give_up()
            elif gang.indivisible and not gang.has_succeeded():
                self._await_signal(pause)
                self._check_stop()
                continue
            return

    def _reload(self) -> None:
        path = f"{self._spool}/{formats.WORKLOAD}"
        with contextlib.suppress(OSError, ValueError), open(path) as file:
            found = os.fstat(file.fileno())
            if (edition := (found.st_ino, found.st_mtime_ns)) != self._edition:
                workload = _fitted(json.load(file), self._gang)
                self._edition = edition
                if workload["version"] == formats.VERSION and workload != self._runtime.workload:
                    self._pod.update(workload)

    def _mend_spool(self) -> None:
        """A purge takes what a quiet pod has not written for days, and exec and logs need these."""
        if time.monotonic() - self._mended < _MENDING_SECONDS:
            return
        self._mended = time.monotonic()
        with contextlib.suppress(OSError):
            if not os.path.lexists(f"{self._spool}/{formats.JOURNAL}"):
                self._reporter.repeat()
            if not os.path.lexists(marker := f"{self._spool}/{formats.STARTED}"):
                with open(marker, "w") as file:
                    file.write(self.listener.path)

    def _report_outcome(self) -> None:
        outcome: shapes.Outcome = "Failed" if self._pod.exit_code else "Succeeded"
        if self._terminated and self._asked_grace is None and not self._pod.failure:
            outcome = "Stopped"
        # A week's result is worth waiting a while for room on the disk.
        give_up = time.monotonic() + _FULL_DISK_SECONDS
        while not self._reporter.finish(outcome, *self._pod.failure or ()):
            if time.monotonic() > give_up or self._terminated:
                return
            self._await_signal(_TICK_SECONDS)


def _fitted(workload: shapes.Workload, gang: gangs.Gang | None) -> shapes.Workload:
    """A rank that restarted in place could not join the others again, and they would hang."""
    if gang and workload.get("restartPolicy") == "OnFailure":
        workload["restartPolicy"] = "Never"
    return workload


def _facts(controller: str, gang: gangs.Gang | None) -> environment.Facts:
    cpus = int(os.environ.get("SLURM_CPUS_ON_NODE", 0)) or os.cpu_count() or 1
    per_cpu = int(os.environ.get("SLURM_MEM_PER_CPU", 0))
    mebibytes = int(os.environ.get("SLURM_MEM_PER_NODE", 0)) or per_cpu * cpus
    memory = mebibytes << 20 or os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    address = network.node_address(controller)
    rank = gang.meet(address) if gang else None
    pods = rank.seat[1] if rank else 1
    return environment.Facts(address, cpus / pods, memory / pods, rank, address)


def _run(spool: str, gang: gangs.Gang | None = None) -> int:
    signal.pthread_sigmask(signal.SIG_BLOCK, _SIGNALS)
    os.umask(0o077)
    fabric.allow_locked_memory()
    _leave_if_forgotten(spool)
    try:
        workload: shapes.Workload = freshness.await_json(f"{spool}/{formats.WORKLOAD}")
        login.adopt(freshness.await_json(f"{spool}/{formats.DOORBELL}"))
    except FileNotFoundError:
        sys.exit(formats.PURGED)
    if workload["version"] != formats.VERSION:
        sys.exit(f"This runner cannot read workload version {workload['version']}. Upgrade Sluice.")
    if "script" in workload:
        signal.pthread_sigmask(signal.SIG_BLOCK, _FOR_SCRIPT)
    marker = f"{spool}/{formats.STARTED}"
    try:
        _write_when_there_is_room(marker, "xb", b"")
    except FileExistsError:
        if not ("script" in workload and own_job.requeues()):
            sys.exit(formats.ALREADY_RUN)
        _clear_earlier_runs(spool, workload["containers"][0]["name"])
    reporter = Reporter(spool, len(workload["containers"]))
    try:
        runner = Runner(spool, _fitted(workload, gang), reporter, gang)
    except (OSError, StartError) as error:
        advice = "Check the node, and spec.pods.scratchDir."
        reporter.finish("Failed", "RunnerFailed", f"The pod cannot be set up: {error}. {advice}")
        reporter.leave()
        return 1
    _write_when_there_is_room(marker, "wb", os.fsencode(runner.listener.path))
    code = runner.run()
    reporter.leave()
    return code


def _clear_earlier_runs(spool: str, container: str) -> None:
    """As on a kubelet, only the previous run's log is kept."""
    old = (formats.log_name(container, attempt) for attempt in range(own_job.requeues() - 1))
    gone = (formats.LEFT, *old)
    for name in freshness.names_in(spool):
        if name.startswith(gone):
            with contextlib.suppress(OSError):
                os.unlink(f"{spool}/{name}")


def _leave_if_forgotten(spool: str) -> None:
    """A cancelled job can still start, and Slurm then makes its folder again for the output."""
    with contextlib.suppress(OSError):
        if freshness.names_in(spool) == [formats.RUNNER_OUTPUT]:
            os.unlink(f"{spool}/{formats.RUNNER_OUTPUT}")
            os.rmdir(spool)
            sys.exit("The pod is gone.")


def _write_when_there_is_room(path: str, mode: str, data: bytes) -> None:
    """Were each job to fail at once, a moment's full disk would use up the whole queue."""
    give_up = time.monotonic() + _FULL_DISK_SECONDS
    while True:
        try:
            with open(path, mode) as file:
                file.write(data)
            return
        except OSError as error:
            if error.errno not in (errno.ENOSPC, errno.EDQUOT) or time.monotonic() > give_up:
                raise
        if signal.sigtimedwait({signal.SIGTERM}, _TICK_SECONDS):
            sys.exit("The job was ended while it waited for room in the spool.")


def _spool_in(group: str, index_variable: str) -> str:
    link = f"{group}/{os.environ[index_variable]}"

    def look() -> None:
        freshness.notice(link)
        os.lstat(link)

    freshness.patiently(look)
    return os.path.normpath(f"{group}/{os.readlink(link)}")


def main() -> None:
    folder, *mode = sys.argv[1:]
    code = 0
    if mode == ["relay"]:
        from slurm_bridge.runner.access import relay

        relay.main(folder)
    elif mode[:1] == ["pull"]:
        from slurm_bridge.runner.images import ahead

        ahead.main(folder, *mode[1:])
    elif mode == ["rank"]:
        from slurm_bridge.runner.inputs import gangs

        code = _run(_spool_in(folder, "SLURM_PROCID"), gangs.Gang(folder, os.environ))
    else:
        code = _run(_spool_in(folder, "SLURM_ARRAY_TASK_ID") if mode == ["task"] else folder)
    # Without the interpreter's own shutdown, which would only take time.
    os._exit(code)
