"""The Slurm job that the runner is in: its time limit, and its cancellation."""

from __future__ import annotations

import contextlib
import math
import os
import time
from collections.abc import Callable

from slurm_bridge.runner import freshness, processes
from slurm_bridge.runner.errors import StartError

# For the last report, and for a hook that has used up the grace period.
_SPARE_SECONDS = 5
_FIRST_QUESTION_SECONDS = 20
_ANSWER_SECONDS = 5


def stop_in_time(grace: float, stop: Callable[[], None], told: str = "") -> None:
    """Call `stop` while a whole grace period is left. At its limit, Slurm would give far less.

    `told` is a file in which the bridge gives the limit, at a site whose squeue is to be spared.
    """
    began = time.time()
    # Slurm before 23.02 does not tell, and most pods are over before it is worth asking.
    ends = float(os.environ.get("SLURM_JOB_END_TIME") or 0)
    due = began + stopping_time(ends - began, grace) if ends else began + _FIRST_QUESTION_SECONDS
    while due < math.inf:
        time.sleep(max(0, due - _ANSWER_SECONDS - time.time()))
        # An admin may have extended the job, or it may have been suspended.
        ends = (_read_end(told) if told else _ask_for_end()) or ends
        again = _FIRST_QUESTION_SECONDS if told else 300
        due = began + stopping_time(ends - began, grace) if ends else time.time() + again
        if (left := due - time.time()) <= 2 * _ANSWER_SECONDS:
            time.sleep(max(0, left))
            return stop()
    return None


def stopping_time(limit: float, grace: float) -> float:
    """In seconds from the start. A grace period that leaves under a quarter to run gets half."""
    run = limit - grace - _SPARE_SECONDS
    return run if run >= limit / 4 else limit / 2


def requeues() -> int:
    return int(os.environ.get("SLURM_RESTART_COUNT", 0))


def cancel() -> None:
    """So that Slurm records a deleted pod as cancelled, and not as failed."""
    # With the name, as after a crash of slurmctld the id may be another job's.
    _run("scancel", f"--name={os.environ.get('SLURM_JOB_NAME', '')}", _id())


def _read_end(path: str) -> float:
    with contextlib.suppress(OSError, ValueError):
        if (text := freshness.read(path)).endswith("\n"):
            return int(text) or math.inf
    return 0


def _ask_for_end() -> float:
    """Zero if Slurm does not answer."""
    words = _run(
        "timeout", str(_ANSWER_SECONDS), "squeue", "-h", "-j", _id(), "-o", "end %e"
    ).split()
    if words[:1] != ["end"] or len(words) != 2:
        return 0
    return int(words[1]) if words[1].isdecimal() else math.inf


def _id() -> str:
    # The plain id of an array's last task stands for the whole array.
    if task := os.environ.get("SLURM_ARRAY_TASK_ID"):
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{task}"
    return os.environ.get("SLURM_JOB_ID", "")


def _run(*argv: str) -> str:
    output, env = bytearray(), {**os.environ, "SLURM_TIME_FORMAT": "%s"}
    with contextlib.suppress(StartError, OSError):
        process = processes.Process(processes.Command(argv, env), processes.Streams(split=True))
        process.finish(output.extend, lambda _: None)
    return output.decode(errors="replace")
