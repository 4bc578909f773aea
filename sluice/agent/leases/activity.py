"""Says whether anybody uses the machine."""

from __future__ import annotations

import os
from typing import Any

from sluice.agent import system

_SERVERS = ("sshd", "sshd-session", "mosh-server")


def look() -> dict[str, Any]:
    # utmp misses commands, tunnels and file transfers, but sshd has a process for each of them.
    own = {0, int(os.environ.get("SUDO_UID", 0))}
    sessions = [process for process in system.processes() if process.name in _SERVERS]
    logins = sum(process.uid >= 1000 and process.uid not in own for process in sessions)
    return {"logins": logins, "load": os.getloadavg()[0]}
