"""What a CNI plugin and kube-proxy leave on a host: settings, addresses, interfaces and rules."""

from __future__ import annotations

import contextlib
import json
import pathlib
import re
import shutil
import socket
from collections.abc import Iterator
from typing import Any

from sluice.agent import system, traces
from sluice.agent.baseline import Baseline
from sluice.agent.traces import Trace

_SETTINGS, _STATE = "/etc/cni/net.d", "/var/lib/cni"
FOLDERS = (_SETTINGS, _STATE)
_PLUGINS = re.compile(
    r"calico|canal|cilium|flannel|weave|multus|kube|kindnet|antrea|ovn|istio|whereabouts|k8s"
)
# These use the same folders and chains, for containers that are not Kubernetes'.
_OTHER_USERS = re.compile(r"podman|nerdctl|nomad|apptainer")
_INTERFACES = re.compile(
    r"flannel[-.].*|cali[0-9a-f]{11}|(vxlan|vxlan-v6|egress)\.calico|wireguard\.cali|cilium_.*"
    r"|lxc([0-9a-f]{12}|_health)|kube-(ipvs0|bridge|dummy-if)|weave|nodelocaldns|antrea-.*"
)
_CHAINS = r"(KUBE|FLANNEL|WEAVE|ANTREA|KIND)-|cali-|(OLD_)?CILIUM_"
_TABLES = re.compile(r"kube-proxy|kube-router.*|calico.*|flannel-ipv[46]|kindnet.*")
# Each has rules of its own, and kube-proxy brings both.
_IPTABLES = ("iptables-nft", "iptables-legacy", "ip6tables-nft", "ip6tables-legacy")


def interfaces() -> list[str]:
    return [name for _, name in socket.if_nameindex()]


def state(before: Baseline) -> Iterator[Trace]:
    """The settings go last, as they say which of the rest is Kubernetes'."""
    network = _network_of_pods()
    name, plugins = network.get("name"), network.get("plugins", [network])
    bridges = {item.get("bridge", "cni0") for item in plugins if _makes_bridge(item)}
    # With no survey to go by, any other name may be that of the host's own bridge.
    bridges = bridges if before.interfaces else bridges & {"cni0"}
    for interface in sorted(set(interfaces()) - before.interfaces):
        if interface in bridges or _INTERFACES.fullmatch(interface):
            yield traces.command(f"interface {interface}", "ip", "link", "delete", "dev", interface)
    networks = {path.name for path, _ in system.entries(pathlib.Path(_STATE, "networks"))}
    shared = networks - {name} or any(_OTHER_USERS.search(path.name) for path in _settings())
    yield from _rules(re.compile(_CHAINS if shared else f"{_CHAINS}|CNI-"))
    for path in before.written_since(_STATE):
        if not shared:
            yield traces.file(path)
        else:
            inside = [path, *(item for item, _ in system.entries(path))]
            ours = (p for p in inside if p.name == name or p.name.startswith(f"{name}-"))
            yield from map(traces.file, ours)
    for path in before.written_since(_SETTINGS):
        # An admin's older file stays, also if it has been edited since.
        if _PLUGINS.search(str(path)) and str(path) not in before.entries:
            yield traces.file(path)


def without_chains(saved: str, doomed: re.Pattern[str]) -> str:
    """From what iptables-save prints, the input for `iptables-restore --noflush` that removes
    these chains and the jumps to them. Other rules are never rewritten, so none can be lost."""
    script = ""
    for table, body in re.findall(r"^\*(\w+)\n(.*?)^COMMIT$", saved, re.MULTILINE | re.DOTALL):
        chains = [name for name in re.findall(r"^:(\S+)", body, re.MULTILINE) if doomed.match(name)]
        rules = re.findall(r"^-A ((\S+) (?:.* )?-[jg] (\S+))$", body, re.MULTILINE)
        jumps = [f"-D {rule}" for rule, chain, to in rules if to in chains and chain not in chains]
        if chains:
            ends = [f"-{verb} {name}" for verb in "FX" for name in chains]
            script += "\n".join([f"*{table}", *jumps, *ends, "COMMIT\n"])
    return script


def _rules(doomed: re.Pattern[str]) -> Iterator[Trace]:
    programs = [name for name in _IPTABLES if shutil.which(f"{name}-save")]
    for program in programs or ("iptables", "ip6tables"):
        if script := without_chains(system.run(f"{program}-save").stdout, doomed):
            restore = (f"{program}-restore", "--noflush", "--wait")
            yield traces.command(f"Kubernetes' chains in {program}", *restore, stdin=script)
    for _, family, name in map(str.split, system.run("nft", "list", "tables").stdout.splitlines()):
        if _TABLES.fullmatch(name):
            yield traces.command(f"nftables table {name}", "nft", "delete", "table", family, name)


def _settings() -> list[pathlib.Path]:
    folder = pathlib.Path(_SETTINGS)
    found = [] if system.obstacle(folder) else system.entries(folder)
    return [path for path, _ in found if path.suffix in (".conf", ".conflist", ".json")]


def _network_of_pods() -> dict[str, Any]:
    """A runtime gives its pods the first one by name."""
    for path in _settings()[:1]:
        with contextlib.suppress(OSError, ValueError, TypeError):
            return {} if _OTHER_USERS.search(path.name) else dict(json.loads(path.read_bytes()))
    return {}


def _makes_bridge(plugin: dict[str, Any]) -> bool:
    return plugin.get("type") in ("bridge", "flannel")
