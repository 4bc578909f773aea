"""Reads the rules of nftables and iptables, for one that would keep the cluster out."""

from __future__ import annotations

import contextlib
import ipaddress
import re
from collections.abc import Sequence
from typing import Union

Network = Union[ipaddress.IPv4Network, ipaddress.IPv6Network]

_TABLE = re.compile(r"^table (\w+) (\S+) \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_CHAIN = re.compile(r"^\tchain \S+ \{\n(.*?)^\t\}", re.MULTILINE | re.DOTALL)
_NOISE = re.compile(
    r'[ \t]counter( packets \d+ bytes \d+)?\b| comment ".*"| -m comment --comment .*(?= -j)'
)
_NFT_DROPS = re.compile(r"policy drop;|^\s+(drop|reject.*)$", re.MULTILINE)
_NFT_ADMITS = re.compile(r"^\s+ip6? saddr (\S+|\{.*\}) accept$", re.MULTILINE)
_IPTABLES_DROPS = re.compile(r"^:INPUT DROP|^-A INPUT -j (DROP|REJECT)", re.MULTILINE)
_IPTABLES_ADMITS = re.compile(r"^-A (?:INPUT|\S+-input) -s (\S+) -j ACCEPT$", re.MULTILINE)


def nftables_blocker(rules: str, network: Network) -> str:
    """The name of a table that drops by default, and has no rule that admits the network."""
    families = ("inet", "ip" if network.version == 4 else "ip6")
    for family, name, table in _TABLE.findall(_NOISE.sub("", rules)):
        inputs = [chain for chain in _CHAIN.findall(table) if "hook input" in chain]
        drops = family in families and name != "firewalld" and any(map(_NFT_DROPS.search, inputs))
        if drops and not _covers(_NFT_ADMITS.findall(table), network):
            return str(name)
    return ""


def iptables_blocks(rules: str, network: Network) -> bool:
    rules = _NOISE.sub("", rules)
    admitted = _IPTABLES_ADMITS.findall(rules)
    return bool(_IPTABLES_DROPS.search(rules)) and not _covers(admitted, network)


def _covers(sources: Sequence[str], network: Network) -> bool:
    for word in re.split(r"[\s,{}]+", " ".join(sources)):
        with contextlib.suppress(ValueError):
            source = ipaddress.ip_network(word, strict=False)
            if network.network_address in source and network.broadcast_address in source:
                return True
    return False
