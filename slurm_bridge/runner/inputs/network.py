"""The node's address, and the pod's hosts and resolver files."""

from __future__ import annotations

import contextlib
import os
import socket
from collections.abc import Sequence

from slurm_bridge.runner import shapes
from slurm_bridge.runner.network.handle import PodNetwork

_LOCAL_NAMES = (
    "127.0.0.1\tlocalhost",
    "::1\tlocalhost ip6-localhost ip6-loopback",
    "fe00::0\tip6-localnet",
    "fe00::0\tip6-mcastprefix",
    "fe00::1\tip6-allnodes",
    "fe00::2\tip6-allrouters",
)


def node_address(controller: str) -> str:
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


def files(workload: shapes.Workload, network: PodNetwork, peers: Sequence[str]) -> dict[str, str]:
    """The pod's own line is among those of its gang's `peers`."""
    own = [] if peers else ["\t".join([network.address, *workload["hostNames"]])]
    hosts = ["# Kubernetes-managed hosts file.", *_LOCAL_NAMES, *own]
    if not workload["hostname"]:
        hosts = ["# Kubernetes-managed hosts file (host network).", *_lines("/etc/hosts")]
    if peers:
        hosts += ["", "# The pods of the gang.", *peers]
    if workload["hostAliases"]:
        hosts += ["", "# Entries added by HostAliases.", *workload["hostAliases"]]
    inherited = _inherited(network) if workload["inheritDns"] else _settings([])
    found = {
        "/etc/hosts": hosts,
        "/etc/hostname": [workload["hostname"] or os.uname().nodename],
        "/etc/resolv.conf": _resolver(inherited, workload["dns"]),
    }
    return {path: "".join(f"{line}\n" for line in lines) for path, lines in found.items()}


def node_resolvers() -> list[str]:
    return _settings(_lines("/etc/resolv.conf"))["nameserver"][:3]


def _inherited(network: PodNetwork) -> dict[str, list[str]]:
    words, cluster = _settings(_lines("/etc/resolv.conf")), network.cluster
    if cluster and cluster["dns"]:
        searches = [*cluster["searches"], *words["search"]]
        return {"nameserver": [cluster["dns"]], "search": searches, "options": ["ndots:5"]}
    if cluster and network.own:
        hidden = (host.startswith("127.") or ":" in host for host in words["nameserver"])
        return words | {"nameserver": [cluster["resolver"]]} if any(hidden) else words
    return words


def _settings(lines: list[str]) -> dict[str, list[str]]:
    words: dict[str, list[str]] = {"nameserver": [], "search": [], "domain": [], "options": []}
    for key, *values in filter(None, map(str.split, lines)):
        words.get(key, []).extend(values)
    return words | {"search": words["search"] or words["domain"]}


def _resolver(words: dict[str, list[str]], config: shapes.Json) -> list[str]:
    options = {option.partition(":")[0]: option for option in words["options"]}
    for option in config.get("options", []):
        options[option["name"]] = ":".join(filter(None, [option["name"], option.get("value")]))
    searches = dict.fromkeys([*words["search"], *config.get("searches", [])])
    servers = dict.fromkeys([*words["nameserver"], *config.get("nameservers", [])])
    lines = [["search", *searches], *(["nameserver", server] for server in servers)]
    return [" ".join(line) for line in [*lines, ["options", *options.values()]] if line[1:]]


def _lines(path: str) -> list[str]:
    with contextlib.suppress(OSError), open(path, errors="replace") as file:
        return file.read().splitlines()
    return []
