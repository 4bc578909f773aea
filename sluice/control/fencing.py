"""Stops a leader whose term has run out, whatever it is doing.

A check in the event loop would come too late: a process that wakes from SIGSTOP first runs all that
was ready. The kernel's timer runs on meanwhile, and its signal is handled before anything else.
"""

import logging
import os
import signal
import sys

log = logging.getLogger(__name__)


def allow(seconds: float) -> None:
    """Start afresh, as a standby, unless this is called again within so many seconds."""
    if signal.getsignal(signal.SIGALRM) is not _exit:
        signal.signal(signal.SIGALRM, _start_afresh)
    signal.setitimer(signal.ITIMER_REAL, max(seconds, 1e-6))  # Zero would mean never.


def wind_down() -> None:
    """A process that was told to stop must not come back."""
    signal.signal(signal.SIGALRM, _exit)


def lift() -> None:
    signal.setitimer(signal.ITIMER_REAL, 0)


def _exit(*_: object) -> None:
    os._exit(1)


def _start_afresh(*_: object) -> None:
    lift()  # A timer outlasts exec.
    try:
        log.error("No longer sure of the Lease. Dropping all work, and starting as a standby")
        # Ansible ends when its terminal closes.
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    finally:
        _exit()
