"""How often a container hears TERM, with real processes."""

import os
import signal
import threading
import types

import pytest

from slurm_bridge.runner import processes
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
