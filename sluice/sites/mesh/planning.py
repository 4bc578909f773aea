"""Who needs a tunnel to whom, and what a Host's tunnels amount to. Pure functions."""

import collections
import dataclasses
import functools
import ipaddress
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from sluice.core import names
from sluice.core.resources.hosts import Host
from sluice.core.resources.kinds import Json
from sluice.core.resources.meshes import MeshStatus, WireGuard
from sluice.core.resources.sites import Site

_ENDPOINT = re.compile(r"(?:\[([0-9A-Fa-f:.]+)\]|([0-9.]+))(?::([0-9]{1,5}))?")
_LISTED = 5

Sites = Mapping[str, Site]


@dataclasses.dataclass(frozen=True)
class Fault:
    reason: str
    message: str


@dataclasses.dataclass(frozen=True)
class Member:
    name: str
    claim: str
    machine: str
    site: str | None
    # Its own Site's, if that has any.
    settings: WireGuard | None
    # Its address is public, and its Site does not say that the way there is safe.
    exposed: bool
    # Even its own Site's Hosts reach it from outside, as at a cloud's floating address.
    apart: bool
    # Its claim asks for tunnels to and from exposed Hosts.
    encrypts_public: bool
    address: str | None
    endpoint: str | None
    key: str | None
    fault: Fault | None
    leaving: bool
    reachable: bool
    # It has no key yet, and nothing is known to be wrong.
    starting: bool


@dataclasses.dataclass(frozen=True)
class Plan:
    me: Member
    peers: Sequence[Member]
    # The cluster's Hosts that it reaches without a tunnel, and itself.
    neighbours: Sequence[Member]

    def request(self) -> Json:
        """All that the host is told."""
        own = self.me.settings or WireGuard()
        sizes = [item.settings.mtu for item in (self.me, *self.peers) if item.settings]
        return {
            "claim": self.me.claim,
            "address": self.me.address,
            "port": own.port,
            "mtu": min(sizes, default=own.mtu),
            "install": own.install_packages == "IfMissing",
            "peers": [_entry(peer) for peer in self.peers],
        }

    def silent(self, heard: Collection[str]) -> list[Member]:
        return [peer for peer in self.peers if peer.claim not in heard and not peer.leaving]

    def admits(self, heard: Collection[str], controllers: Collection[str], *, late: bool) -> bool:
        """It cannot join without its control plane. Other peers are waited for only a while."""
        remote = [peer for peer in self.peers if peer.machine in controllers]
        local = any(item.machine in controllers for item in self.neighbours)
        joinable = local or not remote or any(peer.claim in heard for peer in remote)
        return joinable and (late or not any(peer.reachable for peer in self.silent(heard)))


def plan(host: Host, hosts: Iterable[Host], sites: Sites) -> Plan | None:
    """None for a Host that needs no tunnel. `hosts` are those of its namespace."""
    cluster = cluster_of(host)
    if cluster is None:
        return None
    mates = [h for h in hosts if cluster_of(h) == cluster and h.metadata.name != host.metadata.name]
    if not any(_settings(item, sites) or _is_exposed(item, sites) for item in (host, *mates)):
        return None
    everyone = [host, *sorted(mates, key=lambda item: item.metadata.name)]
    counts = collections.Counter(map(_address, everyone))
    me, *others = (_member(item, sites, counts) for item in everyone)
    peers = [other for other in others if _tunnelled(me, other)]
    neighbours = [other for other in others if not _tunnelled(me, other)]
    return Plan(me, peers, [me, *neighbours]) if peers else None


def cluster_of(host: Host) -> str | None:
    claim = host.spec.claim
    if claim is None or claim.lease or claim.quarantine or claim.reset_from:
        return None
    return claim.cluster or None


def current_status(host: Host) -> MeshStatus | None:
    mesh, claim = host.status.mesh, host.spec.claim
    return mesh if mesh and claim and mesh.claim_id == claim.id else None


def is_reachable(host: Host) -> bool:
    # A deleted Host is not Ready, and yet serves until its Machine goes, perhaps for days.
    serving = host.deleting and host.spec.claim is not None and not host.spec.claim.released
    return (host.status.is_true("Ready") or serving) and not host.down


