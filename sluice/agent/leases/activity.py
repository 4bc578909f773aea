"""Says whether anybody uses the machine."""

from __future__ import annotations

import contextlib
import os
import pathlib
from typing import Any


def look() -> dict[str, Any]:
    # utmp misses commands, tunnels and file transfers, but sshd has a process for each of them.
    own = {0, int(os.environ.get("SUDO_UID", 0))}
    logins = 0
    for process in pathlib.Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):
            if (process / "comm").read_bytes() in (b"sshd\n", b"sshd-session\n", b"mosh-server\n"):
                status = (process / "status").read_bytes()
                uid = int(status.split(b"\nUid:")[1].split()[0])
                logins += uid >= 1000 and uid not in own
    return {"logins": logins, "load": os.getloadavg()[0]}
