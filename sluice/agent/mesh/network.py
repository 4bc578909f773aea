"""Brings the device, the routes and the rule into line with a plan, and touches nothing else.

Each peer has two routes in a table of Sluice's own: one into the tunnel, and below it one that
rejects. The first vanishes with the device, so a dead tunnel never lets anything out in the clear.
"""

from __future__ import annotations

import json
import shutil
import subprocess
import time

from sluice.agent import system
from sluice.agent.mesh import records
from sluice.agent.mesh.records import Json

DEVICE = "sluice-wg"
TABLE = "7583"
# systemd-networkd removes other programs' rules and routes, but for those that say this.
_OURS = f"table {TABLE} protocol kernel"
_KEEPALIVE_SECONDS = "25"
# WireGuard shakes hands every two minutes, and drops a session after three.
_SESSION_SECONDS = 180


def run(*argv: str, stdin: str = "") -> str:
    try:
        done = subprocess.run(argv, input=stdin, capture_output=True, text=True, timeout=20)
    except subprocess.TimeoutExpired:
        raise OSError(f"{argv[0]} does not answer") from None
    if done.returncode:
        raise OSError(f"`{' '.join(argv[:4])}` failed: {' '.join(done.stderr.split())[-300:]}")
    return done.stdout


def has_device() -> bool:
    return system.run("ip", "link", "show", "dev", DEVICE).returncode == 0


def add_kernel_device(name: str = DEVICE) -> bool:
    return system.run("ip", "link", "add", name, "type", "wireguard").returncode == 0


def remove_device(name: str = DEVICE) -> None:
    system.run("ip", "link", "delete", name)


def guard(plan: Json) -> None:
    """Reject all that goes to a peer, but for the tunnel's own packets. It needs no device."""
    missing = {peer["address"] for peer in plan["peers"]} - _routes("unreachable")
    steps = [f"route replace unreachable {to} metric 2 {_OURS}" for to in sorted(missing)]
    # By port, not by a firewall mark, which strict reverse-path filters do not see.
    ports = _exempt_ports()
    if plan["port"] not in ports:
        steps.append(f"rule add {_rule(plan['port'])}")
    _ip(*steps, *(f"rule delete {_rule(port)}" for port in ports if port != plan["port"]))


def connect(plan: Json) -> None:
    """Peers that have not changed are not mentioned, so their sessions go on."""
    peers = {peer["key"]: peer for peer in plan["peers"] if peer["key"]}
    _identify(plan["port"])
    _set_peers(peers)
    own = plan["address"]
    shown = json.loads(run("ip", "-4", "-json", "address", "show", "dev", DEVICE))
    held = {item["local"] for link in shown for item in link.get("addr_info", [])}
    _ip(
        f"link set {DEVICE} mtu {plan['mtu']} up",
        *(f"address delete {other}/32 dev {DEVICE}" for other in held - {own}),
        # Also here: at boot no other device has it yet, and behind NAT none ever does.
        *(f"address add {new}/32 dev {DEVICE}" for new in {own} - held),
    )
    wanted, routed = {peer["address"] for peer in peers.values()}, _routes("unicast")
    gone = _routes("unreachable") - {peer["address"] for peer in plan["peers"]}
    _ip(
        *(f"route replace {to} dev {DEVICE} src {own} metric 1 {_OURS}" for to in wanted - routed),
        *(f"route delete {to} metric 1 {_OURS}" for to in routed - wanted),
        *(f"route delete unreachable {to} metric 2 {_OURS}" for to in gone),
    )


def heard() -> set[str]:
    """The keys of the peers that have a session."""
    oldest = time.time() - _SESSION_SECONDS
    return {key for key, at in _per_peer("latest-handshakes").items() if int(at) > oldest}


def public_key() -> str:
    return run("wg", "pubkey", stdin=records.PRIVATE_KEY.read_text()).strip()


def remove() -> list[str]:
    """Return what remains."""
    if not shutil.which("ip"):
        return []
    remove_device()
    _ip(*(f"rule delete {_rule(port)}" for port in _exempt_ports()))
    _ip(*(f"route delete unreachable {to} metric 2 {_OURS}" for to in _routes("unreachable")))
    remains = {"device": has_device(), "rule": _exempt_ports(), "routes": _routes("unreachable")}
    return [name for name, found in remains.items() if found]


def _identify(port: int) -> None:
    if run("wg", "show", DEVICE, "public-key").strip() != public_key():
        # Through a pipe, as AppArmor lets some systems' wg read only /etc/wireguard.
        run("wg", "set", DEVICE, "private-key", "/dev/stdin", stdin=records.PRIVATE_KEY.read_text())
    if run("wg", "show", DEVICE, "listen-port").strip() != str(port):
        run("wg", "set", DEVICE, "listen-port", str(port))


def _set_peers(peers: dict[str, Json]) -> None:
    # What was last set, not what is in use: WireGuard follows a peer that is behind NAT.
    endpoints, present = system.load(records.ENDPOINTS, {}), _per_peer("allowed-ips")
    words = [word for key in present.keys() - peers.keys() for word in ("peer", key, "remove")]
    for key, peer in peers.items():
        allowed = f"{peer['address']}/32"
        if (present.get(key), endpoints.get(key)) != (allowed, peer["endpoint"]):
            words += ["peer", key, "allowed-ips", allowed, "endpoint", peer["endpoint"]]
            words += ["persistent-keepalive", _KEEPALIVE_SECONDS]
    if words:
        run("wg", "set", DEVICE, *words)
        system.save(records.ENDPOINTS, {key: peer["endpoint"] for key, peer in peers.items()})


def _per_peer(field: str) -> dict[str, str]:
    return dict(line.split("\t", 1) for line in run("wg", "show", DEVICE, field).splitlines())


def _rule(port: int) -> str:
    return f"not ipproto udp sport {port} priority {TABLE} {_OURS}"


def _exempt_ports() -> list[int]:
    rules = json.loads(run("ip", "-4", "-json", "rule", "show", "priority", TABLE) or "[]")
    return [int(rule["sport"]) for rule in rules if "sport" in rule and "not" in rule]


def _routes(kind: str) -> set[str]:
    try:
        shown = run("ip", "-4", "-json", "route", "show", "table", TABLE, "type", kind)
    except OSError as error:
        if "does not exist" not in str(error):
            raise
        return set()
    return {route["dst"] for route in json.loads(shown or "[]")}


def _ip(*steps: str) -> None:
    if steps:
        run("ip", "-4", "-batch", "-", stdin="".join(f"{step}\n" for step in steps))
