"""Finds out whether a magic packet would wake this machine. It is sent alone, and changes nothing.

Each function returns what stands in the way, or else an empty string.
"""

from __future__ import annotations

import contextlib
import os
import pathlib
import re
import select
import shutil
import socket
import subprocess
import time

_DEVICES = pathlib.Path("/sys/class/net")
_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_EVERY_PROTOCOL = 3
_LISTEN_SECONDS = 3


def check_card(mac: str) -> str:
    if not (cards := _cards(mac)):
        return f"it has no network card {mac}. Correct spec.power.address"
    if not (ethtool := shutil.which("ethtool", path=_PATH)):
        return "it lacks ethtool, which tells whether its card would wake it. Install that"
    reports = {card: _run(ethtool, card) for card in cards}
    if any(re.search(r"^\s*Wake-on: \w*g", text, re.MULTILINE) for text in reports.values()):
        return ""
    for card, text in reports.items():
        if re.search(r"Supports Wake-on: \w*g", text):
            return f"{card} ignores magic packets. Run `ethtool -s {card} wol g` at each boot"
    return f"{cards[0]} has no Wake-on-LAN. Enable it in the firmware, or use a BMC"


def await_packet(mac: str) -> str:
    """On the card itself, as a firewall plays no part once the machine is off."""
    packet = b"\xff" * 6 + bytes.fromhex(mac.replace(":", "")) * 16
    deadline = time.monotonic() + _LISTEN_SECONDS
    with contextlib.ExitStack() as stack:
        taps = []
        for card in _cards(mac):
            taps.append(stack.enter_context(socket.socket(socket.AF_PACKET, socket.SOCK_RAW)))
            taps[-1].bind((card, _EVERY_PROTOCOL))
        while (left := deadline - time.monotonic()) > 0:
            for tap in select.select(taps, [], [], left)[0]:
                # A card that is down reports that once.
                with contextlib.suppress(OSError):
                    frame, origin = tap.recvfrom(2048)
                    # One to the machine's own address needs ARP, which it then no longer answers.
                    if packet in frame and origin[2] == socket.PACKET_BROADCAST:
                        return ""
    return (
        "the manager's magic packets do not reach it as broadcasts. Put its network's broadcast "
        "address in spec.power.address, and give the manager a way there"
    )


def _cards(mac: str) -> list[str]:
    """A bridge, a bond and a VLAN all share the address of the card below them."""
    files = [*_DEVICES.glob("*/address"), *_DEVICES.glob("*/bonding_slave/perm_hwaddr")]
    return sorted({f.relative_to(_DEVICES).parts[0] for f in files if f.read_text().strip() == mac})


def _run(*argv: str) -> str:
    plain = {**os.environ, "LC_ALL": "C"}
    return subprocess.run(argv, capture_output=True, text=True, env=plain, timeout=10).stdout
