"""Stops a leader whose term has run out, whatever it is doing.

A check in the event loop would come too late: a process that wakes from SIGSTOP first runs all that
was ready. The kernel's timer runs on meanwhile, and its signal is handled before anything else.
"""

import contextlib
import logging
import os
import pathlib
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
    try:
        _kill_children()
    finally:
        os._exit(1)


def _kill_children() -> None:
    """Ansible and the reset hook lead process groups. What they started on a host goes on."""
    for stat in pathlib.Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError, ValueError):
            child = int(stat.parent.name)
            parent, group = map(int, stat.read_bytes().rpartition(b")")[2].split()[1:3])
            if parent == os.getpid():
                os.kill(-child if group == child else child, signal.SIGKILL)


def _start_afresh(*_: object) -> None:
    lift()  # A timer outlasts exec.
    try:
        _kill_children()
        log.error("No longer sure of the Lease. Dropping all work, and starting as a standby")
        os.closerange(3, os.sysconf("SC_OPEN_MAX"))
        os.execv(sys.executable, [sys.executable, *sys.orig_argv[1:]])
    finally:
        os._exit(1)
