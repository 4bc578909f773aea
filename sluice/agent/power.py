"""Reboots the host or shuts it down, unless that would end somebody's work."""

from __future__ import annotations

from sluice.agent import claims, facts, ownership, system


def may_reboot() -> dict[str, str]:
    others = ownership.strangers() or _guests()
    return {"error": f"it runs {', '.join(others)}" if others else ""}


def reboot() -> dict[str, str]:
    return {"error": may_reboot()["error"] or _end_boot("reboot")}


def power_off() -> dict[str, str]:
    with claims.lock("claim"):
        if guests := _guests():
            return {"error": f"it runs {guests[0]}"}
        busy = facts.claim_id() or facts.schedulers()
        return {"error": "it serves a cluster" if busy else _end_boot("poweroff")}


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
