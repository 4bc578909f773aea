"""The ssh commands for a lease. People paste them, so a status is checked before it gets there."""

import pathlib
import re
import shlex

from sluice.core.remote.ssh import parse_host_key
from sluice.core.resources.leases import HostLease, LeasedMachine

_ADDRESS = re.compile(r"[A-Za-z0-9:][-A-Za-z0-9.:]*")


def _reachable(lease: HostLease) -> list[LeasedMachine]:
    return [item for item in lease.status.machines if _ADDRESS.fullmatch(item.address or "")]


def known_hosts(lease: HostLease) -> str:
    lines = []
    for item in _reachable(lease):
        name = item.address if item.port in (None, 22) else f"[{item.address}]:{item.port}"
        lines += [f"{name} {parse_host_key(item.host_key)}\n"] if item.host_key else []
    return "".join(lines)


def commands(lease: HostLease, pinned: pathlib.Path | None) -> list[str]:
    start = ["ssh"]
    if pinned:
        # ssh splits this value at spaces, and expands % in it.
        path = str(pinned).replace("%", "%%")
        start += [
            "-o",
            f'UserKnownHostsFile="{path}"' if " " in path else f"UserKnownHostsFile={path}",
        ]
    found = []
    for item in _reachable(lease):
        port = [] if item.port in (None, 22) else ["-p", str(item.port)]
        found.append(shlex.join([*start, *port, f"{lease.spec.account}@{item.address}"]))
    return found
