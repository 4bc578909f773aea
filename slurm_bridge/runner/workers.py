"""Threads for connections. A few wait idle, as starting one takes as long as a `connect`."""

from __future__ import annotations

import errno
import functools
import queue
import threading
from collections.abc import Callable

from slurm_bridge.runner import threads

_MOST_IDLE = 8
_idle: list[queue.SimpleQueue[Callable[[], object]]] = []


def run(work: Callable[..., object], *arguments: object) -> None:
    """Raises OSError, like `start`."""
    try:
        jobs = _idle.pop()
    except IndexError:
        start(_serve, jobs := queue.SimpleQueue())
    jobs.put(functools.partial(work, *arguments))


def start(work: Callable[..., object], *arguments: object) -> threading.Thread:
    """An account that is out of threads then loses one connection, and not its pod's network."""
    try:
        return threads.start(work, *arguments)
    except RuntimeError as error:
        raise OSError(errno.ENOBUFS, str(error)) from None


def _serve(jobs: queue.SimpleQueue[Callable[[], object]]) -> None:
    while True:
        jobs.get()()
        if len(_idle) >= _MOST_IDLE:
            return
        _idle.append(jobs)
