"""Starts and reloads the daemons of this controller, and says why one would not."""

from __future__ import annotations

import asyncio
import collections
import re
import socket
import time
from collections.abc import Iterator, Mapping

from slurm_bridge.protocol import wellknown
from slurm_bridge.slurm import parsing, processes
from slurm_bridge.slurm.errors import Refusal

_COMPLAINT = re.compile(r"\b(?:error|fatal): (.*)")
# Slurm logs these as errors at every start.
_HARMLESS = re.compile("Configured MailProg|plugstack|not recommended values")
_START_SECONDS = 40
_INSTALL_SECONDS = 1800


def complaints(text: str) -> str:
    found = (line for line in _COMPLAINT.findall(text) if not _HARMLESS.search(line))
    return "; ".join(list(dict.fromkeys(found))[-4:])[:1000]


async def slurmdbd_is_starting() -> bool:
    state = await processes.run("systemctl", "show", "--property=SubState", "--value", "slurmdbd")
    under_way = state.output.strip() in ("start-pre", "start", "running")
    return under_way and not await listens("slurmdbd")


async def reconfigure(new_states: Mapping[str, str]) -> None:
    """Slurm also sends the new files to every node. What admins have set by scontrol stays.

    With KeepPartState, Slurm ignores a partition's changed State, so `new_states` has those.
    """
    nodes = (await processes.run("scontrol", "--all", "show", "nodes")).output
    began = time.time()
    done = await processes.run("scontrol", "reconfigure")
    if done.code or not await _comes_up("slurmctld"):
        raise Refusal(await _cause("slurmctld", began))
    states = ((f"PartitionName={name}", f"State={state}") for name, state in new_states.items())
    for settings in [*states, *_node_settings(nodes)]:
        await processes.run("scontrol", "update", *settings)


def _node_settings(text: str) -> Iterator[tuple[str, ...]]:
    """Those that a reconfigure takes from a dynamic node, with one request for like nodes."""
    alike = collections.defaultdict(list)
    for node in parsing.records(text, "NodeName"):
        if node["Weight"] != "1":
            alike[f"Weight={node['Weight']}"].append(node["NodeName"])
        if parsing.inactive_features(node):
            active = node["ActiveFeatures"].replace("(null)", "")
            alike[f"ActiveFeatures={active}"].append(node["NodeName"])
    return ((f"NodeName={','.join(names)}", setting) for setting, names in alike.items())


async def restart(unit: str) -> None:
    began = time.time()
    await processes.run("systemctl", "reset-failed", unit)
    started = await processes.run("systemctl", "restart", unit, timeout=_START_SECONDS)
    if started.code or not await _comes_up(unit):
        raise Refusal(await _cause(unit, began))


async def stop(*units: str) -> None:
    await processes.run("systemctl", "stop", *units)


async def prepare_accounting(*, local_database: bool) -> None:
    """Install what is missing, and start the database if it is to be here."""
    part = "Database" if local_database else "Accounting"
    done = await processes.run("sh", wellknown.SETUP_SCRIPT, part, timeout=_INSTALL_SECONDS)
    if done.code:
        raise Refusal(f"Accounting could not be set up: {done.errors[-500:]}")


async def is_active(unit: str) -> bool:
    return (await processes.run("systemctl", "is-active", "--quiet", unit)).code == 0


async def listens(unit: str) -> bool:
    if unit == "slurmctld":
        # Only this controller's line counts: the other may answer for itself.
        lines = (await processes.run("scontrol", "ping")).output
        return f" at {socket.gethostname().split('.')[0]} is UP" in lines
    try:
        # slurmdbd opens its port only once it has its database.
        _, writer = await asyncio.open_connection("127.0.0.1", wellknown.SLURMDBD_PORT)
    except OSError:
        return False
    writer.close()
    return True


async def _comes_up(unit: str) -> bool:
    deadline = time.monotonic() + _START_SECONDS
    while not await listens(unit):
        if not await is_active(unit) or time.monotonic() > deadline:
            return False
        await asyncio.sleep(0.1)
    return True


async def _cause(unit: str, began: float) -> str:
    await processes.run("journalctl", "--sync")
    options = (f"--unit={unit}", f"--since=@{began:.6f}", "--output=cat", "--no-pager")
    text = (await processes.run("journalctl", *options)).output
    # After a failed reconfigure, the later lines are from the old slurmctld, which carries on.
    until_fatal = "".join(re.split(r"(fatal: .*)", text, maxsplit=1)[:2])
    return complaints(until_fatal) or f"{unit} did not start; see `journalctl -u {unit}`"