def parse_endpoint(text: str, default_port: int) -> str:
    """Raises ValueError. No names, as the tunnels come up before a resolver does."""
    found = _ENDPOINT.fullmatch(text.strip("\ufeff \t\r\n"))
    if found is None or not 0 < (port := int(found[3] or default_port)) < 65536:
        raise ValueError(text)
    if found[1]:
        return f"[{ipaddress.IPv6Address(found[1])}]:{port}"
    return f"{ipaddress.IPv4Address(found[2])}:{port}"


@functools.lru_cache(maxsize=1 << 14)
def is_public(address: str) -> bool:
    try:
        return ipaddress.ip_address(address).is_global
    except ValueError:
        return False


def listed(members: Sequence[Member]) -> str:
    more = f" and {len(members) - _LISTED} more" if len(members) > _LISTED else ""
    return ", ".join(item.name for item in members[:_LISTED]) + more


def _tunnelled(one: Member, other: Member) -> bool:
    """One Site's wish is enough, so that a Host without a Site is no way round it."""
    wished = one.settings or other.settings
    at_risk = (one.exposed or other.exposed) and (one.encrypts_public or other.encrypts_public)
    return bool(wished or at_risk) if one.site != other.site else at_risk and one.apart


def _is_exposed(host: Host, sites: Sites) -> bool:
    site = sites.get(host.spec.site or "")
    return is_public(_address(host) or "") and not (site and site.spec.trusted_network)


def _settings(host: Host, sites: Sites) -> WireGuard | None:
    if not host.spec.site:
        return None
    if site := sites.get(host.spec.site):
        return site.spec.wireguard
    # Deleting a Site must not put its traffic in the clear.
    status = current_status(host)
    return status.settings if status else None


def _address(host: Host) -> str | None:
    """The one that its Machine reports, and so Slurm uses."""
    facts = host.status.facts
    return facts.addresses[0] if facts and facts.addresses else None


def _member(host: Host, sites: Sites, counts: Mapping[str | None, int]) -> Member:
    claim, status, address = host.spec.claim, current_status(host), _address(host)
    assert claim
    site, settings = sites.get(host.spec.site or ""), _settings(host, sites)
    fault, endpoint = _address_fault(address, counts), None
    if address and not fault:
        text = host.metadata.annotations.get(names.WIREGUARD_ENDPOINT_ANNOTATION, address)
        try:
            endpoint = parse_endpoint(text, (settings or WireGuard()).port)
        except ValueError:
            fault = Fault(
                "InvalidEndpoint",
                f"The annotation {names.WIREGUARD_ENDPOINT_ANNOTATION} is {text[:60]!r}. Give an "
                "IP address, as 203.0.113.7, 203.0.113.7:51821 or [2001:db8::7]:51821.",
            )
    return Member(
        name=host.metadata.name,
        claim=claim.id,
        machine=claim.machine,
        site=host.spec.site or None,
        settings=settings,
        exposed=_is_exposed(host, sites),
        apart=bool(site and site.gives_public_addresses),
        encrypts_public=bool(claim.encrypt_public),
        address=None if fault else address,
        endpoint=endpoint,
        key=status.public_key if status and not fault else None,
        fault=fault,
        leaving=claim.released,
        reachable=is_reachable(host) and not fault,
        starting=not (status and (status.public_key or status.troubled)),
    )


def _address_fault(address: str | None, counts: Mapping[str | None, int]) -> Fault | None:
    if address is None:
        return Fault("Connecting", "The Host has not been checked yet.")
    try:
        usable = not ipaddress.IPv4Address(address).is_loopback
    except ValueError:
        usable = False
    if not usable:
        remedy = "Set spec.address to an IPv4 address that the other Hosts can use."
        return Fault("UnusableAddress", f"The tunnels cannot carry {address[:60]}. {remedy}")
    if counts[address] > 1:
        remedy = "Give each Host an address of its own, across all Sites."
        return Fault("AddressShared", f"Another Host of this cluster is at {address}. {remedy}")
    return None


def _entry(peer: Member) -> Json:
    return {
        "claim": peer.claim,
        "address": peer.address,
        "key": peer.key,
        "endpoint": peer.endpoint,
    }
