"""How often a container hears TERM, with real processes."""

import argparse
import math
import os
import signal
import threading
import types

import pytest

from slurm_bridge.runner import processes
from slurm_bridge.runner.lifecycle import own_job
from slurm_bridge.runner.lifecycle.health import Health


@pytest.mark.parametrize(("by_slurm", "sent"), [(False, [signal.SIGTERM]), (True, [])])
def test_the_runner_sends_term_only_where_slurm_has_not(by_slurm, sent):
    slurms = [signal.SIGCONT, signal.SIGTERM]
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, slurms)
    try:
        command = processes.Command(["cat"], dict(os.environ))
        process = processes.Process(command, processes.Streams(stdin=True))
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
    for number in slurms if by_slurm else ():
        os.kill(process._keeper, number)
    signals, ended = [], threading.Event()
    process.signal = signals.append
    spec = {"probes": {}, "hooks": {}}
    run = types.SimpleNamespace(spec=spec, process=process, ended=ended, stop_signal=signal.SIGTERM)
    owner = types.SimpleNamespace(tell=lambda *event: None)
    Health(run, owner, "", 30).stop(30, "", lambda seconds: ended.set())
    process.end_input()
    assert (process.wait(), signals) == (0, sent)


@pytest.mark.parametrize(
    ("first", "answers", "grace", "stopped"),
    [
        (3600, [3600], 600, 2995),
        (3600, [7200, 7200], 600, 6595),
        (3600, [0], 600, 2995),
        (None, [0, 3600, 3600], 600, 2995),
        (3600, [3600], 9999, 1800),
        (3600, [math.inf], 600, None),
    ],
)
def test_a_pod_stops_a_grace_period_before_the_latest_limit(
    monkeypatch, first, answers, grace, stopped
):
    now, found, answers = [1000.0], [], iter(answers)
    clock = argparse.Namespace(time=lambda: now[-1], sleep=lambda s: now.append(now[-1] + s))
    monkeypatch.setattr(own_job, "time", clock)
    monkeypatch.setattr(own_job, "_ask_for_end", lambda: (end := next(answers)) and 1000 + end)
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(1000 + first) if first else "")
    own_job.stop_in_time(grace, lambda: found.append(now[-1] - 1000))
    assert found == [stopped] * bool(stopped)
