"""Answers the manager's requests, and is what the units and the agent's cleaning run."""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
import sys
import time
from collections.abc import Callable

from sluice.agent import claims, facts, system
from sluice.agent.mesh import firewall, network, packages, records, units
from sluice.agent.mesh.records import Json, Refusal
from slurm_bridge.protocol import wellknown

_DEVICE_SECONDS = 10
_HANDSHAKE_SECONDS = 1.5
_ENVIRONMENT = {"PATH": wellknown.SYSTEM_PATH, "LC_ALL": "C"}


def join(plan: Json) -> Json:
    return _attempt(lambda: _join(plan))


def leave(claim: str) -> Json:
    def leave_if_ours() -> Json:
        if records.load().get("claim") in (None, claim):
            _leave()
        return {}

    return _attempt(leave_if_ours)


def _attempt(step: Callable[[], Json]) -> Json:
    os.environ.update(_ENVIRONMENT)
    try:
        # The agent's lock, so that no tunnel is set up again behind its cleaning.
        with claims.lock("claim"):
            return step()
    except Refusal as refusal:
        return {"reason": refusal.reason, "message": str(refusal)}
    except OSError as error:
        remedy = f"See `journalctl -u {units.TUNNEL}` on the host."
        return {"reason": "TunnelFailed", "message": f"{error}. {remedy}"}


def _join(wanted: Json) -> Json:
    claim, holder = wanted["claim"], facts.claim_id()
    if claims.has_ended(claim) or holder not in (None, claim):
        raise Refusal("ForeignClaim", "The host belongs to another claim, so nothing was changed.")
    if records.load().get("claim") not in (None, claim):
        _leave()
    had = records.load()
    if not had and (origin := _origin()) in {peer["address"] for peer in wanted["peers"]} - {None}:
        raise Refusal(
            "ManagerIsPeer",
            f"The manager's SSH comes from {origin}, so a tunnel to that Host would lock it out. "
            "Run the manager outside this cluster.",
        )
    if not records.FOLDER.parent.exists():
        records.FOLDER.parent.mkdir()
        records.FOLDER.parent.chmod(0o755)
    records.FOLDER.mkdir(mode=0o700, exist_ok=True)
    # First, as cleaning knows by this file that there is something to undo.
    units.put(records.PROGRAM, pathlib.Path(sys.argv[0]).read_bytes(), 0o600)
    packages.require(install=wanted["install"])
    peers = records.settle(wanted["peers"], had.get("peers", []), serving=holder == claim)
    plan = {**wanted, "version": records.VERSION, "peers": peers}
    if plan != had:
        system.save(records.PLAN, plan)
    if not records.PRIVATE_KEY.exists():
        units.put(records.PRIVATE_KEY, network.run("wg", "genkey").encode(), 0o600)
    units.install()
    if network.has_device():
        _connect()
    else:
        units.restart()
    _admit()
    new = {peer["key"] for peer in peers} - {peer["key"] for peer in had.get("peers", [])}
    _wait(lambda: new - {None} <= network.heard(), _HANDSHAKE_SECONDS)
    heard = network.heard()
    return {
        "publicKey": network.public_key(),
        "heard": [peer["claim"] for peer in peers if peer["key"] in heard],
    }


def _leave() -> None:
    remains = [*units.remove(), *network.remove()]
    firewall.remove()
    if remains:
        raise OSError(f"could not remove its {', '.join(remains)}")
    records.PRIVATE_KEY.unlink(missing_ok=True)
    system.remove(records.FOLDER)


def _guard() -> None:
    with claims.lock("mesh"):
        network.guard(records.load())


def _serve() -> None:
    in_kernel = network.add_kernel_device()
    argv = ["sleep", "infinity"] if in_kernel else ["wireguard-go", "-f", network.DEVICE]
    os.execvp(argv[0], argv)


def _connect() -> None:
    if not _wait(lambda: not system.run("wg", "show", network.DEVICE).returncode, _DEVICE_SECONDS):
        raise OSError("no WireGuard device appeared; wireguard-go needs /dev/net/tun")
    with claims.lock("mesh"):
        plan = records.load()
        network.guard(plan)
        network.connect(plan)


def _admit() -> None:
    with claims.lock("mesh"):
        firewall.admit(records.load())


def _origin() -> str | None:
    """Where this SSH session comes from. sudo keeps that from its child, so ask the ancestors."""
    process = "self"
    with contextlib.suppress(OSError):
        while process != "0":
            folder = pathlib.Path("/proc", process)
            variables = (folder / "environ").read_bytes()
            if found := re.search(rb"(?:^|\0)SSH_CONNECTION=(?:::ffff:)?([\d.]+) ", variables):
                return found[1].decode()
            process = (folder / "stat").read_bytes().rpartition(b") ")[2].split()[1].decode()
    return None


def _wait(done: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (result := done()) and time.monotonic() < deadline:
        time.sleep(0.05)
    return result


def main() -> None:
    os.environ.update(_ENVIRONMENT)
    verbs: dict[str, Callable[[], None]] = {
        "guard": _guard,
        "serve": _serve,
        "connect": _connect,
        "admit": _admit,
        "leave": _leave,
    }
    if len(sys.argv) != 2 or sys.argv[1] not in verbs:
        sys.exit(f"Give one of: {', '.join(verbs)}.")
    try:
        verbs[sys.argv[1]]()
    except (OSError, Refusal) as error:
        sys.exit(str(error))
