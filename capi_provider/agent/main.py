"""Reads one request from standard input, and prints its result. Both are JSON."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from capi_provider.agent import bootstrapping, claims, cleaning, facts, ownership, system


def _handle(request: dict[str, Any]) -> dict[str, Any]:
    if system.load(facts.CLAIM_FILE, {}).get("version", claims.VERSION) != claims.VERSION:
        raise OSError("the host was claimed by a newer Sluice; upgrade Sluice again")
    if request["action"] == "bootstrap":
        return bootstrapping.request(request["claim"], request["plan"], request["patience"])
    if request["action"] in ("reboot", "may-reboot"):
        if others := ownership.strangers():
            return {"error": f"it runs {', '.join(others)}"}
        return {"error": _end_boot("reboot") if request["action"] == "reboot" else ""}
    if request["action"] == "poweroff":
        with claims.lock("claim"):
            # They may be someone else's, which no Site lists.
            if request.get("hypervisor") and any(map(_is_guest, system.processes())):
                return {"error": "it runs virtual machines"}
            busy = facts.claim_id() or facts.schedulers()
            return {"error": "it serves a cluster" if busy else _end_boot("poweroff")}
    if request["action"] == "preview":
        return cleaning.preview()
    return cleaning.request(request["claim"], force=request["force"])


def _is_guest(process: system.Process) -> bool:
    return process.name.startswith(("qemu-system", "qemu-kvm"))


def _end_boot(verb: str) -> str:
    """Return the error, if any. It happens just after the answer has gone out."""
    timer = ("--on-active=1", "--timer-property=AccuracySec=100ms")
    return system.run("systemd-run", "--quiet", *timer, "systemctl", verb).stderr


def main() -> None:
    os.umask(0o077)
    os.chdir("/")
    if sys.argv[1:] == ["execute"]:
        bootstrapping.execute()
        return
    try:
        print(json.dumps(_handle(json.load(sys.stdin))))
    except OSError as error:
        sys.exit(str(error))
