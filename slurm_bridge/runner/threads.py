"""Threads that never keep the runner from ending."""

from __future__ import annotations

import threading
from collections.abc import Callable


def start(work: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
