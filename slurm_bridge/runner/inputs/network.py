"""The pod's address, which is its node's, and its hosts and resolver files."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence

from slurm_bridge.runner import shapes

_LOCAL_NAMES = (
    "127.0.0.1\tlocalhost",
    "::1\tlocalhost ip6-localhost ip6-loopback",
    "fe00::0\tip6-localnet",
    "fe00::0\tip6-mcastprefix",
    "fe00::1\tip6-allnodes",
    "fe00::2\tip6-allrouters",
)


def own_address(controller: str) -> str:
    """The one that faces the controller, which is the one that Slurm knows. Nothing is sent."""
    for peer in (controller, os.environ.get("SLURMD_NODENAME", ""), os.uname().nodename):
        with contextlib.suppress(OSError), connect_datagrams(peer, 9) as probe:
            address: str = probe.getsockname()[0]
            if not address.startswith("127.") and address != "::1":
                return address
    return "127.0.0.1"


def connect_datagrams(host: str, port: int) -> socket.socket:
    # As bytes, which spares loading the IDNA codec.
    family, kind, _, _, address = socket.getaddrinfo(host.encode(), port, type=socket.SOCK_DGRAM)[0]
    sender = socket.socket(family, kind)
    sender.connect(address)
    return sender


def files(workload: shapes.Workload, address: str, peers: Sequence[str] = ()) -> dict[str, str]:
    own = ["\t".join([address, *workload["hostNames"]])]
    hosts = ["# Kubernetes-managed hosts file.", *_LOCAL_NAMES, *own]
    if not workload["hostname"]:
        hosts = ["# Kubernetes-managed hosts file (host network).", *_lines("/etc/hosts")]
    if peers:
        hosts += ["", "# The pods of the gang.", *peers]
    if workload["hostAliases"]:
        hosts += ["", "# Entries added by HostAliases.", *workload["hostAliases"]]
    inherited = _lines("/etc/resolv.conf") if workload["inheritDns"] else []
    found = {
        "/etc/hosts": hosts,
        "/etc/hostname": [workload["hostname"] or os.uname().nodename],
        "/etc/resolv.conf": _resolver(inherited, workload["dns"]),
    }
    return {path: "".join(f"{line}\n" for line in lines) for path, lines in found.items()}


def _resolver(inherited: list[str], config: shapes.Json) -> list[str]:
    words: dict[str, list[str]] = {"nameserver": [], "search": [], "domain": [], "options": []}
    for key, *values in filter(None, map(str.split, inherited)):
        words.get(key, []).extend(values)
    options = {option.partition(":")[0]: option for option in words["options"]}
    for option in config.get("options", []):
        options[option["name"]] = ":".join(filter(None, [option["name"], option.get("value")]))
    searches = dict.fromkeys([*(words["search"] or words["domain"]), *config.get("searches", [])])
    servers = dict.fromkeys([*words["nameserver"], *config.get("nameservers", [])])
    lines = [["search", *searches], *(["nameserver", server] for server in servers)]
    return [" ".join(line) for line in [*lines, ["options", *options.values()]] if line[1:]]


def _lines(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []
