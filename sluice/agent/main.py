"""Reads one request from standard input, and prints its result. Both are JSON."""

from __future__ import annotations

import json
import os
import sys
from typing import Any

from sluice.agent import bootstrapping, claims, cleaning, facts, ownership, system


def _handle(request: dict[str, Any]) -> dict[str, Any]:
    if system.load(facts.CLAIM_FILE, {}).get("version", claims.VERSION) != claims.VERSION:
        raise OSError("the host was claimed by a newer Sluice; upgrade Sluice again")
    if request["action"] == "bootstrap":
        return bootstrapping.request(request["claim"], request["plan"], request["patience"])
    if request["action"] in ("reboot", "may-reboot"):
        if others := ownership.strangers() or _guests():
            return {"error": f"it runs {', '.join(others)}"}
        return {"error": _end_boot("reboot") if request["action"] == "reboot" else ""}
    if request["action"] == "poweroff":
        with claims.lock("claim"):
            if guests := _guests():
                return {"error": f"it runs {guests[0]}"}
            busy = facts.claim_id() or facts.schedulers()
            return {"error": "it serves a cluster" if busy else _end_boot("poweroff")}
    if request["action"] == "preview":
        return cleaning.preview()
    return cleaning.request(request["claim"], force=request["force"])


def _guests() -> list[str]:
    """Whoever's they are, unless a job or a pod of the claim runs them."""
    guests = [p for p in system.processes() if p.name.startswith(("qemu-system", "qemu-kvm"))]
    if guests and facts.claim_id():
        owned = ownership.Ownership()
        guests = [process for process in guests if not owned.holds(process)]
    return ["virtual machines"] if guests else []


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
