"""Reads a machine's clock, accounts and spool. It runs there, on Python 3.9."""

from __future__ import annotations

import json
import os
import pathlib
import pwd
import sys
import time
from typing import Any


def main(order: dict[str, Any]) -> None:
    found = {name: _account(name, order["spoolDir"]) for name in order["accounts"]}
    answer = {"accounts": found, "time": time.time()}
    sys.stdout.write(f"\n{order['mark']}{json.dumps(answer)}\n")


def _account(name: str, spool_dir: str) -> dict[str, Any] | None:
    try:
        entry = pwd.getpwnam(name)
    except KeyError:
        return None
    folder = pathlib.Path(spool_dir, name) if spool_dir else pathlib.Path(entry.pw_dir, ".sluice")
    found = {"uid": entry.pw_uid, "folder": str(folder), "exists": False, "fault": "", "free": None}
    root = os.geteuid() == 0
    try:
        # As the account, since root may be nobody on a shared file system.
        if root:
            os.setgroups(os.getgrouplist(name, entry.pw_gid))
            os.setresgid(entry.pw_gid, entry.pw_gid, 0)
            os.setresuid(entry.pw_uid, entry.pw_uid, 0)
        found.update(_spool(folder, made_by_bridge=bool(spool_dir)))
    except OSError as error:
        found["fault"] = f"{error.filename}: {error.strerror}"
    finally:
        if root:
            os.setresuid(0, 0, 0)
    return found


def _spool(folder: pathlib.Path, *, made_by_bridge: bool) -> dict[str, Any]:
    exists = folder.exists()
    # The first pod makes the folder, and the bridge makes a spoolDir before that.
    place = folder if exists else folder.parent
    if made_by_bridge and not place.exists():
        return {"free": _free(place.parent)}
    status, fault = place.stat(), ""
    if not os.access(place, os.W_OK | os.X_OK):
        fault = f"{place} cannot be written"
    elif exists and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        fault = f"{place} must belong to the account, and be writable by it alone"
    return {"exists": exists, "fault": fault, "free": _free(place)}


def _free(path: pathlib.Path) -> int:
    found = os.statvfs(path)
    return 0 if found.f_files and not found.f_favail else found.f_bavail * found.f_frsize
