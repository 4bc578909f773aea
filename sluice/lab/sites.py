"""Splits the running lab into two Sites, joined by one link.

    near hosts ─ br0 ─ router ══ link ══ router ─ br1 ─ far hosts
                  └────────── the manager ─────────┘

Hosts keep their addresses, as each router answers ARP for the other side.
"""

import contextlib
import json
import pathlib

from sluice.core import local_lab
from sluice.core.errors import SluiceError
from sluice.core.resources.kinds import Json
from sluice.core.resources.sites import Site
from sluice.lab import commands, kubectl, layout, network

NEAR, FAR = "near", "far"
LINK = "wan"
_ROUTERS = {NEAR: ("br0", "10.77.0.8"), FAR: ("br1", "10.77.0.9")}
# Both ends have it, so that not even ARP crosses the link.
_LINK_MAC = "02:77:00:00:01:00"
# The numbers of the far hosts. Written first, so that half a split can be undone.
_RECORD = layout.STATE / "far-hosts.json"


def router(site: str) -> str:
    """The name of its network namespace."""
    return f"{layout.NAME}-{site}"


def far_hosts() -> list[str]:
    return [layout.host_name(index) for index in _far()]


def split(count: int) -> None:
    """Put the last `count` free hosts in the far Site."""
    if _RECORD.exists():
        raise SluiceError("The lab has two sites already. Run `sluice lab sites --undo` first.")
    hosts = _hosts()
    free = [index for index, host in sorted(hosts.items()) if _is_free(host)]
    if count > len(free):
        remedy = "Lower --far, or scale a MachineDeployment down."
        raise SluiceError(f"The far site needs {count} free Hosts, of {len(free)}. {remedy}")
    far = free[-count:]
    divide_network(far)
    near_site = kubectl.manifest(Site.KIND, NEAR, spec={})
    # On one Site only, which is enough, and leaves the near one free to talk to `sluice lab vms`.
    kubectl.apply([near_site, kubectl.manifest(Site.KIND, FAR, spec={"wireguard": {}})])
    for index in hosts:
        _place(index, FAR if index in far else NEAR)


def undo() -> None:
    join_network()
    for index, host in _hosts().items():
        if host["spec"].get("site") in (NEAR, FAR):
            _place(index, None)
    kubectl.run("delete", "sites.sluice.dev", NEAR, FAR, "--ignore-not-found")


def set_link(*, up: bool) -> None:
    """A cut loses packets in silence, at the end that they arrive at. A capture still sees them."""
    if not _RECORD.exists():
        raise SluiceError("The lab has one site. Run `sluice lab sites` first.")
    for site in _ROUTERS:
        _set(site, {f"ipv4/conf/{LINK}/forwarding": int(up)})


def divide_network(far: list[int]) -> None:
    _RECORD.write_text(json.dumps(far))
    near = [index for index in _wired() if index not in far]
    # Or the bridge would take another port's, behind the back of all that know it.
    bridge = json.loads(commands.run("ip", "-netns", layout.NAME, "-json", "link", "show", "br0"))
    network.configure(
        layout.NAME,
        f"link set br0 address {bridge[0]['address']}",
        "link add br1 type bridge",
        f"address add {layout.ADDRESS}/32 dev br1",
        "link set br1 up",
    )
    for site in _ROUTERS:
        commands.run("ip", "netns", "add", router(site))
        settings = {"ipv4/ip_forward": 1, "ipv6/conf/default/disable_ipv6": 1}
        _set(site, settings | {f"ipv4/conf/{name}/rp_filter": 0 for name in ("all", "default")})
    ends = [f"{LINK} address {_LINK_MAC}"] * 2
    pair = f"link add name {ends[0]} type veth peer name {ends[1]} netns {router(FAR)}"
    network.configure(router(NEAR), pair)
    _raise_router(NEAR, near, far)
    _raise_router(FAR, far, near)
    for index in far:
        route = f"route add {layout.host_address(index)} dev br1"
        network.configure(layout.NAME, f"link set port{index} master br1", route)
    _forget_neighbours()


def join_network() -> None:
    for index in _far():
        network.configure(layout.NAME, f"link set port{index} master br0")
    for device in ("br1", *(f"to-{site}" for site in _ROUTERS)):
        with contextlib.suppress(SluiceError):
            network.configure(layout.NAME, f"link delete {device}")
    for site in _ROUTERS:
        if network.path(router(site)).exists():
            commands.run("ip", "netns", "delete", router(site))
    _forget_neighbours()
    _RECORD.unlink(missing_ok=True)


def _raise_router(site: str, own: list[int], others: list[int]) -> None:
    bridge, address = _ROUTERS[site]
    network.configure(
        router(site),
        f"link add lan type veth peer name to-{site} netns {layout.NAME}",
        f"address add {address}/32 dev lan",
        "link set lan up",
        f"link set dev {LINK} arp off up",
        *(f"route add {layout.host_address(index)} dev lan" for index in own),
        *(f"route add {layout.host_address(index)} dev {LINK}" for index in others),
    )
    _set(site, {"ipv4/conf/lan/proxy_arp": 1, "ipv4/neigh/lan/proxy_delay": 0})
    network.configure(layout.NAME, f"link set to-{site} master {bridge} up")


def _set(site: str, settings: dict[str, int]) -> None:
    def write() -> None:
        for name, value in settings.items():
            # A kernel may lack IPv6.
            if (path := pathlib.Path("/proc/sys/net", name)).parent.exists():
                path.write_text(str(value))

    local_lab.run_inside(write, network.path(router(site)))


def _forget_neighbours() -> None:
    for namespace in (layout.NAME, *map(layout.host_namespace, _wired())):
        commands.run("ip", "-netns", namespace, "neighbour", "flush", "all")


def _wired() -> list[int]:
    return [i for i in range(layout.MAX_HOSTS) if network.path(layout.host_namespace(i)).exists()]


def _far() -> list[int]:
    far: list[int] = json.loads(_RECORD.read_text()) if _RECORD.exists() else []
    return far


def _hosts() -> dict[int, Json]:
    found = {host["metadata"]["name"]: host for host in kubectl.get("hosts")["items"]}
    return {i: found[layout.host_name(i)] for i in _wired() if layout.host_name(i) in found}


def _is_free(host: Json) -> bool:
    return host.get("status", {}).get("phase") == "Available" and "claim" not in host["spec"]


def _place(index: int, site: str | None) -> None:
    patch = json.dumps({"spec": {"site": site}})
    kubectl.run("patch", "host", layout.host_name(index), "--type=merge", "--patch", patch)
