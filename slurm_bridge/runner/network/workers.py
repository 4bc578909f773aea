"""Threads for connections. A few wait idle, as starting one takes as long as a `connect`."""

from __future__ import annotations

import functools
import queue
from collections.abc import Callable

from slurm_bridge.runner import threads

_MOST_IDLE = 8
_idle: list[queue.SimpleQueue[Callable[[], object]]] = []


def run(work: Callable[..., object], *arguments: object) -> None:
    try:
        jobs = _idle.pop()
    except IndexError:
        threads.start(_serve, jobs := queue.SimpleQueue())
    jobs.put(functools.partial(work, *arguments))


def _serve(jobs: queue.SimpleQueue[Callable[[], object]]) -> None:
    while True:
        jobs.get()()
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(jobs)
